"""The two ways through `patcher new`: from a hand edit, and from a diff."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from patcher.authoring.adoption import adoption, plan_beside
from patcher.authoring.given_diff import GivenDiff, kept_diff
from patcher.authoring.new_patch import NewPatch, make_patch, with_summary
from patcher.authoring.old_patch import OldPatch
from patcher.authoring.original import Original, Untaken, release_of
from patcher.authoring.snapshot import Snapshot
from patcher.authoring.update import as_hand_edit, updated_patch
from patcher.authoring.wanted import Wanted, from_diff, from_hand_edit
from patcher.blocks.document import Write
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import State
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.discovery import Registry
from patcher.registry.patch import Patch
from patcher.registry.paths import is_target_path
from patcher.targets.target import OpenTarget


@dataclass(frozen=True)
class Request:
    """What the user has asked `patcher new` for."""

    id: str
    registry: Registry
    exclude: Sequence[str] = ()
    packages: Sequence[str] = ()
    top_level_files: Sequence[str] = ()
    updates: Patch | None = None
    applies: bool = False
    keeps_diff: bool = False
    type_check: bool = True


@dataclass(frozen=True)
class Result:
    """What a run has worked out. Nothing of it has been written."""

    base: Target
    wanted: Wanted
    made: NewPatch | None = None
    """None where there is no change to make a patch of."""
    untaken: Sequence[Untaken] = ()
    writes: Sequence[Write] = ()
    """The writes that put the patch in place, where that was asked for."""
    state: State | None = None
    """The patch's state once those are written."""
    has_old_blocks: bool = False
    """Whether the patch's earlier text is in place in the target."""
    old: OldPatch | None = None
    """For an update, that earlier text."""


def of_hand_edit(request: Request, target: OpenTarget, base: OpenTarget | None) -> Result:
    """Make a patch of how the target differs from the base, or else from its release."""
    request = _with_old_places(request, target)
    for path in request.top_level_files:
        if "/" in path or not is_target_path(path):
            raise CannotRun(
                f"--include {path}: expected a `.py` or `.pth` file that lies beside the packages. "
                "For a file in a package, use --package."
            )
    exclude = list(request.exclude)
    if base is None:
        base = release_of(target)
        # Another build of the same release differs in the version that it was given.
        exclude.append(f"{target.package}/_version.py")
    if base.location == target.location:
        raise CannotRun(
            f"{target.location} is what it would be compared with, so it holds no edit. "
            f"To write a patch for it, run `patcher edit {request.id}` with this target."
        )
    registry = request.registry
    edited = Snapshot(target, {})
    if request.updates:
        edited = as_hand_edit(target, request.updates, registry)

    earlier = []
    for patch in registry.patches.values():
        if not patch.built_in and not patch.parameters and patch.id != request.id:
            earlier.append(patch)
    original = Original(base, target)
    packages, files = request.packages, request.top_level_files
    wanted = from_hand_edit(original, edited, earlier, packages, exclude, registry.patches, files)
    untaken = original.untaken(wanted, {target.package, *packages, *files}, exclude)
    result = Result(base, wanted, untaken=untaken)
    if not wanted.changes:
        return result

    old = None
    if request.updates:
        inventory = Inventory(target)
        old = updated_patch(request.updates, wanted, inventory)
        result = replace(result, has_old_blocks=request.id in inventory.in_place(), old=old)
    else:
        wanted = with_summary(wanted, request.id)
    # The hand edit is erased when the patch takes its place, so no comment may be left out.
    made = make_patch(
        request.id, wanted, old, keep_comments=request.applies, type_check=request.type_check
    )
    if not request.applies:
        return replace(result, made=made)
    writes = adoption(edited, original, wanted, made.patch, registry)
    return replace(result, made=made, writes=writes, state=State.APPLIED)


def of_diff(request: Request, diff: GivenDiff, target: Target, base: Target) -> Result:
    """Make a patch of what a diff does to the base."""
    wanted = from_diff(base, diff.as_patch(request.exclude, base.package), diff.name)
    if not wanted.changes:
        return Result(base, wanted)
    if request.keeps_diff:
        made = kept_diff(request.id, diff, wanted, request.exclude, type_check=request.type_check)
        left_out = {path: why for path, why in wanted.left_out.items() if path not in made.ways}
        wanted = replace(wanted, left_out=left_out)
    else:
        made = make_patch(
            request.id, with_summary(wanted, request.id), type_check=request.type_check
        )
    if not request.applies:
        return Result(base, wanted, made)
    planned = plan_beside(target, [made.patch], request.registry, type_check=target is not base)
    state = planned.by_id[request.id].state_after
    return Result(base, wanted, made, writes=planned.writes, state=state)


def _with_old_places(request: Request, target: Target) -> Request:
    """Return the request with every package and top-level file that the patch changes already."""
    if request.updates is None:
        return request
    packages, files = set(request.packages), set(request.top_level_files)
    paths = {whole.file for whole in request.updates.files}
    paths.update(part.file for part in request.updates.diffs)
    for edit in request.updates.edits:
        paths.update(shape.file for shape in edit.shapes)
    for path in paths:
        top, slash, _ = path.partition("/")
        if not slash:
            files.add(top)
        elif target.files(top):  # An optional edit's package may be absent.
            packages.add(top)
    return replace(request, packages=sorted(packages), top_level_files=sorted(files))
