"""`before`, `after` and `imports`: put new statements, or a new clause, beside a site.

A *pin* is the row of the block that an insertion has already. It stays there while that is still
in the site's suite and on the right side, so that others' lines next to it keep their order.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from patcher.engine.edits.change import Change, Intent, rank_of
from patcher.engine.edits.splice import Splice
from patcher.engine.edits.suites import Gap, gap_atop, gap_before
from patcher.syntax.match import DEFINITIONS, Place, Site
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source
from patcher.syntax.tree import Node, same, view

IMPORTS = "imports"
"""The edit's name on a block of imports."""


def insertions(splices: Sequence[Splice], pins: Sequence[int]) -> list[Change]:
    """One edit's insertions."""
    if len(pins) != len(splices):
        return [change for splice in splices for change in _insertion(splice, None)]
    # Blocks are in the order of their places, which for nested sites is not that of the sites.
    ordered = sorted(splices, key=lambda splice: _insertion(splice, None)[-1].position)
    return [c for splice, pin in zip(ordered, pins, strict=True) for c in _insertion(splice, pin)]


def is_inserted(splice: Splice) -> bool:
    """Whether the new code stands at the site already."""
    meaning = splice.meaning()
    if splice.code.kind == "clause":
        host = _clause_host(splice).node
        return _starts_with([host] if splice.action == "before" else host.orelse, meaning)
    gap = _gap(splice)
    below, above = gap.suite[gap.index :], gap.suite[: gap.index]
    return same(
        meaning, below[: len(meaning)] if splice.action == "after" else above[-len(meaning) :]
    )


def lacking_imports(imports: Sequence[Pattern], source: Source) -> list[Pattern]:
    wanted = {pattern.text: pattern for pattern in imports}.values()
    return [p for p in wanted if not _names([p.nodes[0]]) <= _names(source.tree.body)]


def import_changes(imports: Sequence[Pattern], source: Source, pins: Sequence[int]) -> list[Change]:
    """Add the imports that the module lacks, below those that it opens with."""
    gap, lacking, changes = (
        gap_atop(source, Place(source.tree)),
        lacking_imports(imports, source),
        [],
    )
    while _names(gap.suite[gap.index : gap.index + 1]):
        gap = replace(gap, index=gap.index + 1)
    for number, code in enumerate(lacking):
        pin = pins[number] if len(pins) == len(lacking) else None
        changes += _statements(Splice(IMPORTS, source, code, Site(0, 0), "after", code), gap, pin)
    return changes


def _names(statements: Sequence[Any]) -> set[tuple[object, ...]]:
    """What the imports among the statements bind, and to what."""
    return {
        (getattr(node, "level", None), getattr(node, "module", None), alias.name, alias.asname)
        for node in statements
        if isinstance(node, (ast.Import, ast.ImportFrom))
        for alias in node.names
    }


def _gap(splice: Splice) -> Gap:
    if splice.action == "after" and splice.anchor.kind == "header":
        return gap_atop(splice.source, splice.place)
    gap = gap_before(splice.source, splice.place)
    return replace(gap, index=gap.index + len(splice.site.nodes) * (splice.action == "after"))


def _insertion(splice: Splice, pin: int | None) -> list[Change]:
    if splice.code.kind == "clause":
        return [_clause(splice)]
    gap, is_after = _gap(splice), splice.action == "after"
    on_its_side = pin is not None and (pin > gap.row(hugging_above=is_after)) == is_after
    return _statements(splice, gap, pin if on_its_side else None)


def _statements(splice: Splice, gap: Gap, pin: int | None) -> list[Change]:
    breaks, indent = list(gap.line_breaks(splice.edit, 0)), gap.indent
    if breaks and gap.index < len(gap.suite):
        start, intent = splice.source.top(gap.suite[gap.index]), gap.intent(0, splice.meaning())
        within_line = splice.change(
            start, start, lambda: f"{splice.as_statements(indent)}\n{indent}", intent
        )
        return [*breaks, within_line]
    row = gap.row(hugging_above=splice.action == "after")
    if pin is not None and (pinned := gap.at_row(pin)):
        gap, row = pinned, pin
    return [*breaks, _whole_lines(splice, row, indent, gap.intent(0, splice.meaning()))]


def _whole_lines(splice: Splice, row: int, indent: str, intent: Intent) -> Change:
    def text() -> str:
        lines = f"{indent}{splice.as_statements(indent)}\n"
        if not isinstance(splice.code.nodes[0], DEFINITIONS):
            return lines
        return f"\n{lines}" if splice.action == "after" else f"{lines}\n"

    start = splice.source.starts[row]
    change = splice.change(start, start, text, intent)
    return replace(change, rank=rank_of([indent + splice.code.text]))


def _clause_host(splice: Splice) -> Place:
    """The `if` or `elif` that the new clause follows."""
    assert splice.place.parent
    return splice.place if splice.action == "after" else splice.place.parent


def _clause(splice: Splice) -> Change:
    def becomes(old: Node) -> Node:
        return old.having(orelse=_with_tail(splice.meaning(), old.parts["orelse"]))

    source, host = splice.source, _clause_host(splice)
    row, indent = host.node.body[-1].end_lineno, source.indent(source.start(host.node))
    return _whole_lines(splice, row, indent, Intent(host, becomes))


def _elif_of(clauses: Sequence[Any]) -> Node | None:
    """The `elif` that an `orelse` consists of, if it does."""
    return view(clauses[0]) if len(clauses) == 1 and view(clauses[0]).kind == "If" else None


def _with_tail(clauses: list[Any], tail: list[Any]) -> list[Any]:
    """New `elif` clauses, followed by those that were there."""
    if link := _elif_of(clauses):
        return [link.having(orelse=_with_tail(link.parts["orelse"], tail))]
    return clauses + tail


def _starts_with(found: list[Any], clauses: list[Any]) -> bool:
    one, other = _elif_of(found), _elif_of(clauses)
    if not (one and other):
        return not clauses or same(found, clauses)
    is_same_clause = same(one.having(orelse=[]), other.having(orelse=[]))
    return is_same_clause and _starts_with(one.parts["orelse"], other.parts["orelse"])
