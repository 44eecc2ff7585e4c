"""The rows in which two texts differ."""

from bisect import bisect_left
from collections import Counter
from difflib import SequenceMatcher

from patcher.syntax.text import Lines

Difference = tuple[range, range]
"""A stretch of rows in the old text, and the rows that the new text has for it."""

_LONG = 1000
"""The number of lines from which `difflib` is too slow, since its time grows with their square."""


def differences(old: Lines, new: Lines) -> list[Difference]:
    """Return each stretch that differs. Long texts are first cut at lines that they share."""
    if min(len(old), len(new)) < _LONG:
        return uncut_differences(old, new)
    found = []
    old_start = new_start = 0
    for old_stop, new_stop in (*_landmarks(old, new), (len(old), len(new))):
        old_part, new_part = old[old_start:old_stop], new[new_start:new_stop]
        if old_part != new_part:
            for old_rows, new_rows in uncut_differences(old_part, new_part):
                found.append((_lower(old_rows, old_start), _lower(new_rows, new_start)))
        old_start, new_start = old_stop + 1, new_stop + 1
    return found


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
    found = []
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            old_rows, new_rows = range(old_start, old_stop), range(new_start, new_stop)
            found.append((_lower(old_rows, head), _lower(new_rows, head)))
    return found


def _lower(rows: range, by: int) -> range:
    return range(rows.start + by, rows.stop + by)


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
