"""An edit does not go in again after upstream has merged and then reworded it.

Where another edit of the patch is upstream, the patch was very likely merged as a whole. Each edit
that still fits is then looked for in its scope, in other words. Where no edit is upstream, a copy
may be one that the author has seen, so it is only worth a warning: if it is close, or if it stands
just where the edit would go.
"""

from collections.abc import Iterator

from patcher.checks.evidence import (
    SETTLE,
    Evidence,
    before_and_after,
    evidence_for,
    side_by_side,
    text_of,
)
from patcher.drift.copies import IS_A_COPY, Copy, share_in_order, words_of
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan
from patcher.registry.patch import EditShape

_IS_A_CLOSE_COPY = 0.9
_IS_A_LOOSE_COPY = 0.65
_FEWEST_FOR_A_LOOSE_COPY = 12
_SLACK = 3
"""So many rows more than twice its own may a reworded insertion take."""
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
        if before or words_of(edit.match.file, after).total() < _FEWEST_WORDS:
            continue
        if copy := _copy_with_every_word(edit, after) or _copy_in_its_place(edit, after):
            message = f"the scope of `{edit.match.edit}` has much the same code already"
            shown = side_by_side(after, edit.code_at(copy.rows))
            yield edit.problem(Kind.DOUBT, message, copy.rows.start, *shown, SETTLE)


def _copy_with_every_word(edit: Evidence, code: str) -> Copy | None:
    words = words_of(edit.match.file, code)
    if not all(word in edit.source.text for word in words):  # which spares parsing most files
        return None
    copy = edit.copy_of(code)
    if not copy or copy.share < 1:
        return None
    if share_in_order(code, edit.code_at(copy.rows)) < _IS_A_CLOSE_COPY:
        return None
    return copy


def _copy_in_its_place(edit: Evidence, code: str) -> Copy | None:
    """Return a looser copy that stands just where an insertion would go."""
    shape, site = edit.match.shape, edit.match.covered
    if not (isinstance(shape, EditShape) and site and edit.match.found == 1):
        return None
    reach = 2 * code.count("\n") + _SLACK
    rows = range(max(site) + 1, max(site) + 1 + reach)
    if shape.action == "before":
        rows = range(max(min(site) - reach, 0), min(site))
    words = words_of(edit.match.file, code)
    if words.total() < _FEWEST_FOR_A_LOOSE_COPY:
        return None
    neighbours = edit.code_at(rows)
    # This test of the bare text spares most files an index of their words.
    if sum(word in neighbours for word in words) < IS_A_COPY * len(words):
        return None
    # Code that is like its own anchor is one more entry of a list, as its neighbours are.
    shared = (words_of(edit.match.file, text_of(shape.anchor)) & words).total()
    if shared >= IS_A_COPY * words.total():
        return None
    copy = edit.concordance.nearest_copy(rows, code, edit.explained)
    if not copy or copy.share < _IS_A_LOOSE_COPY:
        return None
    return copy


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
