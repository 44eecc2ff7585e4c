"""Judge a patch by its matches: whether it fits, whether it is needed, and if neither, why."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Fit, Match, Outcome, Problem, SiteCount, State
from patcher.engine.phrases import some_of
from patcher.engine.problems import Drifts, LineOf, left_out_for, twin_question
from patcher.engine.versions import disagreeing_versions, is_unaffected_release
from patcher.registry.patch import Edit, EditShape, Need, Patch


def judge(
    outcome: Outcome, matches: Sequence[Match], inventory: Inventory, line_of: LineOf
) -> None:
    """Record in a selected patch's outcome what the matches of its parts add up to."""
    patch = outcome.patch
    assert patch
    drifts = Drifts(patch, inventory, line_of)
    counted = list(_matches_that_count(patch, matches, inventory))
    outcome.sites += _site_counts(counted, line_of)
    upstream = [match for match in counted if match.is_upstream]
    passing = {Fit.SITES, Fit.FIXED, Fit.RESULT}
    if upstream:  # What is merely absent is then no miss, but a check doubts it.
        passing.add(Fit.GONE)

    left_out = [match for match in counted if match.fit not in passing and match.is_optional]
    if left_out and not _is_unaffected(patch, counted, inventory):
        for match in left_out:
            outcome.add(left_out_for(drifts.missed(match), match.edit))
    counted = outcome.matches = [match for match in counted if match not in left_out]
    if not counted:
        outcome.skip_reason = State.UNAFFECTED
        if not left_out:
            outcome.notes.append("none of the code that it changes is here")
        return

    outcome.passed_over = list(_passed_over(counted, matches))
    helpers = [match for match in matches if match.is_of_helper]
    failed = [match for match in (*counted, *helpers) if match.fit not in passing]
    if failed and _is_unaffected(patch, counted, inventory):
        outcome.skip_reason = State.UNAFFECTED
        return
    has_sites = _any_has(counted, Fit.SITES)
    lacks_helper = _any_has(counted, Fit.RESULT) and _any_has(helpers, Fit.SITES)
    if not (failed or has_sites or lacks_helper):
        outcome.skip_reason = State.UPSTREAM
        return

    for problem in (*_problems(drifts, matches, failed), *_doubts(drifts, counted)):
        outcome.add(problem)
    outcome.notes += _notes_on_only_with(counted, inventory)
    if failed and (patch.unaffected or patch.merged):
        outcome.notes += disagreeing_versions(inventory, inventory.package_of(failed[0].file))
    if upstream and has_sites:
        outcome.notes.append(
            f"already upstream, so left out: {some_of(list(map(_name, upstream)))}"
        )


def _matches_that_count(
    patch: Patch, matches: Sequence[Match], inventory: Inventory
) -> Iterator[Match]:
    """Yield the best match of each edit that is needed here, and those of files and hunks."""
    for edit in patch.edits:
        best = _best_first(edit, matches)[0]
        if best.has_anchor or best.is_upstream or not _lacks_its_text(edit, inventory):
            yield best
    for match in matches:
        if not (match.shape or match.is_of_helper):
            yield match


def _best_first(part: Edit | Need, matches: Sequence[Match]) -> list[Match]:
    """Return the match of each shape: the unreadable first, then those with sites, then others."""

    def rank(match: Match) -> tuple[bool, bool, int, int]:
        is_readable = match.fit is not Fit.UNREADABLE
        return is_readable, not match.has_anchor, match.fit.value, part.shapes.index(match.shape)

    return sorted((match for match in matches if match.part is part), key=rank)


def _passed_over(counted: Sequence[Match], matches: Sequence[Match]) -> Iterator[Match]:
    """Yield a miss for each other place of an edit that may hold its fault too.

    Those are the other files of the variant that counts and, if the edit seems to be upstream,
    the scopes of its other variants. A variant that has only `fixed` speaks for them all.
    """
    for best in counted:
        if not (best.shape and isinstance(best.part, Edit) and len(best.part.shapes) > 1):
            continue
        was_made = best.is_upstream and isinstance(best.shape, EditShape)
        places = {(best.file, best.scope)}
        for other in _best_first(best.part, matches):
            is_of_variant = other.shape and other.shape.variant == best.shape.variant
            is_suspect = is_of_variant or (was_made and other.scope)
            is_new = (other.file, other.scope) not in places
            if is_new and is_suspect and other.fit in (Fit.MISS, Fit.GONE):
                yield other
            places.add((other.file, other.scope))


def _any_has(matches: Sequence[Match], fit: Fit) -> bool:
    return any(match.fit is fit for match in matches)


def _name(match: Match) -> str:
    if match.shape:
        return match.edit
    return f"{match.edit} of {match.file}"


def _lacks_its_text(part: Edit | Need, inventory: Inventory) -> bool:
    """Say whether the part's `only_with` text is nowhere in its package, which excuses it."""
    package = inventory.package_of(part.shapes[0].file)
    if part.only_with is None or not inventory.files(package):
        return False
    if part.only_with.encode() in (inventory.baseline(part.shapes[0].file) or b""):
        return False
    return not any(inventory.occurrences(package, part.only_with))


def _is_unaffected(patch: Patch, matches: Sequence[Match], inventory: Inventory) -> bool:
    """Say whether the patch has no site at all, on a final release that it calls unaffected."""
    added = {whole.file for whole in patch.files if whole.base is None}
    added |= {diff.file for diff in patch.diffs if diff.kind == "add"}
    anchored = [match for match in matches if match.file not in added]
    if not (patch.unaffected and anchored):
        return False
    if any(match.found or match.fit in (Fit.SITES, Fit.UNREADABLE) for match in anchored):
        return False
    return is_unaffected_release(patch, inventory, inventory.package_of(anchored[0].file))


def _problems(drifts: Drifts, matches: Sequence[Match], failed: list[Match]) -> Iterator[Problem]:
    patch = drifts.patch
    # A need is not reported where an edit reports already that their scope is missing.
    missing = {(match.file, match.scope) for match in failed if match.lacks_scope}
    for need in patch.needs:
        tried = _best_first(need, matches)
        is_met = _any_has(tried, Fit.SITES) or _lacks_its_text(need, drifts.inventory)
        if not is_met and (tried[0].file, tried[0].scope) not in missing:
            yield drifts.unmet(need, tried[0])
    yield from map(drifts.missed, failed)
    for edit in patch.edits:
        rivals = [match for match in _best_first(edit, matches) if match.has_anchor]
        if len(rivals) > 1:
            yield drifts.ambiguous(edit, rivals)
    yield from filter(None, map(drifts.tripped, patch.tripwires))


def _doubts(drifts: Drifts, matches: Sequence[Match]) -> Iterator[Problem]:
    """Doubt what could hide a drift, now or later. It can be seen only while the anchor fits."""
    for match in matches:
        if match.twin is not None:
            place = f"{match.file}:{drifts.line_of(match.file, match.twin)}"
            doubt = drifts.doubt(
                match,
                f"{place} reads as the result of `{match.edit}` already, so a release that "
                "loses the anchor would pass for fixed. Quote more, or narrow `scope` or `under`.",
            )
            yield replace(doubt, question=twin_question(match))
        if match.splits_name:
            message = f"the text of `{match.edit}` matches only a part of `{match.splits_name}`"
            yield drifts.doubt(match, message)


def _notes_on_only_with(matches: Sequence[Match], inventory: Inventory) -> Iterator[str]:
    """Point out an `only_with` that may be misspelled. That shows only while the anchor fits."""
    for match in matches:
        if isinstance(match.part, Edit) and match.found and _lacks_its_text(match.part, inventory):
            yield f"`{match.edit}` fits, although its `only_with` text is nowhere"


def _site_counts(matches: Sequence[Match], line_of: LineOf) -> Iterator[SiteCount]:
    for match in matches:
        lines: list[int | None] = [line_of(match.file, row) for row in match.rows]
        expected = match.expected or 0
        if isinstance(match.shape, EditShape) and match.expected is None:  # count = "all"
            expected = max(match.found, 1)
        for line in lines or [None]:
            yield SiteCount(match.edit, match.file, line, expected, match.found)
