"""Find where a diff's hunks lie in a file, be it before they are applied or after.

The lines here come without their ends.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from patcher.registry.patch import Hunk
from patcher.syntax.text import Lines, first_filled, indentation


@dataclass(frozen=True)
class Spot:
    """A row at which a hunk fits."""

    row: int
    merged: bool
    """Whether it is the hunk's result that lies there, and not its old lines."""
    first: int
    """The row after the leading context."""
    last: int
    """The row at which the trailing context starts."""


def place_hunks(hunks: Sequence[Hunk], lines: Lines) -> list[list[Spot]]:
    """Return for each hunk the spots where it fits between its neighbours."""
    rows_of = defaultdict(list)
    for row, line in enumerate(lines):
        rows_of[line].append(row)
    spots = [_spots(hunk, lines, rows_of) for hunk in hunks]
    floor = -1
    for candidates in spots:
        candidates[:] = [spot for spot in candidates if spot.first > floor]
        floor = min((spot.last for spot in candidates), default=floor)
    ceiling = len(lines) + 1
    for candidates in reversed(spots):
        candidates[:] = [spot for spot in candidates if spot.last < ceiling] or candidates
        ceiling = max((spot.first for spot in candidates), default=ceiling)
    _settle_by_distance(hunks, spots, len(lines))
    return spots


def _settle_by_distance(hunks: Sequence[Hunk], spots: list[list[Spot]], length: int) -> None:
    """Settle hunks that fit twice, where the distance to both their neighbours is as stated.

    One neighbour would not do: a twin inserted beside a site can take over its row. The top of the
    file is a neighbour, and so is its end for a hunk that reaches it.
    """
    offset = 0
    all_as_stated = True
    guesses: list[tuple[list[Spot], Spot]] = []
    for hunk, candidates in zip(hunks, spots, strict=True):
        stated = [spot for spot in candidates if spot.row == hunk.row + offset]
        if len(stated) == 1:
            guesses.append((candidates, stated[0]))
        else:
            all_as_stated = False
        is_certain = len(candidates) == 1 or (stated and stated[0].last == length)
        if is_certain:
            if all_as_stated:
                for unsettled, guess in guesses:
                    unsettled[:] = [guess]
            all_as_stated = True
            guesses = []
        for spot in stated or candidates[:1]:
            offset = spot.row - hunk.row
            if spot.merged:
                offset += len(hunk.new) - len(hunk.old)


def at_stated_rows(hunks: Sequence[Hunk], lines: Lines) -> list[list[Spot]]:
    """Return each hunk's spot at the row that its header states, or nothing unless all fit."""
    if all(_lies_at(hunk.old, lines, hunk.row) for hunk in hunks):
        return [[_spot(hunk, hunk.row, merged=False)] for hunk in hunks]
    return []


def results_at_stated_rows(hunks: Sequence[Hunk], lines: Lines) -> bool:
    """Say whether each hunk's result lies where applying the hunks would have put it."""
    shift = 0
    for hunk in hunks:
        if not _lies_at(hunk.new, lines, hunk.row + shift):
            return False
        shift += len(hunk.new) - len(hunk.old)
    return True


def fit_but_for_spaces(hunk: Hunk, lines: Lines) -> int | None:
    """Return the row where a hunk would fit, had no editor changed its tabs or trailing spaces."""

    def plain(text: str) -> str:
        return text.expandtabs(4).rstrip()

    tidied = Hunk(hunk.row, tuple((sign, plain(text)) for sign, text in hunk.lines))
    (spots,) = place_hunks([tidied], list(map(plain, lines)))
    return next((spot.row for spot in spots if not spot.merged), None)


def pieces(hunk: Hunk, row: int) -> Iterator[tuple[range, list[str]]]:
    """Yield the rows and the new lines of each stretch that a hunk at `row` changes."""
    for is_context, group in groupby(hunk.lines, key=lambda line: line[0] == " "):
        stretch = list(group)
        stop = row + sum(sign != "+" for sign, _ in stretch)
        if not is_context:
            yield range(row, stop), [text for sign, text in stretch if sign == "+"]
        row = stop


def _lies_at(wanted: list[str], lines: Lines, row: int) -> bool:
    return list(lines[row : row + len(wanted)]) == wanted


def _context(hunk: Hunk) -> tuple[int, int]:
    """Return the numbers of leading and of trailing context lines."""
    signs = "".join(sign for sign, _ in hunk.lines)
    return len(signs) - len(signs.lstrip(" ")), len(signs) - len(signs.rstrip(" "))


def _spot(hunk: Hunk, row: int, *, merged: bool) -> Spot:
    leading, trailing = _context(hunk)
    length = len(hunk.new if merged else hunk.old)
    return Spot(row, merged, row + leading, row + length - trailing)


def _spots(hunk: Hunk, lines: Lines, rows_of: dict[str, list[int]]) -> list[Spot]:
    old = _occurrences(hunk.old, lines, rows_of)
    new = _occurrences(hunk.new, lines, rows_of)
    leading, trailing = _context(hunk)
    only_removes = len(hunk.new) == leading + trailing
    spots = []
    for rows in old:
        spot = _spot(hunk, rows.start, merged=False)
        is_cut_off = leading and not trailing and _splits_a_block(hunk, lines[spot.last :])
        if not (_is_inside(rows, new) or is_cut_off):
            spots.append(spot)
    for rows in new:
        spot = _spot(hunk, rows.start, merged=True)
        # Lines are known to be removed, and not merely changed, only by what is on both sides.
        is_enclosed = (leading or spot.first == 0) and (trailing or spot.last == len(lines))
        if not _is_inside(rows, old) and (is_enclosed or not only_removes):
            spots.append(spot)
    return sorted(spots, key=lambda spot: spot.row)


def _occurrences(wanted: list[str], lines: Lines, rows_of: dict[str, list[int]]) -> list[range]:
    if not wanted:  # with no context, only an empty file says where
        return [] if lines else [range(0)]
    rarest = min(range(len(wanted)), key=lambda index: len(rows_of.get(wanted[index], ())))
    found = []
    for row in rows_of.get(wanted[rarest], ()):
        start = row - rarest
        if start >= 0 and _lies_at(wanted, lines, start):
            found.append(range(start, start + len(wanted)))
    return found


def _is_inside(rows: range, others: list[range]) -> bool:
    return any(other.start <= rows.start and rows.stop <= other.stop for other in others)


def _splits_a_block(hunk: Hunk, rest: Lines) -> bool:
    """Say whether lines meant for the end of a file would cut into a suite that has grown since."""
    added = [len(indentation(text)) for sign, text in hunk.lines if sign == "+" and text.strip()]
    return bool(added) and min(added) < len(indentation(first_filled(rest)))
