"""A gap is a point between two statements. It has a place in the tree, and one in the text."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from patcher.engine.change import Change, Intent
from patcher.syntax.sites import Place
from patcher.syntax.source import Source, row_below
from patcher.syntax.tree import DEFINITIONS, Node


@dataclass(frozen=True, eq=False)
class Gap:
    """The point before statement `index` in the suite that is `field` of `owner`."""

    source: Source
    owner: Place
    field: str
    index: int

    @property
    def suite(self) -> list[ast.stmt]:
        suite: list[ast.stmt] = getattr(self.owner.node, self.field)
        return suite

    @property
    def is_inline(self) -> bool:
        """Whether the suite is on its header's line."""
        return bool(self.suite) and not self.source.opens_line(self.source.top(self.suite[0]))

    @property
    def indent(self) -> str:
        """The indentation of a statement that is put here."""
        source = self.source
        if not self.suite:
            return ""
        if not self.is_inline:
            return source.indent(source.top(self.suite[0]))
        header = getattr(self.owner.node, "pattern", self.owner.node)  # a `case` has no position
        outer = source.indent(source.start(header))
        return outer + ("\t" if "\t" in outer else "    ")

    def further(self, count: int) -> "Gap":
        return replace(self, index=self.index + count)

    def row(self, *, hugging_above: bool) -> int:
        """Return the row right below the statement above, or right above the one below."""
        if self.index and (hugging_above or self.index == len(self.suite)):
            return row_below(self.suite[self.index - 1])
        if not self.suite:
            return len(self.source.lines)
        row = self.source.row(self.source.top(self.suite[self.index]))
        # Comments stay with their statement, but a file's own head stays on top.
        return self.source.comments_above(row) or row

    def at_row(self, row: int) -> "Gap | None":
        """Return the gap of the same suite that a row lies in, or None if it lies in none."""
        source, suite = self.source, self.suite
        index = sum(row_below(statement) <= row for statement in suite)
        start = end = source.starts[row]
        if index:
            start = source.starts[row_below(suite[index - 1])]
        elif suite:
            end = source.top(suite[0])
        if start > end or source.masked[start:end].strip(" \t\r\n#"):
            return None
        return replace(self, index=index)

    def intent(self, count: int, nodes: Sequence[Node | ast.AST]) -> Intent:
        """Return the intent that `nodes` take the place of the next `count` statements."""

        def becomes(owner: Node) -> Node:
            suite = list(owner.parts[self.field])
            suite[self.index : self.index + count] = nodes
            return owner.having(**{self.field: suite})

        return Intent(self.owner, becomes)

    def line_breaks(self, edit: str, count: int) -> Iterator[Change]:
        """Part the next `count` statements from others on their line, and from their header."""
        source, suite = self.source, self.suite
        line_break = source.newline + self.indent
        indexes = {self.index, self.index + count} - {len(suite)}
        if self.is_inline:
            indexes = set(range(len(suite)))
        for index in sorted(indexes):
            end = source.top(suite[index])
            if source.opens_line(end):
                continue
            if index:
                start = source.masked.rindex(";", 0, end)
            else:
                start = source.masked.rindex(":", 0, end) + 1
            yield Change(edit, start, end, lambda: line_break, structural=True)


def gap_before(source: Source, place: Place) -> Gap:
    """Return the gap before the statement that holds a place. An `elif` is part of its `if`."""
    statements = (step for step in place.upwards() if isinstance(step.node, ast.stmt))
    holder = next(step for step in statements if not source.is_elif(step.node))
    assert holder.parent
    index = getattr(holder.parent.node, holder.field).index(holder.node)
    return Gap(source, holder.parent, holder.field, index)


def gap_atop(source: Source, place: Place) -> Gap:
    """Return the first gap of a body, below its docstring."""
    gap = Gap(source, place, "body", 0)
    takes_docstring = isinstance(place.node, (ast.Module, *DEFINITIONS))
    if takes_docstring and ast.get_docstring(place.node) is not None:
        return gap.further(1)
    return gap
