"""The one way to compare lines: the rows in which two texts differ, and their unified diff."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from patcher.syntax.text import Lines, first_filled, indentation

Difference = tuple[range, range]
"""A stretch of rows in the old text, and the rows that the new text has for it."""

_LONG = 1000
"""The number of lines from which `difflib` is too slow, since its time grows with their square."""
_PUNCTUATION = " \t\r\n()[]{},:"


def differences(old: Lines, new: Lines) -> list[Difference]:
    """Return each stretch that differs. Long texts are first cut at lines that they share."""
    if min(len(old), len(new)) < _LONG:
        return uncut_differences(old, new)
    return _between_landmarks(old, new, uncut_differences)


def code_differences(old: Lines, new: Lines) -> list[Difference]:
    """Return each stretch that differs, as someone who reads the code would mark it.

    Lines are paired by those that each text has once, and not by a stray bracket or blank line.
    Where added or removed lines could be placed in several ways, they start with a statement.
    """
    found = _patient_differences(old, new)
    for number, difference in enumerate(found):
        # A line that both texts have must stay between this stretch and each of its neighbours.
        top = found[number - 1][0].stop + 1 if number else 0
        bottom = found[number + 1][0].start - 1 if number + 1 < len(found) else len(old)
        found[number] = _best_placed(difference, old, new, range(top, bottom))
    return found


def exact_differences(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Difference]:
    """Return each stretch that differs in two short sequences of anything, such as words."""
    return _unequal(SequenceMatcher(None, old, new, autojunk=False))


def shared(found: Sequence[Difference], old_length: int) -> Iterator[Difference]:
    """Yield the stretches that two texts have in common, given those in which they differ."""
    old_start = new_start = 0
    for old_rows, new_rows in found:
        if old_start < old_rows.start:
            yield range(old_start, old_rows.start), range(new_start, new_rows.start)
        old_start, new_start = old_rows.stop, new_rows.stop
    if old_start < old_length:
        yield range(old_start, old_length), range(new_start, new_start + old_length - old_start)


@dataclass(frozen=True)
class UnifiedHunk:
    old_rows: range
    new_rows: range
    lines: tuple[str, ...]
    """Each line with its sign in front."""

    @property
    def header(self) -> str:
        return f"@@ -{_stated(self.old_rows)} +{_stated(self.new_rows)} @@"


def unified_hunks(old: Lines, new: Lines, context: int = 3) -> Iterator[UnifiedHunk]:
    """Yield the hunks of the unified diff from one text to another."""
    groups: list[list[Difference]] = []
    for difference in code_differences(old, new):
        if not groups or difference[0].start - groups[-1][-1][0].stop > 2 * context:
            groups.append([])
        groups[-1].append(difference)
    for group in groups:
        (old_first, new_first), (old_last, new_last) = group[0], group[-1]
        above, below = min(context, old_first.start), min(context, len(old) - old_last.stop)
        row = old_first.start - above
        lines = []
        for old_rows, new_rows in group:
            lines += [f" {line}" for line in old[row : old_rows.start]]
            lines += [f"-{old[at]}" for at in old_rows]
            lines += [f"+{new[at]}" for at in new_rows]
            row = old_rows.stop
        lines += [f" {line}" for line in old[row : row + below]]
        yield UnifiedHunk(
            range(old_first.start - above, old_last.stop + below),
            range(new_first.start - above, new_last.stop + below),
            tuple(lines),
        )


def shifted_hunk(hunk: UnifiedHunk, old_by: int, new_by: int) -> UnifiedHunk:
    """Return a hunk between parts of two texts, on the rows of the whole texts."""
    return UnifiedHunk(_lower(hunk.old_rows, old_by), _lower(hunk.new_rows, new_by), hunk.lines)


def _stated(rows: range) -> str:
    """Return rows as a hunk's header states them. An empty range states the line before it."""
    if len(rows) == 1:
        return str(rows.stop)
    if not rows:
        return f"{rows.start},0"
    return f"{rows.start + 1},{len(rows)}"


def uncut_differences(old: Lines, new: Lines) -> list[Difference]:
    """Return each stretch that differs, as `difflib` finds it.

    An overlay's blocks are made from these. They must not vary between releases of patcher, or an
    overlay that is in place would read as pending.
    """
    most = min(len(old), len(new))
    head = 0
    while head < most and old[head] == new[head]:
        head += 1
    tail = 0
    while tail < most - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    return shifted(_unequal(matcher), head, head)


def shifted(found: Sequence[Difference], old_by: int, new_by: int) -> list[Difference]:
    """Return the differences between parts of two texts, on the rows of the whole texts."""
    return [(_lower(old_rows, old_by), _lower(new_rows, new_by)) for old_rows, new_rows in found]


def _unequal(matcher: "SequenceMatcher[Any]") -> list[Difference]:
    found = []
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            found.append((range(old_start, old_stop), range(new_start, new_stop)))
    return found


def _lower(rows: range, by: int) -> range:
    return range(rows.start + by, rows.stop + by)


def _patient_differences(old: Lines, new: Lines) -> list[Difference]:
    """Cut two texts at the lines that each has once, and then each part in the same way."""
    landmarks = _landmarks(old, new)
    if not any(old[row].strip(_PUNCTUATION) for row, _ in landmarks):
        return uncut_differences(old, new)
    return _between_landmarks(old, new, _patient_differences)


def _between_landmarks(
    old: Lines, new: Lines, compare: Callable[[Lines, Lines], list[Difference]]
) -> list[Difference]:
    found = []
    old_start = new_start = 0
    for old_stop, new_stop in (*_landmarks(old, new), (len(old), len(new))):
        old_part, new_part = old[old_start:old_stop], new[new_start:new_stop]
        if old_part != new_part:
            found += shifted(compare(old_part, new_part), old_start, new_start)
        old_start, new_start = old_stop + 1, new_stop + 1
    return found


def _best_placed(difference: Difference, old: Lines, new: Lines, room: range) -> Difference:
    """Slide added or removed lines to their best place within some rows of the old text."""
    old_rows, new_rows = difference
    if old_rows and new_rows:
        return difference
    lines, rows = (old, old_rows) if old_rows else (new, new_rows)
    up = down = 0
    while old_rows.start - up > room.start:
        if lines[rows.start - up - 1] != lines[rows.stop - up - 1]:
            break
        up += 1
    while old_rows.stop + down < room.stop and lines[rows.start + down] == lines[rows.stop + down]:
        down += 1

    def awkwardness(by: int) -> tuple[bool, int]:
        stretch = lines[rows.start + by : rows.stop + by]
        first, last = first_filled(stretch), first_filled(stretch[::-1])
        is_torn = first.lstrip().startswith((")", "]", "}")) or last.lstrip().startswith("@")
        return is_torn, len(indentation(first))

    by = min(range(down, -up - 1, -1), key=awkwardness)  # Of equals, the lowest, as in git.
    return _lower(old_rows, by), _lower(new_rows, by)


def _landmarks(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """Return the rows in both texts of the most lines that each has once, and in the same order."""
    old_rows, new_rows = _rows_of_single_lines(old), _rows_of_single_lines(new)
    pairs = [(row, new_rows[line]) for line, row in old_rows.items() if line in new_rows]

    # This is the longest rising subsequence. `ends[n]` is the lowest end of one of n + 1 pairs.
    ends: list[tuple[int, int]] = []
    previous = {}
    for pair in pairs:
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        if length:
            previous[pair] = ends[length - 1]
        ends[length : length + 1] = [pair]
    landmarks = ends[-1:]
    while landmarks and landmarks[-1] in previous:
        landmarks.append(previous[landmarks[-1]])
    return landmarks[::-1]


def _rows_of_single_lines(lines: Lines) -> dict[str, int]:
    times = Counter(lines)
    return {line: row for row, line in enumerate(lines) if times[line] == 1}
