"""Turn a checked plan into the data of an exported file: its writes, and what they rely on."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from patcher.authoring.snapshot import without_blocks, written
from patcher.blocks.document import Write
from patcher.blocks.undo import read_undo, undo_folder
from patcher.checks.imports import new_imports
from patcher.checks.modules import Modules
from patcher.engine.draft import in_safe_order
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.export.runner import digest_of
from patcher.syntax.differences import differences
from patcher.targets.install.sites import version_in

if TYPE_CHECKING:
    from patcher.export.runner import Change, Exported

FORMAT = 1


def contents_of(plan: Plan) -> "Exported":
    """Return the data for a plan that passes."""
    target = plan.target
    routes = list(_routes(plan))
    changed = {write.path for route in routes for write in route}
    tripwires = sorted(set(_tripwires(plan)))
    read = set(_read_files(plan))
    for package, text in tripwires:
        read.update(path for path, _ in plan.inventory.occurrences(package, text))
    packages = {target.package, *map(plan.inventory.package_of, changed | read)}
    versions = {package: target.version(package) for package in sorted(packages)}
    has_pth_file = any("/" not in path and path.endswith(".pth") for path in changed)
    stated = (target.read(f"{target.package}/_version.py") or b"").decode(errors="replace")
    return {
        "format": FORMAT,
        "package": target.package,
        "patches": sorted(it.id for it in plan.outcomes if it.state_after is State.APPLIED),
        "versions": {package: version for package, version in versions.items() if version},
        "stated_version": version_in(stated),
        "home": target.home().name if has_pth_file else None,
        "relies_on": {path: digest_of(target.read(path)) for path in sorted(read - changed)},
        "tripwires": tripwires,
        "routes": [list(map(_change, route)) for route in routes],
    }


def _routes(plan: Plan) -> Iterator[Sequence[Write]]:
    """Yield the writes from the target as it is and, if that has the patches, from its stock."""
    in_place = plan.inventory.in_place()
    # A patch that is in place and not selected is part of the build, as a base image's is.
    if not in_place or not all(plan.by_id[name].managed for name in in_place):
        yield plan.writes
        return
    stock, result = without_blocks(plan.inventory), written(plan)
    paths = {*stock.replaced, *result.replaced}
    from_stock = []
    for path in paths:
        old, new = stock.read(path), result.read(path)
        like = None
        if new and path.startswith(undo_folder(plan.inventory.package_of(path))):
            like = read_undo(path, new).file
        if old != new:
            from_stock.append(Write(path, old, new, like))
    # Each route names every file of the other, so that none goes unchecked.
    for route in (from_stock, plan.writes) if plan.writes else (from_stock,):
        others = {write.path for write in (*from_stock, *plan.writes)}
        others -= {write.path for write in route}
        kept = [Write(path, result.read(path), result.read(path)) for path in sorted(others)]
        yield [*in_safe_order(list(route)), *kept]


def _change(write: Write) -> "Change":
    offsets = [0, *accumulate(map(len, (write.old or b"").splitlines(keepends=True)))]
    edits = []
    if write.new is not None:
        new = _lines_of(write.new)
        for old_rows, new_rows in differences(_lines_of(write.old or b""), new):
            lines = new[new_rows.start : new_rows.stop]
            edits.append((offsets[old_rows.start], offsets[old_rows.stop], lines))
    return {
        "path": write.path,
        "old": digest_of(write.old),
        "new": digest_of(write.new),
        "like": write.like,
        "edits": edits,
    }


def _lines_of(content: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in content.splitlines(keepends=True)]


def _tripwires(plan: Plan) -> Iterator[tuple[str, str]]:
    for outcome in plan.outcomes:
        if outcome.selected and outcome.patch and outcome.state_after is State.APPLIED:
            for tripwire in outcome.patch.tripwires:
                yield tripwire.package or plan.target.package, tripwire.text


def _read_files(plan: Plan) -> Iterator[str]:
    """Yield each file that a patch names or has a block in, and those that its new code imports."""
    yield from plan.inventory.documents
    for outcome in plan.outcomes:
        yield from (match.file for match in outcome.matches)
    modules = Modules(plan)
    for draft in list(plan.drafts.values()):
        for new in new_imports(draft, draft.source()):
            stem = new.module.replace(".", "/")
            if new.package in modules.patched:
                yield from filter(None, map(modules.file_of, (stem, f"{stem}/{new.name}")))
