"""Find where a diff's hunks lie in a file: before they are applied, or after."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from patcher.registry.patch import Hunk
from patcher.syntax.text import indentation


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
    floor, ceiling = -1, len(lines) + 1
    for candidates in spots:
        candidates[:] = [spot for spot in candidates if spot.first > floor]
        floor = min((spot.last for spot in candidates), default=floor)
    for candidates in reversed(spots):
        candidates[:] = [spot for spot in candidates if spot.last < ceiling] or candidates
        ceiling = max((spot.first for spot in candidates), default=ceiling)
    _pin(hunks, spots, len(lines))
    return spots


def _pin(hunks: Sequence[Hunk], spots: list[list[Spot]], length: int) -> None:
    """Settle hunks that fit twice, where the distance to both their neighbours is as stated.

    One neighbour would not do: a twin inserted beside a site can take over its row. The top of the
    file is a neighbour, and so is its end for a hunk that reaches it.
    """
    offset, unbroken, guesses = 0, True, list[tuple[list[Spot], Spot]]()
    for hunk, candidates in zip(hunks, spots, strict=True):
        stated = [spot for spot in candidates if spot.row == hunk.row + offset]
        if len(stated) == 1:
            guesses.append((candidates, stated[0]))
        else:
            unbroken = False
        if len(candidates) == 1 or (stated and stated[0].last == length):
            for settled, spot in guesses if unbroken else ():
                settled[:] = [spot]
            unbroken, guesses = True, []
        for spot in stated or candidates[:1]:
            offset = spot.row - hunk.row + (len(hunk.new) - len(hunk.old)) * spot.merged


def as_stated(hunks: Sequence[Hunk], lines: Sequence[str]) -> list[list[Spot]]:
    """Each hunk at the row that its header states, if it fits there."""
    fit = [list(lines[hunk.row : hunk.row + len(hunk.old)]) == hunk.old for hunk in hunks]
    return [[_spot(h, h.row, False)] if fits else [] for h, fits in zip(hunks, fit, strict=True)]


def fit_but_for_spaces(hunk: Hunk, lines: Sequence[str]) -> int | None:
    """The row where a hunk would fit, had no editor changed its tabs or its trailing spaces."""

    def plain(text: str) -> str:
        return text.expandtabs(4).rstrip()

    tidied = Hunk(hunk.row, tuple((sign, plain(text)) for sign, text in hunk.lines))
    (spots,) = locate([tidied], list(map(plain, lines)))
    return next((spot.row for spot in spots if not spot.merged), None)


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
    before = [_spot(hunk, span.start, False) for span in old if not inside(span, new)]
    after = [_spot(hunk, span.start, True) for span in new if not inside(span, old)]
    leading, trailing = _context(hunk)
    if len(hunk.new) == leading + trailing:
        # Lines are known to be removed, and not merely changed, only by what is on both sides.
        after = [
            s for s in after if (leading or not s.first) and (trailing or s.last == len(lines))
        ]
    if leading and not trailing:
        before = [spot for spot in before if not _splits_a_block(hunk, lines[spot.last :])]
    return sorted(before + after, key=lambda spot: spot.row)


def _splits_a_block(hunk: Hunk, rest: Sequence[str]) -> bool:
    """Whether lines meant for the end of a file would cut into a block that has grown since."""
    added = [len(indentation(text)) for sign, text in hunk.lines if sign == "+" and text.strip()]
    following = next((line for line in rest if line.strip()), "")
    return bool(added) and min(added) < len(indentation(following))
