"""`replace`: put new code in the place of an expression, a header or statements."""

import ast
import re
from dataclasses import replace

from patcher.engine.change import Change, Intent, NewCode
from patcher.engine.gap import gap_before
from patcher.syntax.tree import DEFINITIONS, Node, view

_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*#*(\r\n?|\n)")


def replacement(new: NewCode) -> list[Change]:
    """Return the changes for one site. Raise SyntaxError if the new code cannot stand there."""
    if new.shape.code.kind == "header":
        return [_header(new)]
    if new.shape.anchor.kind == "expression" and not new.site.is_whole_statement:
        return [_expression(new)]
    return _statements(new)


def _expression(new: NewCode) -> Change:
    def becomes(_: Node) -> Node:
        return view(view(new.nodes()[0]).parts["value"])

    return new.change(new.site.start, new.site.end, new.as_expression, Intent(new.place, becomes))


def _header(new: NewCode) -> Change:
    def becomes(old: Node) -> Node:
        suites = {name: old.parts[name] for name in ("body", "orelse") if name in old.parts}
        return _with_kept_parts(new, view(new.nodes()[0])).having(**suites)

    def text() -> str:
        return new.as_statements(new.source.indent(new.site.start), _kept_returns(new))

    return new.change(new.site.start, new.site.end, text, Intent(new.place, becomes))


def _statements(new: NewCode) -> list[Change]:
    source, site, nodes = new.source, new.site, new.nodes()
    gap = gap_before(source, new.place)
    start = source.top(gap.suite[gap.index])
    end = source.end(gap.suite[gap.index + site.length - 1])
    if _redefines(new):
        nodes[0] = _with_kept_parts(new, view(nodes[0]))
        start = site.start
    elif nodes and start < site.start and isinstance(new.place.node, DEFINITIONS):
        raise SyntaxError("it would lose the site's decorators; spell them in `find`")
    needs_pass = not nodes and site.length == len(gap.suite) and gap.owner.parent is not None
    if needs_pass:
        nodes = [Node("Pass", {})]

    def text() -> str:
        lines = []
        if new.shape.code.text:
            lines.append(new.as_statements(gap.indent, _kept_returns(new)))
        if needs_pass:
            lines.append("pass")
        return f"\n{gap.indent}".join(lines)

    change = new.change(start, end, text, gap.intent(site.length, nodes))
    leaves_nothing = not (new.shape.code.text or needs_pass)
    rest = _REST_OF_LINE.match(source.masked, end)
    if leaves_nothing and source.opens_line(start) and rest:  # the lines go as a whole
        change = replace(change, start=source.starts[source.row(start)], end=rest.end())
    return [*gap.line_breaks(new.edit, site.length), change]


def _redefines(new: NewCode) -> bool:
    """Say whether a class or a function is replaced by a new version of itself."""
    anchor, code = new.shape.anchor.nodes, new.shape.code.nodes
    if len(anchor) != 1 or not code:
        return False
    if not (isinstance(anchor[0], DEFINITIONS) and isinstance(code[0], DEFINITIONS)):
        return False
    return len(code) == 1 or code[0].name == anchor[0].name


def _kept_returns(new: NewCode) -> ast.expr | None:
    """Return the site's `->` annotation, if neither the anchor nor the new function spells one."""
    if not _redefines(new):
        return None
    for pattern in (new.shape.anchor, new.shape.code):
        if isinstance(pattern.nodes[0], ast.ClassDef) or view(pattern.nodes[0]).parts["returns"]:
            return None
    returns: ast.expr | None = new.place.node.returns
    return returns


def _with_kept_parts(new: NewCode, definition: Node) -> Node:
    """Give a new definition the decorators and the `->` that the anchor leaves out."""
    if _redefines(new) and not view(new.shape.anchor.nodes[0]).parts["decorator_list"]:
        decorators = [*new.place.node.decorator_list, *definition.parts["decorator_list"]]
        definition = definition.having(decorator_list=decorators)
    if returns := _kept_returns(new):
        definition = definition.having(returns=returns)
    return definition
