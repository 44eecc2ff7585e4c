"""Changes of lines, and the plain three-way merge that is a second opinion on `merge.py`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from patcher.syntax.differences import Difference, code_differences, uncut_differences
from patcher.syntax.source import Source
from patcher.syntax.text import without_ends


@dataclass(frozen=True, order=True)
class LineChange:
    """Lines that take the place of the rows from `start` up to `stop`. They have no line ends."""

    start: int
    stop: int
    lines: tuple[str, ...]


def bare_lines(source: Source) -> list[str]:
    return without_ends(source.lines)


def changes_between(old: Sequence[str], new: Sequence[str]) -> list[LineChange]:
    """Return the changes that make one text of another.

    Two that only brackets and blank lines part are one, since nothing may come between them.
    """
    joined: list[Difference] = []
    for old_rows, new_rows in code_differences(old, new):
        if joined and not re.search(r"\w", "".join(old[joined[-1][0].stop : old_rows.start])):
            old_above, new_above = joined.pop()
            old_rows = range(old_above.start, old_rows.stop)
            new_rows = range(new_above.start, new_rows.stop)
        joined.append((old_rows, new_rows))
    return _as_changes(joined, new)


def with_changes(lines: Sequence[str], changes: Iterable[LineChange]) -> list[str]:
    """Return the lines with the changes made. Insertions at one row keep their order."""
    result = list(lines)
    in_order = sorted(changes, key=lambda change: (change.start, change.stop))
    for change in reversed(in_order):
        result[change.start : change.stop] = change.lines
    return result


class PlainMerge:
    """Merges into one text as git does. It knows nothing of Python.

    It pairs lines in another way than `changes_between`, so that the two do not err alike.
    """

    def __init__(self, base: Sequence[str], theirs: Sequence[str]) -> None:
        self._base = base
        self._their_changes = _as_changes(uncut_differences(base, theirs), theirs)

    def with_ours(self, ours: Sequence[str]) -> list[str] | None:
        """Return the text with the changes of both sides, or None if two of them touch."""
        changes = {*self._their_changes, *_as_changes(uncut_differences(self._base, ours), ours)}
        if any(below.start <= above.stop for above, below in pairwise(sorted(changes))):
            return None
        return with_changes(self._base, changes)


def _as_changes(found: Iterable[Difference], new: Sequence[str]) -> list[LineChange]:
    changes = []
    for old_rows, new_rows in found:
        lines = tuple(new[new_rows.start : new_rows.stop])
        changes.append(LineChange(old_rows.start, old_rows.stop, lines))
    return changes
