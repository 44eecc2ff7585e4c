"""An edit does not go in again after upstream has merged and then reworded it.

Where another edit of the patch is upstream, the patch was very likely merged as a whole. Each edit
that still fits is then looked for in its scope, in other words.
"""

from collections.abc import Iterator

from patcher.checks.evidence import (
    SETTLE,
    before_and_after,
    code_at,
    explained_rows,
    scope_rows,
    side_by_side,
)
from patcher.drift.copies import nearest_copy, words_of
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan

_IS_A_COPY = 0.6
"""The share of the new code's words that a copy has."""


def reworded_copies(plan: Plan) -> Iterator[Problem]:
    for outcome in plan.outcomes:
        if outcome.is_upstream_in_part and not outcome.problems:
            for match in outcome.matches:
                if match.fit is Fit.SITES and match.found and (match.shape or match.hunk):
                    yield from _copies_of(match, outcome, plan)


def _copies_of(match: Match, outcome: Outcome, plan: Plan) -> Iterator[Problem]:
    source = plan.matched_source(outcome.id, match.file)
    rows = scope_rows(source, match)
    explained = explained_rows(outcome, match.file)
    for before, after in before_and_after(match):
        old = words_of(source.path, before)
        gained = words_of(source.path, after) - old
        if not gained:
            continue
        # A copy stands apart from the site or, if the new code wraps the old, around it.
        apart = nearest_copy(source, rows, after, explained)
        around = nearest_copy(source, rows, after, explained.difference(match.covered))
        for copy in (apart, around):
            has_new_words = ((copy.words - old) & gained).total() >= _IS_A_COPY * gained.total()
            if copy.share >= _IS_A_COPY and has_new_words:
                place = plan.place(outcome.id, match.file, copy.rows.start)
                shown = side_by_side(after, code_at(source, copy.rows))
                message = f"it is upstream in part, and `{match.edit}` seems to be there reworded"
                yield Problem(outcome.id, Kind.MERGED, message, (place, *shown, SETTLE), match.part)
                return
