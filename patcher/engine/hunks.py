"""Find where a diff's hunks lie in a file: before they are applied, or after."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from patcher.registry.patch import Hunk


@dataclass(frozen=True)
class Spot:
    row: int
    merged: bool
    """Whether the hunk's result is what lies there."""
    first: int
    last: int
    """The rows between its leading and its trailing context."""


def locate(hunks: Sequence[Hunk], lines: Sequence[str]) -> list[list[Spot]]:
    """For each hunk, the spots where it fits between its neighbours. `lines` have no ends."""
    rows = defaultdict(list)
    for row, line in enumerate(lines):
        rows[line].append(row)
    spots = [_spots(hunk, lines, rows) for hunk in hunks]
    floor, ceiling = 0, len(lines)
    for candidates in spots:
        candidates[:] = [spot for spot in candidates if spot.first >= floor]
        floor = min((spot.last for spot in candidates), default=floor)
    for candidates in reversed(spots):
        candidates[:] = [spot for spot in candidates if spot.last <= ceiling] or candidates
        ceiling = max((spot.first for spot in candidates), default=ceiling)
    return spots


def as_stated(hunks: Sequence[Hunk], lines: Sequence[str]) -> list[list[Spot]]:
    """Each hunk at the row that its header states, if it fits there."""
    fit = [list(lines[hunk.row : hunk.row + len(hunk.old)]) == hunk.old for hunk in hunks]
    return [[_spot(h, h.row, False)] if fits else [] for h, fits in zip(hunks, fit, strict=True)]


def pieces(hunk: Hunk, row: int) -> Iterator[tuple[int, int, list[str]]]:
    """For a hunk at `row`: the rows that each run of changed lines replaces, and its new lines."""
    for is_context, group in groupby(hunk.lines, key=lambda line: line[0] == " "):
        run = list(group)
        stop = row + sum(sign != "+" for sign, _ in run)
        if not is_context:
            yield row, stop, [text for sign, text in run if sign == "+"]
        row = stop


def _context(hunk: Hunk) -> tuple[int, int]:
    signs = "".join(sign for sign, _ in hunk.lines)
    return len(signs) - len(signs.lstrip(" ")), len(signs) - len(signs.rstrip(" "))


def _spot(hunk: Hunk, row: int, merged: bool) -> Spot:
    leading, trailing = _context(hunk)
    return Spot(row, merged, row + leading, row + len(hunk.new if merged else hunk.old) - trailing)


def _spots(hunk: Hunk, lines: Sequence[str], rows: dict[str, list[int]]) -> list[Spot]:
    def occurrences(wanted: list[str]) -> list[range]:
        if not wanted:  # with no context, only an empty file says where
            return [] if lines else [range(0)]
        offset = min(range(len(wanted)), key=lambda n: len(rows.get(wanted[n], ())))
        starts = (row - offset for row in rows.get(wanted[offset], ()) if row >= offset)
        spans = (range(start, start + len(wanted)) for start in starts)
        return [span for span in spans if list(lines[span.start : span.stop]) == wanted]

    def inside(span: range, others: list[range]) -> bool:
        return any(other.start <= span.start and span.stop <= other.stop for other in others)

    old, new = occurrences(hunk.old), occurrences(hunk.new)
    leading, trailing = _context(hunk)
    # Context is missing on one side only at the edge of a file. There, the edge is the
    # surroundings that tell removed lines from lines that have merely changed.
    if len(hunk.new) == leading + trailing or len(old) + len(new) > 1:
        at_edge = [
            [
                s
                for s in spans
                if (leading or not trailing or s.start == 0)
                and (trailing or not leading or s.stop == len(lines))
            ]
            for spans in (old, new)
        ]
        old, new = at_edge[0] or (old if not at_edge[1] else []), at_edge[1]
    before = [
        _spot(hunk, s.start, False) for s in old if hunk.old == hunk.new or not inside(s, new)
    ]
    after = [_spot(hunk, s.start, True) for s in new if not inside(s, old)]
    return sorted(before + after, key=lambda spot: spot.row)
