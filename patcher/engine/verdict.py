"""Judge a patch by what its parts found: does it fit, is it needed, and if not, why."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from patcher.engine.finding import Finding, Fit
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Problem, SiteCount, State, some_of
from patcher.registry.patch import Edit, Need, Patch

HELPER = "helper"
"""The edit's name on a helper's block."""

LineOf = Callable[[str, int], int]
"""From a file and a row that was found, to the line on disk."""


@dataclass
class Findings:
    """Everything that one patch found."""

    by_shape: dict[object, Finding] = field(default_factory=dict)
    of_files: list[Finding] = field(default_factory=list)
    """Of whole files, hunks and helpers."""


@dataclass(frozen=True)
class Verdict:
    excuse: State | None = None
    """`upstream` or `unaffected`, where the patch is not needed."""
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    sites: tuple[SiteCount, ...] = ()


def watched_texts(patch: Patch, main: str) -> Iterator[tuple[str, str]]:
    """The texts that the patch wants counted, each with its package."""
    for tripwire in patch.tripwires:
        yield tripwire.package or main, tripwire.text
    parts: tuple[Edit | Need, ...] = (*patch.edits, *patch.needs)
    for part in parts:
        if part.only_with:
            yield _package(part, main), part.only_with


def judge(patch: Patch, findings: Findings, inventory: Inventory, line_of: LineOf) -> Verdict:
    chosen, excused, problems = list[Finding](), list[str](), list[Problem]()
    for edit in patch.edits:
        found = [findings.by_shape[shape] for shape in edit.shapes]
        best = min(found, key=_promise)
        rivals = [finding for finding in found if finding.found and not finding.is_upstream]
        if len(rivals) > 1:
            lines = tuple(line for rival in rivals for line in _places(rival, line_of))
            message = f"{len(rivals)} variants of `{edit.name}` match, and only one may"
            problems.append(Problem(State.DRIFTED, message, lines))
        if not best.found and not best.is_upstream and _is_excused(edit, inventory):
            excused.append(edit.name)
        else:
            chosen.append(best)
    helpers = [finding for finding in findings.of_files if finding.edit == HELPER]
    chosen += [finding for finding in findings.of_files if finding.edit != HELPER]
    sites = tuple(_site_counts(chosen, line_of))

    upstream = [finding for finding in chosen if finding.is_upstream]
    failed = [
        finding
        for finding in (*chosen, *helpers)
        if finding.fit is not Fit.SITES
        and not finding.is_upstream
        and not (finding.fit is Fit.GONE and upstream)
    ]
    if not chosen:
        return Verdict(
            State.UNAFFECTED, notes=("this release has none of the code that it changes",)
        )
    if failed and _is_unaffected(patch, chosen, inventory):
        return Verdict(State.UNAFFECTED, sites=sites)
    has_sites = any(finding.fit is Fit.SITES for finding in chosen)
    lacks_helper = any(f.fit is Fit.SITES for f in helpers) and any(
        f.fit is Fit.RESULT for f in chosen
    )
    if not (failed or problems or has_sites or lacks_helper):
        return Verdict(State.UPSTREAM, sites=sites)

    edits = {edit.name: edit for edit in patch.edits}
    misses = [_miss(finding, edits.get(finding.edit), inventory, line_of) for finding in failed]
    lost = {
        (f.file, f.shape.scope if f.shape else "")
        for f in failed
        if f.fit in (Fit.NO_SCOPE, Fit.NO_FILE)
    }
    unmet = [_unmet(need, findings, lost, inventory, line_of) for need in patch.needs]
    problems = [*filter(None, unmet), *misses, *problems, *_tripped(patch, inventory)]
    unique = tuple({(problem.message, problem.lines): problem for problem in problems}.values())
    return Verdict(None, unique, _partly_upstream(upstream) if has_sites else (), sites)


def _promise(finding: Finding) -> tuple[bool, bool, int]:
    """Orders an edit's shapes: one that cannot be read, one with sites, then the nearest miss."""
    return (
        finding.fit is not Fit.UNREADABLE,
        finding.is_upstream or not finding.found,
        finding.fit.value,
    )


def _package(part: Edit | Need, main: str) -> str:
    package, in_folder, _ = part.shapes[0].file.partition("/")
    return package if in_folder else main


def _is_excused(part: Edit | Need, inventory: Inventory) -> bool:
    package = _package(part, inventory.target.package)
    if part.only_with is None or not inventory.target.files(package):
        return False
    return not inventory.counts(package, part.only_with)


def _is_unaffected(patch: Patch, chosen: Sequence[Finding], inventory: Inventory) -> bool:
    added = {whole.file for whole in patch.files if whole.base is None}
    added |= {diff.file for diff in patch.diffs if diff.kind == "add"}
    anchored = [finding for finding in chosen if finding.file not in added]
    if not patch.unaffected or any(f.found or f.fit is Fit.UNREADABLE for f in anchored):
        return False
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        package = inventory.package_of(chosen[0].file)
        version = Version((inventory.target.version(package) or "").partition("+")[0])
    except InvalidVersion:
        return False
    return not version.is_prerelease and version in SpecifierSet(patch.unaffected)


def _partly_upstream(upstream: Sequence[Finding]) -> tuple[str, ...]:
    names = [f.edit if f.shape else f"{f.edit} of {f.file}" for f in upstream]
    return (f"already upstream, so left out: {some_of(names)}",) if names else ()


def _site_counts(chosen: Sequence[Finding], line_of: LineOf) -> Iterator[SiteCount]:
    for finding in chosen:
        lines: list[int | None] = [line_of(finding.file, row) for row in finding.rows]
        for line in lines or [None]:
            yield SiteCount(finding.edit, finding.file, line, finding.expected or 0, finding.found)


def _places(finding: Finding, line_of: LineOf) -> tuple[str, ...]:
    return tuple(f"{finding.file}:{line_of(finding.file, row)}" for row in finding.rows)


def _miss(finding: Finding, edit: Edit | None, inventory: Inventory, line_of: LineOf) -> Problem:
    scope = finding.shape.scope if finding.shape else ""
    package = inventory.package_of(finding.file)
    wanted = (
        "a site"
        if finding.expected is None
        else f"{finding.expected} site{'s' * (finding.expected != 1)}"
    )
    what = f" for {finding.edit.replace('-', ' ')}" if finding.hunk else ""
    counts = f"expected {wanted}{what} in {scope or 'the file'}, found {finding.found}"
    lines = _places(finding, line_of) or (finding.file,)
    if finding.message:
        return Problem(State.DRIFTED, finding.message, lines if finding.found > 1 else (), finding)
    if finding.fit is Fit.NO_FILE and not inventory.target.files(package):
        return Problem(State.DRIFTED, f"the package {package} is not in this target", lines)
    if finding.fit is Fit.NO_FILE:
        files = dict.fromkeys(shape.file for shape in edit.shapes) if edit else [finding.file]
        lines = tuple(f"there is no {file}" for file in files)
    elif finding.fit is Fit.NO_SCOPE:
        lines = (f"{finding.file} does not define {scope}",)
    elif finding.fit is Fit.GONE:
        lines += ("What it removes is absent, but nothing shows that upstream made this fix.",)
    return Problem(State.DRIFTED, counts, lines, finding)


def _unmet(
    need: Need,
    findings: Findings,
    lost: set[tuple[str, str]],
    inventory: Inventory,
    line_of: LineOf,
) -> Problem | None:
    """`lost` are the scopes whose absence an edit has reported already."""
    found = [findings.by_shape[shape] for shape in need.shapes]
    if any(finding.fit is Fit.SITES for finding in found) or _is_excused(need, inventory):
        return None
    best = min(found, key=_promise)
    assert best.shape
    if (best.file, best.shape.scope) in lost:
        return None
    miss = _miss(best, None, inventory, line_of)
    message = f"a need is not met: {need.why}" if need.why else "a need is not met"
    return Problem(State.DRIFTED, message, (miss.message, *miss.lines), best)


def _tripped(patch: Patch, inventory: Inventory) -> Iterator[Problem]:
    for tripwire in patch.tripwires:
        counts: Mapping[str, int] = inventory.counts(
            tripwire.package or inventory.target.package, tripwire.text
        )
        lines = tuple(
            f"{file} has it {count} time{'s' * (count > 1)}, and may {tripwire.allow.get(file, 0)}"
            for file, count in counts.items()
            if count > tripwire.allow.get(file, 0)
        )
        if lines:
            why = f": {tripwire.why}" if tripwire.why else ""
            yield Problem(State.DRIFTED, f"a new use of `{tripwire.text}`{why}", lines)
