"""An edit does not go in again after upstream has merged and then reworded it.

Where another edit of the patch is upstream, the patch was very likely merged as a whole. Each edit
that still fits is then looked for in its scope, in other words.
"""

from collections.abc import Iterator

from patcher.checks.evidence import (
    before_and_after,
    code_at,
    scope_rows,
    settle_with_merged,
    side_by_side,
)
from patcher.drift.copies import nearest_copy, words_of
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan
from patcher.syntax.source import Source

_IS_A_COPY = 0.6
"""The share of the new code's words that a copy has."""


def reworded_copies(plan: Plan) -> Iterator[Problem]:
    for outcome in plan.outcomes:
        if outcome.is_upstream_in_part and not outcome.problems:
            for match in outcome.matches:
                if match.fit is Fit.SITES and (match.shape or match.hunk):
                    yield from _copies_of(match, outcome, plan)


def _copies_of(match: Match, outcome: Outcome, plan: Plan) -> Iterator[Problem]:
    source = plan.matched_source(outcome.id, match.file)
    for before, after in before_and_after(match):
        gained = words_of(source.path, after) - words_of(source.path, before)
        if not gained or not match.found:
            continue
        copy = nearest_copy(source, scope_rows(source, match), after, _explained(outcome, source))
        if (
            copy.share >= _IS_A_COPY
            and (copy.words & gained).total() >= _IS_A_COPY * gained.total()
        ):
            place = plan.place(outcome.id, match.file, copy.rows.start)
            message = f"it is upstream in part, and `{match.edit}` seems to be there in other words"
            lines = (place, *side_by_side(after, code_at(source, copy.rows)), settle_with_merged())
            yield Problem(outcome.id, Kind.MERGED, message, lines, match.part)


def _explained(outcome: Outcome, source: Source) -> set[int]:
    """Return the rows that the patch's own anchors and results stand on."""
    rows: set[int] = set()
    for match in outcome.matches:
        if match.file == source.path:
            rows.update(match.covered)
    return rows
