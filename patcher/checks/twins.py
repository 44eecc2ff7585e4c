"""A hunk that has moved may have slid to a twin of its own code, once that no longer fits.

A hunk has three parts: the context above, the old lines, and the context below. Another place that
has two of them may be where it was made for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from patcher.checks.evidence import Evidence, evidence_for, labelled
from patcher.engine.hunks import is_under_heading
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.registry.patch import Hunk
from patcher.syntax.text import without_ends

_FEWEST_LINES = 3
"""Fewer lines of code than this may be equal by chance."""
_SLACK = 3
"""So many rows more than the hunk changes may lie between its two contexts."""


def hunks_with_twins(plan: Plan) -> Iterator[Problem]:
    for edit in evidence_for(plan, hunks_that_moved_alone):
        match, lines = edit.match, without_ends(edit.source.lines)
        assert match.hunk
        has_its_heading = is_under_heading(match.hunk, match.rows[0], lines)
        for rows in _near_fits(match.hunk, lines):
            if has_its_heading and not is_under_heading(match.hunk, rows.start, lines):
                continue
            if edit.explained.isdisjoint(rows):
                yield _doubt(edit, rows)
                break


def hunks_that_moved_alone(outcome: Outcome) -> list[Match]:
    """Return those that lie elsewhere than stated, and have not moved as far as another hunk."""
    if outcome.skip_reason is State.UNAFFECTED:
        return []
    moves: dict[Match, tuple[str, int]] = {}
    growth: dict[str, int] = defaultdict(int)
    for match in outcome.matches:
        if match.hunk and match.fit in (Fit.SITES, Fit.RESULT):
            moves[match] = match.file, match.rows[0] - match.hunk.row - growth[match.file]
            if match.fit is Fit.RESULT:
                growth[match.file] += len(match.hunk.new) - len(match.hunk.old)
    times = Counter(moves.values())
    return [match for match, move in moves.items() if move[1] and times[move] == 1]


def _near_fits(hunk: Hunk, lines: Sequence[str]) -> Iterator[range]:
    """Yield the rows of each place that has two of a hunk's three parts, in their order."""
    changed = [index for index, (sign, _) in enumerate(hunk.lines) if sign != " "]
    if not changed:
        return
    stop = len(hunk.old) - (len(hunk.lines) - changed[-1] - 1)
    above, old, below = hunk.old[: changed[0]], hunk.old[changed[0] : stop], hunk.old[stop:]
    reach = changed[-1] - changed[0] + _SLACK
    for first, second, most_between in ((above, below, reach), (above, old, 0), (old, below, 0)):
        if min(_filled(first), _filled(second)) == 0 or _filled(first + second) < _FEWEST_LINES:
            continue
        second_rows = _rows_of(second, lines)
        for start in _rows_of(first, lines):
            for row in second_rows:
                if 0 <= row - start - len(first) <= most_between:
                    yield range(start, row + len(second))


def _filled(lines: Sequence[str]) -> int:
    return sum(any(map(str.isalnum, line)) for line in lines)


def _rows_of(wanted: list[str], lines: Sequence[str]) -> list[int]:
    starts = (row for row, line in enumerate(lines) if line == wanted[0])
    return [row for row in starts if list(lines[row : row + len(wanted)]) == wanted]


def _doubt(edit: Evidence, rows: range) -> Problem:
    match = edit.match
    fits = "reads as upstream" if match.fit is Fit.RESULT else "fits"
    here = edit.plan.place(edit.outcome.id, match.file, match.rows[0])
    message = f"`{match.edit}` has moved and {fits} at {here}, but may be meant for this code"
    return edit.doubt(Kind.DOUBT, message, rows, *labelled("found", edit.code_at(rows)))
