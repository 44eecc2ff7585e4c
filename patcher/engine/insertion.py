"""`before`, `after`, `append` and `imports`: put new statements, or a clause, beside a site.

A *pin* is the row of the block that an insertion has already. It stays there while that is still
in the site's suite and on the right side, so that others' lines next to it keep their order.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace

from patcher.blocks.block import Block
from patcher.engine.change import Change, Intent, NewCode, change_text, rank_of
from patcher.engine.gap import Gap, gap_atop, gap_before
from patcher.registry.patch import AppendEdit, PatternEdit
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import Place, Site
from patcher.syntax.source import Source, row_below
from patcher.syntax.tree import DEFINITIONS, Node, same, view

IMPORTS = "imports"
"""The name that a block of imports has in the place of an edit's."""

_Clauses = list[Node | ast.AST]


def insertions(at_sites: Sequence[NewCode], pins: Sequence[int]) -> list[Change]:
    """Return the changes that insert one edit's new code at each of its sites."""
    changes = []
    if len(pins) != len(at_sites):
        for new in at_sites:
            changes += _insertion(new, None)
        return changes
    # Pins are in the order of the text. For nested sites, that is not the order of the sites.
    ordered = sorted(at_sites, key=lambda new: _insertion(new, None)[-1].position)
    for new, pin in zip(ordered, pins, strict=True):
        changes += _insertion(new, pin)
    return changes


def appended(
    edit: str, shape: AppendEdit, source: Source, ends: Sequence[Site], pins: Sequence[int]
) -> list[Change]:
    """Return the changes that put new code at the end of each scope, or of the file."""
    changes = []
    for number, end in enumerate(ends):
        pin = pins[number] if len(pins) == len(ends) else None
        if isinstance(shape.code, str):
            offset = end.start if pin is None else source.starts[pin]
            text = shape.code.removesuffix("\n") + "\n"
            changes.append(change_text(edit, source, offset, offset, text))
        else:
            assert end.place
            gap = Gap(source, end.place, "body", len(end.place.node.body))
            changes += _statements(_without_anchor(edit, shape.code, source, end), gap, pin)
    return changes


def _without_anchor(edit: str, code: Pattern, source: Source, site: Site) -> NewCode:
    shape = PatternEdit(file=source.path, anchor=code, action="after", code=code)
    return NewCode(edit, shape, source, site)


def is_inserted(new: NewCode) -> bool:
    """Say whether the new code stands at the site already."""
    nodes = new.nodes()
    is_after = new.shape.action == "after"
    if new.shape.code.kind == "clause":
        host = _clause_host(new).node
        return _starts_with(host.orelse if is_after else [host], nodes)
    gap = _gap(new)
    if is_after:
        return same(nodes, gap.suite[gap.index :][: len(nodes)])
    return same(nodes, gap.suite[: gap.index][-len(nodes) :])


def lacking_imports(imports: Sequence[Pattern], source: Source) -> list[Pattern]:
    """Return those of the import statements that the module does not have."""
    unique = {pattern.text: pattern for pattern in imports}.values()
    return [wanted for wanted in unique if _imported(wanted.nodes) - _imported(source.tree.body)]


def import_changes(
    imports: Sequence[Pattern], source: Source, in_place: Sequence[Block]
) -> list[Change]:
    """Return the changes that add the lacking imports, below those that the module opens with."""
    gap = gap_atop(source, Place(source.tree))
    while _imported(gap.suite[gap.index : gap.index + 1]):
        gap = gap.further(1)
    lacking = lacking_imports(imports, source)
    blocks = [block for block in in_place if block.edit == IMPORTS and not block.old]
    # An import sorter may have put the blocks in another order, which they then keep.
    spelled = ["".join("".join(block.new).split()) for block in blocks]
    order = {"".join(code.text.split()): code for code in lacking}
    if sorted(spelled) == sorted(order):
        lacking = [order[text] for text in spelled]
    changes = []
    for number, code in enumerate(lacking):
        pin = blocks[number].row if len(blocks) == len(lacking) else None
        changes += _statements(_without_anchor(IMPORTS, code, source, Site(0, 0)), gap, pin)
    return changes


def _imported(statements: Sequence[ast.AST]) -> set[tuple[object, ...]]:
    """Return an entry for each name that the statements import."""
    entries: set[tuple[object, ...]] = set()
    for node in statements:
        if isinstance(node, ast.Import):
            entries.update((alias.name, alias.asname) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            entries.update((node.level, node.module, a.name, a.asname) for a in node.names)
    return entries


def _gap(new: NewCode) -> Gap:
    if new.shape.action == "before":
        return gap_before(new.source, new.place)
    if new.shape.anchor.kind == "header":
        return gap_atop(new.source, new.place)
    return gap_before(new.source, new.place).further(new.site.length)


def _insertion(new: NewCode, pin: int | None) -> list[Change]:
    if new.shape.code.kind == "clause":
        return [_clause(new)]
    gap = _gap(new)
    is_after = new.shape.action == "after"
    if pin is not None and (pin > gap.row(hugging_above=is_after)) != is_after:
        pin = None
    return _statements(new, gap, pin)


def _statements(new: NewCode, gap: Gap, pin: int | None) -> list[Change]:
    breaks = list(gap.line_breaks(new.edit, 0))
    indent = gap.indent
    if breaks and gap.index < len(gap.suite):  # the next statement shares a line with others
        start = new.source.top(gap.suite[gap.index])
        intent = gap.intent(0, new.nodes())
        change = new.change(start, start, lambda: f"{new.as_statements(indent)}\n{indent}", intent)
        return [*breaks, change]
    row = gap.row(hugging_above=new.shape.action == "after")
    if pin is not None and (pinned := gap.at_row(pin)):
        gap, row = pinned, pin
    return [*breaks, _whole_lines(new, row, indent, gap.intent(0, new.nodes()))]


def _whole_lines(new: NewCode, row: int, indent: str, intent: Intent) -> Change:
    def text() -> str:
        lines = f"{indent}{new.as_statements(indent)}\n"
        if not isinstance(new.shape.code.nodes[0], DEFINITIONS):
            return lines
        # A blank line parts a definition from the site.
        return f"\n{lines}" if new.shape.action == "after" else f"{lines}\n"

    start = new.source.starts[row]
    change = new.change(start, start, text, intent)
    return replace(change, rank=rank_of([indent + new.shape.code.text]))


def _clause_host(new: NewCode) -> Place:
    """Return the `if` or `elif` that the new clause is to follow."""
    if new.shape.action == "after":
        return new.place
    assert new.place.parent
    return new.place.parent


def _clause(new: NewCode) -> Change:
    def becomes(old: Node) -> Node:
        return old.having(orelse=_with_tail(new.nodes(), old.parts["orelse"]))

    host = _clause_host(new)
    indent = new.source.indent(new.source.start(host.node))
    return _whole_lines(new, row_below(host.node.body[-1]), indent, Intent(host, becomes))


def _elif_of(clauses: _Clauses) -> Node | None:
    """Return the `elif` that an `orelse` consists of, or None if it is a plain `else`."""
    if len(clauses) == 1 and view(clauses[0]).kind == "If":
        return view(clauses[0])
    return None


def _with_tail(clauses: _Clauses, tail: _Clauses) -> _Clauses:
    """Return the new `elif` clauses, followed by those that were there."""
    if first := _elif_of(clauses):
        return [first.having(orelse=_with_tail(first.parts["orelse"], tail))]
    return clauses + tail


def _starts_with(found: _Clauses, wanted: _Clauses) -> bool:
    one, other = _elif_of(found), _elif_of(wanted)
    if not (one and other):
        return not wanted or same(found, wanted)
    is_same_clause = same(one.having(orelse=[]), other.having(orelse=[]))
    return is_same_clause and _starts_with(one.parts["orelse"], other.parts["orelse"])
