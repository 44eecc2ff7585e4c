"""`replace`: put new code in the place of an expression, a header or statements."""

import ast
import re
from dataclasses import replace

from patcher.engine.edits.change import Change, Intent
from patcher.engine.edits.splice import Splice
from patcher.engine.edits.suites import gap_before
from patcher.syntax.match import DEFINITIONS
from patcher.syntax.tree import Node, view

_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*#*(\r\n?|\n)")


def replacement(splice: Splice) -> list[Change]:
    """Raises SyntaxError where the new code cannot stand there."""
    if splice.code.kind == "header":
        return [_header(splice)]
    if splice.anchor.kind == "expression" and not splice.site.is_whole_statement:
        return [_expression(splice)]
    return _statements(splice)


def _expression(splice: Splice) -> Change:
    intent = Intent(splice.place, lambda _: view(view(splice.meaning()[0]).parts["value"]))
    return splice.change(splice.site.start, splice.site.end, splice.as_expression, intent)


def _header(splice: Splice) -> Change:
    def becomes(old: Node) -> Node:
        suites = {name: old.parts[name] for name in ("body", "orelse") if name in old.parts}
        return _with_unsaid(splice, view(splice.meaning()[0])).having(**suites)

    def text() -> str:
        return splice.as_statements(splice.source.indent(splice.site.start), _kept_returns(splice))

    return splice.change(splice.site.start, splice.site.end, text, Intent(splice.place, becomes))


def _statements(splice: Splice) -> list[Change]:
    source, site, meaning = splice.source, splice.site, splice.meaning()
    gap, count = gap_before(source, splice.place), len(site.nodes)
    start, end = source.top(gap.suite[gap.index]), source.end(gap.suite[gap.index + count - 1])
    empties_suite = not meaning and count == len(gap.suite) and gap.owner.parent is not None
    if _redefines(splice):
        meaning[0], start = _with_unsaid(splice, view(meaning[0])), site.start
    elif meaning and start < site.start and isinstance(site.nodes[0], DEFINITIONS):
        raise SyntaxError("it would lose the site's decorators; spell them in `find`")

    def text() -> str:
        lines = (
            [splice.as_statements(gap.indent, _kept_returns(splice))] if splice.code.text else []
        )
        return f"\n{gap.indent}".join([*lines, "pass"] if empties_suite else lines)

    intent = gap.intent(count, [Node("Pass", {})] if empties_suite else meaning)
    change = splice.change(start, end, text, intent)
    rest = _REST_OF_LINE.match(source.masked, end)
    if not (splice.code.text or empties_suite) and source.opens_line(start) and rest:
        change = replace(change, start=source.starts[source.row(start)], end=rest.end())
    return [*gap.line_breaks(splice.edit, count), change]


def _redefines(splice: Splice) -> bool:
    """Whether a definition is replaced by its successor, which keeps what was left unsaid."""
    old, new = splice.anchor.nodes, splice.code.nodes
    return (
        len(old) == 1
        and isinstance(old[0], DEFINITIONS)
        and bool(new)
        and isinstance(new[0], DEFINITIONS)
        and (len(new) == 1 or new[0].name == old[0].name)
    )


def _kept_returns(splice: Splice) -> ast.expr | None:
    """The site's `->`, where neither the anchor nor the new function spells one."""
    patterns = (splice.anchor, splice.code)
    if not _redefines(splice) or any(getattr(p.nodes[0], "returns", True) for p in patterns):
        return None
    returns: ast.expr | None = splice.site.nodes[0].returns
    return returns


def _with_unsaid(splice: Splice, new: Node) -> Node:
    if _redefines(splice) and not getattr(splice.anchor.nodes[0], "decorator_list", None):
        kept = splice.site.nodes[0].decorator_list
        new = new.having(decorator_list=[*kept, *new.parts["decorator_list"]])
    returns = _kept_returns(splice)
    return new.having(returns=returns) if returns else new
