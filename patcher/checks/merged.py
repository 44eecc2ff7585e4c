"""An edit does not go in again after upstream has merged and then reworded it.

Where another edit of the patch is upstream, the patch was very likely merged as a whole. Each edit
that still fits is then looked for in its scope, in other words. Where no edit is upstream, a copy
may be one that the author has seen, so only a close one is worth a warning.
"""

from collections.abc import Iterator

from patcher.checks.evidence import SETTLE, Evidence, before_and_after, evidence_for, side_by_side
from patcher.drift.copies import IS_A_COPY, share_in_order, words_of
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan

_IS_A_CLOSE_COPY = 0.9
_FEWEST_WORDS = 8
"""Shorter code is often repeated in one function."""


def reworded_copies(plan: Plan) -> Iterator[Problem]:
    in_part = {outcome for outcome in plan.outcomes if outcome.is_upstream_in_part}

    def to_be_made(outcome: Outcome) -> list[Match]:
        if not (outcome.has_work or outcome in in_part):
            return []
        return [match for match in outcome.matches if match.fit is Fit.SITES and match.found]

    for edit in evidence_for(plan, to_be_made):
        if edit.outcome in in_part:
            yield from _copies_of(edit)
        else:
            yield from _close_copies_of(edit)


def _close_copies_of(edit: Evidence) -> Iterator[Problem]:
    for before, after in before_and_after(edit.match):
        words = words_of(edit.match.file, after)
        if before or words.total() < _FEWEST_WORDS:
            continue
        if not all(word in edit.source.text for word in words):  # which spares parsing most files
            continue
        copy = edit.copy_of(after)
        if not copy or copy.share < 1:
            continue
        found = edit.code_at(copy.rows)
        if share_in_order(after, found) >= _IS_A_CLOSE_COPY:
            message = f"the scope of `{edit.match.edit}` has much the same code already"
            shown = side_by_side(after, found)
            yield edit.problem(Kind.DOUBT, message, copy.rows.start, *shown, SETTLE)


def _copies_of(edit: Evidence) -> Iterator[Problem]:
    match = edit.match
    for before, after in before_and_after(match):
        old = words_of(match.file, before)
        gained = words_of(match.file, after) - old
        if not gained:
            continue
        # A copy stands apart from the site or, if the new code wraps the old, around it.
        but_for_site = edit.explained.difference(match.covered)
        around = edit.concordance.nearest_copy(edit.scope, after, but_for_site)
        for copy in filter(None, (edit.copy_of(after), around)):
            if ((copy.words - old) & gained).total() >= IS_A_COPY * gained.total():
                message = f"it is upstream in part, and `{match.edit}` seems to be there reworded"
                shown = side_by_side(after, edit.code_at(copy.rows))
                yield edit.problem(Kind.MERGED, message, copy.rows.start, *shown, SETTLE)
                return
