"""Judge a patch by what its parts found: does it fit, is it needed, and if not, why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from patcher.engine.inventory import Inventory
from patcher.engine.misses import LineOf, Misses
from patcher.engine.outcome import Problem, SiteCount, State
from patcher.engine.phrases import some_of
from patcher.engine.sites.finding import HELPER, Finding, Fit
from patcher.registry.patch import Edit, Need, Patch, Shape

_ByShape = Mapping[Shape | None, Finding]


@dataclass(frozen=True)
class Verdict:
    excuse: State | None = None
    """`upstream` or `unaffected`, where the patch is not needed."""
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    sites: tuple[SiteCount, ...] = ()
    cautions: tuple[str, ...] = ()
    """Notes that are of use only if the patch passes."""


def judge(
    patch: Patch, findings: Sequence[Finding], inventory: Inventory, line_of: LineOf
) -> Verdict:
    by_shape = {finding.shape: finding for finding in findings}
    by_edit = {edit: _ranked(edit, by_shape) for edit in patch.edits}
    parts = [
        best
        for edit, (best, *_) in by_edit.items()
        if best.has_anchor or best.is_upstream or not _is_excused(edit, inventory)
    ]
    parts += [finding for finding in findings if not finding.shape and finding.edit != HELPER]
    helpers = [finding for finding in findings if not finding.shape and finding.edit == HELPER]
    if not parts:
        return Verdict(State.UNAFFECTED, notes=("none of the code that it changes is here",))

    sites = tuple(_site_counts(parts, line_of))
    upstream = [finding for finding in parts if finding.is_upstream]
    # What is merely absent counts only beside something that is positively recognised.
    passing = {Fit.SITES, Fit.FIXED, Fit.RESULT} | ({Fit.GONE} if upstream else set())
    failed = [finding for finding in (*parts, *helpers) if finding.fit not in passing]
    if failed and _is_unaffected(patch, parts, inventory):
        return Verdict(State.UNAFFECTED, sites=sites)
    has_sites = _any(parts, Fit.SITES)
    lacks_helper = _any(parts, Fit.RESULT) and _any(helpers, Fit.SITES)
    if not (failed or has_sites or lacks_helper):
        return Verdict(State.UPSTREAM, sites=sites)

    misses = Misses(patch, inventory, line_of)
    problems = [
        *(misses.unmet(need, best) for need, best in _unmet(patch, by_shape, failed, inventory)),
        *map(misses.missed, failed),
        *filter(None, (misses.ambiguous(found) for found in by_edit.values())),
        *filter(None, map(misses.tripped, patch.tripwires)),
    ]
    names = [f.edit if f.shape else f"{f.edit} of {f.file}" for f in upstream]
    notes = (f"already upstream, so left out: {some_of(names)}",) if names and has_sites else ()
    return Verdict(None, tuple(problems), notes, sites, tuple(_twins(parts, line_of)))


def _twins(parts: Sequence[Finding], line_of: LineOf) -> Iterator[str]:
    """Only while the anchor fits can a twin be told from upstream's fix, so say it now."""
    for finding in parts:
        if finding.twin is not None:
            place = f"{finding.file}:{line_of(finding.file, finding.twin)}"
            yield (
                f"{place} reads as the result of `{finding.edit}` already, so a release that "
                "loses the anchor would pass for fixed. Quote more, or narrow `scope` or `under`."
            )


def _ranked(part: Edit | Need, by_shape: _ByShape) -> list[Finding]:
    """What each shape found: the unreadable first, then those with sites, then near misses."""
    return sorted(
        (by_shape[shape] for shape in part.shapes),
        key=lambda f: (f.fit is not Fit.UNREADABLE, not f.has_anchor, f.fit.value),
    )


def _any(findings: Sequence[Finding], fit: Fit) -> bool:
    return any(finding.fit is fit for finding in findings)


def _is_excused(part: Edit | Need, inventory: Inventory) -> bool:
    package = inventory.package_of(part.shapes[0].file)
    if part.only_with is None or not inventory.files(package):
        return False
    return not any(inventory.occurrences(package, part.only_with))


def _is_unaffected(patch: Patch, parts: Sequence[Finding], inventory: Inventory) -> bool:
    added = {whole.file for whole in patch.files if whole.base is None}
    added |= {diff.file for diff in patch.diffs if diff.kind == "add"}
    anchored = [finding for finding in parts if finding.file not in added]
    has_no_site = not any(f.found or f.fit is Fit.UNREADABLE for f in anchored)
    if not (patch.unaffected and anchored and has_no_site):
        return False
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    reported = inventory.target.version(inventory.package_of(anchored[0].file)) or ""
    try:
        version = Version(reported.partition("+")[0])
    except InvalidVersion:
        return False
    return not version.is_prerelease and version in SpecifierSet(patch.unaffected)


def _unmet(
    patch: Patch, by_shape: _ByShape, failed: Sequence[Finding], inventory: Inventory
) -> Iterator[tuple[Need, Finding]]:
    """But for those in a scope whose absence an edit reports already."""
    lost = {(f.file, f.scope) for f in failed if f.fit in (Fit.NO_SCOPE, Fit.NO_FILE)}
    for need in patch.needs:
        found = _ranked(need, by_shape)
        is_met = _any(found, Fit.SITES) or _is_excused(need, inventory)
        if not is_met and (found[0].file, found[0].scope) not in lost:
            yield need, found[0]


def _site_counts(parts: Sequence[Finding], line_of: LineOf) -> Iterator[SiteCount]:
    for finding in parts:
        lines: list[int | None] = [line_of(finding.file, row) for row in finding.rows]
        for line in lines or [None]:
            yield SiteCount(finding.edit, finding.file, line, finding.expected or 0, finding.found)
