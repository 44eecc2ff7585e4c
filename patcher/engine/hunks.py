"""Find where a diff's hunks lie in a file, be it before they are applied or after.

The lines here come without their ends.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from patcher.registry.patch import Hunk
from patcher.syntax.text import Lines, first_filled, indentation

_DEFINITION = re.compile(r"\s*(?:async +)?(def|class) +(\w+)(.?)")
_IMPORT = re.compile(r"(from|import) ")
_CONSTANT = re.compile(r"(\w+) *[:=]")
_WORDS_BY_CHANCE = 6
"""A result with no more words than this may be in a file by chance."""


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
    spots = []
    redefined: set[str] = set()
    for hunk in hunks:
        spots.append(_under_heading(hunk, _spots(hunk, lines, rows_of), lines, redefined))
        redefined.update(_defined_in(text for sign, text in hunk.lines if sign != " "))
    floor = -1
    for candidates in spots:
        candidates[:] = [spot for spot in candidates if spot.first > floor]
        floor = min((spot.last for spot in candidates), default=floor)
    ceiling = len(lines) + 1
    for candidates in reversed(spots):
        candidates[:] = [spot for spot in candidates if spot.last < ceiling] or candidates
        ceiling = max((spot.first for spot in candidates), default=ceiling)
    _settle_by_distance(hunks, spots, len(lines))
    _settle_if_unmoved(hunks, spots)
    _drop_chance_results(hunks, spots, lines)
    return spots


def _drop_chance_results(hunks: Sequence[Hunk], spots: list[list[Spot]], lines: Lines) -> None:
    """Drop the result of a hunk without context, unless something shows that it is that hunk's.

    Its row shows it, if that is as stated or has moved as far as another hunk's.
    """
    moves = []
    shift = 0
    for hunk, candidates in zip(hunks, spots, strict=True):
        moves.append(candidates[0].row - hunk.row - shift if len(candidates) == 1 else None)
        if candidates and candidates[0].merged:
            shift += len(hunk.new) - len(hunk.old)
    times = Counter(moves)
    for hunk, candidates, move in zip(hunks, spots, moves, strict=True):
        if hunk.has_context or not move or times[move] > 1 or not candidates[0].merged:
            continue
        if not _is_telling(hunk, candidates[0].row, lines):
            candidates.clear()


def _is_telling(hunk: Hunk, row: int, lines: Lines) -> bool:
    """Say whether the result of a hunk without context speaks for itself at a row."""
    first = first_filled(hunk.new)
    if first.lstrip().startswith("@"):
        return bool(_defined_in(hunk.new))
    # A definition or an import is the same wherever it stands.
    if _DEFINITION.match(first) or _IMPORT.match(first):
        return True
    if constant := _CONSTANT.match(first):
        names = [found[1] for found in map(_CONSTANT.match, lines) if found]
        return names.count(constant[1]) == 1
    if not hunk.old:
        return False
    is_long = len(re.findall(r"\w+", " ".join(hunk.new))) > _WORDS_BY_CHANCE
    return is_long or is_in_named_function(hunk, row, lines)


def is_in_named_function(hunk: Hunk, row: int, lines: Lines) -> bool:
    """Say whether a hunk's `@@` line names a function, and a row lies in that."""
    heading = _DEFINITION.match(hunk.heading)
    return bool(heading and heading[1] == "def") and is_under_heading(hunk, row, lines)


def is_under_heading(hunk: Hunk, row: int, lines: Lines) -> bool:
    """Say whether a row lies in the function or class that a hunk's `@@` line names."""
    heading = _DEFINITION.match(hunk.heading)
    return bool(heading and _names_one_of(heading, _definitions_above(lines, row)))


def _under_heading(hunk: Hunk, spots: list[Spot], lines: Lines, redefined: set[str]) -> list[Spot]:
    """Return the spots that agree with the function or class that the hunk's `@@` line names.

    `redefined` are the names whose `def` or `class` line an earlier hunk adds or removes.
    """
    heading = _DEFINITION.match(hunk.heading)
    if not heading:
        return spots
    agreeing = []
    for spot in spots:
        above = _definitions_above(lines, spot.row)
        is_renamed = spot.merged and not redefined.isdisjoint([heading[2], *above])
        if is_renamed or _names_one_of(heading, above):
            agreeing.append(spot)
    if len(agreeing) == len(spots):
        return spots
    if not _changes_its_body(hunk, heading[1]):
        # The heading only says what came before, which can settle no more than the stated row.
        if len(agreeing) == 1 and agreeing[0].row == hunk.row:
            return agreeing
        return spots
    if agreeing or _names_one_of(heading, _defined_in(lines)):
        return agreeing
    return spots  # What the heading names is gone, so it may have been renamed.


def _defined_in(lines: Iterable[str]) -> list[str]:
    """Return the names of the functions and classes that the lines define."""
    return [found[2] for found in map(_DEFINITION.match, lines) if found]


def _definitions_above(lines: Lines, row: int) -> list[str]:
    """Return the name of the last function or class above a row, and of those that enclose it.

    The inner functions of an enclosing function count too, since any of them may have come last.
    """
    names = []
    passed: list[str] = []
    depth = None
    for above in range(row - 1, -1, -1):
        found = _DEFINITION.match(lines[above])
        if not found:
            continue
        if depth is not None and len(indentation(lines[above])) >= depth:
            passed.append(found[2])
            continue
        names.append(found[2])
        if found[1] == "def":
            names += passed
        passed = []
        depth = len(indentation(lines[above]))
        if depth == 0:
            break
    return names


def _names_one_of(heading: re.Match[str], names: Sequence[str]) -> bool:
    if heading[3]:
        return heading[2] in names
    return any(name.startswith(heading[2]) for name in names)  # diff cuts a long heading short


def _changes_its_body(hunk: Hunk, keyword: str) -> bool:
    """Return whether a hunk's first change is still inside the `def` or `class` above the hunk."""
    for sign, text in hunk.lines:
        if text[:1].strip() and not text.startswith((")", "#")):
            return False
        if keyword == "def" and _DEFINITION.match(text):
            return False
        if sign != " " and text.strip():
            return True
    return False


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


def _settle_if_unmoved(hunks: Sequence[Hunk], spots: list[list[Spot]]) -> None:
    """Settle the hunks that still fit twice, where all of a file's several hunks lie as stated.

    They must all be at their old rows, or all be merged at their new ones.
    """
    if len(hunks) < 2 or all(len(candidates) == 1 for candidates in spots):
        return
    before, after = [], []
    shift = 0
    for hunk in hunks:
        before.append(_spot(hunk, hunk.row, merged=False))
        after.append(_spot(hunk, hunk.row + shift, merged=True))
        shift += len(hunk.new) - len(hunk.old)
    possible = []
    for stated in (before, after):
        if all(spot in candidates for spot, candidates in zip(stated, spots, strict=True)):
            possible.append(stated)
    if len(possible) == 1:
        spots[:] = [[spot] for spot in possible[0]]


def fit_outside_heading(hunk: Hunk, lines: Lines) -> int | None:
    """Return a row where a hunk's lines or its result lie, but not where its heading says."""
    (spots,) = place_hunks([replace(hunk, heading="")], lines)
    if spots and not _under_heading(hunk, spots, lines, set()):
        return spots[0].row
    return None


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

    tidied = Hunk(hunk.row, tuple((sign, plain(text)) for sign, text in hunk.lines), hunk.heading)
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
