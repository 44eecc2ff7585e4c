"""A change to a source: a span of its text, the text to put there, and the tree that this means."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from patcher.blocks.block import Whole
from patcher.registry.patch import PatternEdit
from patcher.syntax.sites import Place, Site
from patcher.syntax.source import Source
from patcher.syntax.text import Lines, first_filled, reindent, with_newlines
from patcher.syntax.tree import Node, fill


@dataclass(frozen=True, eq=False)
class Intent:
    """What a change does to one node of the tree. The new text is proved against it."""

    place: Place
    becomes: Callable[[Node], Node]


@dataclass(frozen=True, eq=False)
class Change:
    edit: str
    start: int
    end: int
    text: Callable[[], str]
    """It is called only when a block must be written anew, so that other runs never load libcst."""
    structural: bool = False
    """This is False for exact text, which means whatever it parses to."""
    intent: Intent | None = None
    recipe: str = ""
    """The new code as the patch spells it."""
    rank: tuple[int, bool] | None = None
    """Only an insertion of whole lines has a rank. It orders those that go to the same row."""
    whole: Whole = ""

    @property
    def position(self) -> tuple[int, int, bool, tuple[int, bool]]:
        """A key that sorts changes as they will stand in the text."""
        return self.start, self.end, self.rank is None, self.rank or (0, False)

    def rows(self, source: Source) -> range:
        """Return the rows that the change touches. An insertion between two lines has none."""
        if self.whole:
            return range(-1, len(source.lines) + 1)
        row = source.row(self.start)
        if self.rank is not None:
            return range(row, row)
        return range(row, source.row(max(self.start, self.end - 1)) + 1)


def rank_of(lines: Lines) -> tuple[int, bool]:
    """Rank deeper code first, since it ends the block above, and a clause before a statement."""
    first = first_filled(lines)
    code = first.lstrip()
    return len(code) - len(first), not code.startswith(("elif ", "else:"))


def change_text(edit: str, source: Source, start: int, end: int, text: str) -> Change:
    """Return the change that puts exact text between two offsets."""
    text = with_newlines(text, source.newline)
    rank = None
    if start == end == source.starts[source.row(start)] and text.endswith("\n"):
        rank = rank_of(text.split("\n"))
    return Change(edit, start, end, lambda: text, rank=rank)


def change_rows(edit: str, source: Source, rows: range, lines: Lines) -> Change:
    """Return the change that puts lines, given without their ends, in the place of rows."""
    text = "".join(line + "\n" for line in lines)
    return change_text(edit, source, source.starts[rows.start], source.starts[rows.stop], text)


@dataclass(frozen=True, eq=False)
class NewCode:
    """A pattern edit's new code at one of its sites, as a tree and as text."""

    edit: str
    shape: PatternEdit
    source: Source
    site: Site

    @property
    def place(self) -> Place:
        assert self.site.place
        return self.site.place

    def nodes(self) -> list[Node | ast.AST]:
        """Return the statements that the new code means here."""
        return list(fill(self.shape.code.nodes, self.site.captures))

    def as_statements(self, indent: str, returns: ast.expr | None = None) -> str:
        """Return the text, indented from its second line on. `returns` is an annotation to keep."""
        from patcher.engine import render

        text = render.statements(self.shape.code, self.source, self.site, returns)
        return reindent(text, "", indent)

    def as_expression(self) -> str:
        from patcher.engine import render

        text = render.expression(self.shape.code, self.source, self.site)
        return reindent(text, "", self.source.indent(self.site.start))

    def change(self, start: int, end: int, text: Callable[[], str], intent: Intent) -> Change:
        return Change(
            self.edit,
            start,
            end,
            lambda: with_newlines(text(), self.source.newline),
            structural=True,
            intent=intent,
            recipe=f"{self.shape.action} {self.shape.code.text}",
        )
