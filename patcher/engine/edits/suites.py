"""Points between statements: where they are in the tree, and in the text."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from patcher.engine.edits.change import Change, Intent
from patcher.syntax.match import Place
from patcher.syntax.source import Source
from patcher.syntax.tree import Node


@dataclass(frozen=True, eq=False)
class Gap:
    """The point before statement `index` of a suite."""

    source: Source
    owner: Place
    field: str
    index: int

    @property
    def suite(self) -> list[Any]:
        suite: list[Any] = getattr(self.owner.node, self.field)
        return suite

    @property
    def is_inline(self) -> bool:
        """Whether the suite is on its header's line."""
        return bool(self.suite) and not self.source.opens_line(self.source.top(self.suite[0]))

    @property
    def indent(self) -> str:
        source, node = self.source, self.owner.node
        if not self.is_inline:
            return source.indent(source.top(self.suite[0])) if self.suite else ""
        outer = source.indent(source.start(getattr(node, "pattern", node)))  # a `case` has no start
        return outer + ("\t" if "\t" in outer else "    ")

    def row(self, *, hugging_above: bool) -> int:
        """Where new lines go: right below the statement above, or right above the one below."""
        if self.index and (hugging_above or self.index == len(self.suite)):
            return int(self.suite[self.index - 1].end_lineno)
        if not self.suite:
            return len(self.source.lines)
        row = self.source.row(self.source.top(self.suite[self.index]))
        # Comments stay with their statement, but a file's own head stays on top.
        return self.source.comments_above(row) or row

    def at_row(self, row: int) -> "Gap | None":
        """The gap of the same suite that a row lies in, if it lies in one."""
        source, suite = self.source, self.suite
        index = sum(statement.end_lineno <= row for statement in suite)
        start = end = source.starts[row]
        if index:
            start = source.starts[suite[index - 1].end_lineno]
        elif suite:
            end = source.top(suite[0])
        is_between = start <= end and not source.masked[start:end].strip(" \t\r\n#")
        return replace(self, index=index) if is_between else None

    def intent(self, count: int, nodes: Sequence[Any]) -> Intent:
        """That `nodes` take the place of the next `count` statements."""

        def becomes(owner: Node) -> Node:
            suite = list(owner.parts[self.field])
            suite[self.index : self.index + count] = nodes
            return owner.having(**{self.field: suite})

        return Intent(self.owner, becomes)

    def line_breaks(self, edit: str, count: int) -> Iterator[Change]:
        """Part the next `count` statements from others on their line, and from their header."""
        source, suite, text = self.source, self.suite, self.source.newline + self.indent
        edges = {self.index, self.index + count} - {len(suite)}
        for index in range(len(suite)) if self.is_inline else edges:
            end = source.top(suite[index])
            if not source.opens_line(end):
                start = source.masked.rindex(";" if index else ":", 0, end) + (index == 0)
                yield Change(edit, start, end, lambda: text, structural=True)


def gap_before(source: Source, place: Place) -> Gap:
    """Before the statement that holds a place. An `elif` is part of its `if`."""
    statements = (step for step in place.upwards() if isinstance(step.node, ast.stmt))
    holder = next(step for step in statements if not source.is_elif(step.node))
    assert holder.parent
    index = getattr(holder.parent.node, holder.field).index(holder.node)
    return Gap(source, holder.parent, holder.field, index)


def gap_atop(source: Source, place: Place) -> Gap:
    """First in a body, below its docstring."""
    takes_one = isinstance(place.node, ast.Module) or hasattr(place.node, "decorator_list")
    return Gap(source, place, "body", int(takes_one and ast.get_docstring(place.node) is not None))
