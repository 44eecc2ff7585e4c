"""A `merged` version is believed. But it is doubted where an edit fits as it did before."""

from collections.abc import Iterator
from dataclasses import replace

from patcher.checks.evidence import Evidence, before_and_after, labelled
from patcher.drift.copies import Concordance, words_of
from patcher.engine.draft import Draft
from patcher.engine.files import match_diff
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Kind, Match, Problem
from patcher.engine.plan import Plan
from patcher.engine.versions import is_merged
from patcher.registry.patch import Patch

_ADVICE = "If this release lacks the fix, name a later one under `merged`, or remove that key."


def early_merged_versions(plan: Plan) -> Iterator[Problem]:
    for patch in plan.selection.selected:
        if not is_merged(patch, plan.inventory):
            continue
        outcome = plan.by_id[patch.id]
        for match in _matches(plan, patch):
            if match.fit is Fit.SITES:
                concordance = Concordance(plan.matched_source(patch.id, match.file))
                edit = Evidence(plan, outcome, match, concordance, frozenset(match.covered))
                if not _may_be_merged(edit):
                    yield _doubt(edit, patch)


def _doubt(edit: Evidence, patch: Patch) -> Problem:
    match = edit.match
    message = f"it is said to be merged in {patch.merged}, yet `{match.edit}` still fits"
    first = min(match.covered or match.rows, default=0)
    rows = range(first, max(match.covered, default=first) + 1)
    return edit.doubt(Kind.MERGED, message, rows, *labelled("found", edit.code_at(rows)), _ADVICE)


def _matches(plan: Plan, patch: Patch) -> Iterator[Match]:
    """Yield the best match of each edit, and the match of each hunk."""
    for edit in patch.edits:
        tried = []
        for shape in edit.shapes:
            tried.append(match_shape(edit.name, shape, plan.matched_source(patch.id, shape.file)))
        yield min(tried, key=lambda match: match.fit.value)
    for diff in patch.diffs:
        draft = _as_matched(plan, patch, diff.file)
        matches, _ = match_diff(diff, draft, (), _as_matched(plan, patch, diff.origin or diff.file))
        yield from matches


def _as_matched(plan: Plan, patch: Patch, path: str) -> Draft:
    return replace(plan.drafts[path], lines=plan.matched_source(patch.id, path).lines or None)


def _may_be_merged(edit: Evidence) -> bool:
    """Say whether an edit only adds code, and its scope has something like that code."""
    path = edit.match.file
    for before, after in before_and_after(edit.match):
        if words_of(path, before) <= words_of(path, after) and edit.copy_of(after):
            return True
    return False
