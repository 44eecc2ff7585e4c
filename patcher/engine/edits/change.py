"""A change to a source: a span, the text to put there, and the tree that this must give."""

from collections.abc import Callable
from dataclasses import dataclass

from patcher.blocks.block import Whole
from patcher.syntax.match import Place
from patcher.syntax.source import Lines, Source
from patcher.syntax.text import with_newlines
from patcher.syntax.tree import Node


@dataclass(frozen=True, eq=False)
class Intent:
    """What a change means for one node, stated without any text."""

    place: Place
    becomes: Callable[[Node], Node]


@dataclass(frozen=True, eq=False)
class Change:
    edit: str
    start: int
    end: int
    text: Callable[[], str]
    """Called only when a block must be written anew, so that other runs never load libcst."""
    structural: bool = False
    """False for exact text, which means whatever it parses to."""
    intent: Intent | None = None
    recipe: str = ""
    """The new code as the patch spells it."""
    rank: tuple[int, bool] | None = None
    """For whole lines put between two others: orders those that go to the same row."""
    whole: Whole = ""
    """Whether it adds or deletes the file itself."""

    @property
    def position(self) -> tuple[int, int, bool, tuple[int, bool]]:
        """Sorts changes as they will stand in the text."""
        return self.start, self.end, self.rank is None, self.rank or (0, False)


def rank_of(lines: Lines) -> tuple[int, bool]:
    """Deeper code first, since it ends the block above; and a clause before a statement."""
    first = next((line for line in lines if line.strip()), "")
    code = first.lstrip()
    return len(code) - len(first), not code.startswith(("elif ", "else:"))


def of_text(edit: str, source: Source, start: int, end: int, text: str) -> Change:
    text = with_newlines(text, source.newline)
    between_lines = start == end == source.starts[source.row(start)] and text.endswith("\n")
    rank = rank_of(text.split("\n")) if between_lines else None
    return Change(edit, start, end, lambda: text, rank=rank)


def of_lines(edit: str, source: Source, row: int, stop: int, lines: Lines) -> Change:
    """Put `lines`, which come without their ends, in place of the rows from `row` to `stop`."""
    text = "".join(line + "\n" for line in lines)
    return of_text(edit, source, source.starts[row], source.starts[stop], text)
