"""A `merged` version is believed. But it is doubted where the code shows no trace of the merge."""

from collections.abc import Iterator
from dataclasses import replace

from patcher.checks.evidence import Evidence, before_and_after
from patcher.drift.copies import Concordance, words_of
from patcher.engine.draft import Draft
from patcher.engine.files import match_diff
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan
from patcher.engine.versions import is_merged
from patcher.registry.patch import Patch

_ADVICE = "If this release lacks the fix, name a later one under `merged`, or remove that key."


def early_merged_versions(plan: Plan) -> Iterator[Problem]:
    for patch in plan.selection.selected:
        if not is_merged(patch, plan.inventory):
            continue
        outcome = plan.by_id[patch.id]
        matches = list(_matches(plan, patch))
        fits = all(match.fit is Fit.SITES for match in matches)
        if matches and fits and not any(_has_a_copy(plan, outcome, match) for match in matches):
            message = (
                f"it is said to be merged in {patch.merged}, "
                "yet all of it still fits and none of its new code is there"
            )
            place = plan.place(patch.id, matches[0].file, min(matches[0].rows, default=0))
            yield Problem(patch.id, Kind.WARNING, message, (place, _ADVICE))


def _matches(plan: Plan, patch: Patch) -> Iterator[Match]:
    """Yield the best match of each edit, and the match of each hunk."""
    for edit in patch.edits:
        tried = []
        for shape in edit.shapes:
            tried.append(match_shape(edit.name, shape, plan.matched_source(patch.id, shape.file)))
        best = min(tried, key=lambda match: match.fit.value)
        yield best
        if best.fit is not Fit.SITES:  # which spares parsing the other files
            return
    for diff in patch.diffs:
        draft = _as_matched(plan, patch, diff.file)
        matches, _ = match_diff(diff, draft, (), _as_matched(plan, patch, diff.origin or diff.file))
        yield from matches


def _as_matched(plan: Plan, patch: Patch, path: str) -> Draft:
    return replace(plan.drafts[path], lines=plan.matched_source(patch.id, path).lines or None)


def _has_a_copy(plan: Plan, outcome: Outcome, match: Match) -> bool:
    """Say whether the scope of an edit that only adds code has something like that code."""
    concordance = Concordance(plan.matched_source(outcome.id, match.file))
    edit = Evidence(plan, outcome, match, concordance, frozenset(match.covered))
    for before, after in before_and_after(match):
        only_adds = words_of(match.file, before) <= words_of(match.file, after)
        if only_adds and edit.copy_of(after):
            return True
    return False
