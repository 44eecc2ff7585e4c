"""Judge a patch by its matches: whether it fits, whether it is needed, and if neither, why."""

from collections.abc import Iterator, Sequence

from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Fit, Match, Outcome, Problem, SiteCount, State
from patcher.engine.phrases import some_of
from patcher.engine.problems import Drifts, LineOf
from patcher.registry.patch import Edit, Need, Patch


def judge(
    outcome: Outcome, matches: Sequence[Match], inventory: Inventory, line_of: LineOf
) -> None:
    """Record in a selected patch's outcome what the matches of its parts add up to."""
    patch = outcome.patch
    assert patch
    counted = list(_matches_that_count(patch, matches, inventory))
    if not counted:
        outcome.skip_reason = State.UNAFFECTED
        outcome.notes.append("none of the code that it changes is here")
        return
    outcome.sites += _site_counts(counted, line_of)

    helpers = [match for match in matches if match.is_of_helper]
    upstream = [match for match in counted if match.is_upstream]
    passing = {Fit.SITES, Fit.FIXED, Fit.RESULT}
    if upstream:  # what is merely absent counts only beside something that is recognised
        passing.add(Fit.GONE)
    failed = [match for match in (*counted, *helpers) if match.fit not in passing]
    if failed and _is_unaffected(patch, counted, inventory):
        outcome.skip_reason = State.UNAFFECTED
        return
    has_sites = _any_has(counted, Fit.SITES)
    lacks_helper = _any_has(counted, Fit.RESULT) and _any_has(helpers, Fit.SITES)
    if not (failed or has_sites or lacks_helper):
        outcome.skip_reason = State.UPSTREAM
        return

    for problem in _problems(Drifts(patch, inventory, line_of), matches, failed):
        outcome.add(problem)
    if upstream and has_sites:
        outcome.notes.append(
            f"already upstream, so left out: {some_of(list(map(_name, upstream)))}"
        )
    outcome.warnings += _twins(counted, line_of)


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
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    reported = inventory.target.version(inventory.package_of(anchored[0].file)) or ""
    try:
        version = Version(reported.partition("+")[0])
    except InvalidVersion:
        return False
    return not version.is_prerelease and version in SpecifierSet(patch.unaffected)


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


def _twins(matches: Sequence[Match], line_of: LineOf) -> Iterator[str]:
    """Warn of each twin now, since only while the anchor fits can it be told from a fix."""
    for match in matches:
        if match.twin is not None:
            place = f"{match.file}:{line_of(match.file, match.twin)}"
            yield (
                f"{place} reads as the result of `{match.edit}` already, so a release that "
                "loses the anchor would pass for fixed. Quote more, or narrow `scope` or `under`."
            )


def _site_counts(matches: Sequence[Match], line_of: LineOf) -> Iterator[SiteCount]:
    for match in matches:
        lines: list[int | None] = [line_of(match.file, row) for row in match.rows]
        for line in lines or [None]:
            yield SiteCount(match.edit, match.file, line, match.expected or 0, match.found)
