"""An edit does not go in again after upstream has merged and then reworded it.

Where another edit of the patch is upstream, the patch was very likely merged as a whole. Each edit
that still fits is then looked for in its scope, in other words. Where no edit is upstream, a copy
may be one that the author has seen, so only a close one is worth a warning.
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
from patcher.drift.copies import nearest_copy, share_in_order, words_of
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan

_IS_A_COPY = 0.6
"""The share of the new code's words that a copy has."""
_IS_A_CLOSE_COPY = 0.9
_FEWEST_WORDS = 8
"""Shorter code is often repeated in one function."""


def reworded_copies(plan: Plan) -> Iterator[Problem]:
    for outcome in plan.outcomes:
        for match in outcome.matches:
            is_edit = match.fit is Fit.SITES and match.found and (match.shape or match.hunk)
            if not is_edit or outcome.problems:
                continue
            if outcome.is_upstream_in_part:
                yield from _copies_of(match, outcome, plan)
            elif outcome.has_work:
                yield from _close_copies_of(match, outcome, plan)


def _close_copies_of(match: Match, outcome: Outcome, plan: Plan) -> Iterator[Problem]:
    for before, after in before_and_after(match):
        words = words_of(match.file, after)
        if before or words.total() < _FEWEST_WORDS:
            continue
        source = plan.matched_source(outcome.id, match.file)
        if not all(word in source.text for word in words):  # which spares parsing most files
            continue
        rows = scope_rows(source, match)
        copy = nearest_copy(source, rows, after, explained_rows(outcome, match.file))
        found = code_at(source, copy.rows)
        if copy.share == 1 and share_in_order(after, found) >= _IS_A_CLOSE_COPY:
            place = plan.place(outcome.id, match.file, copy.rows.start)
            message = f"the scope of `{match.edit}` has much the same code already"
            lines = (place, *side_by_side(after, found), SETTLE)
            yield Problem(outcome.id, Kind.DOUBT, message, lines, match.part)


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
