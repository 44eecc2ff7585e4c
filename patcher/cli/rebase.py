"""`patcher rebase`."""

from typing import Annotated

from typer import Exit, Option

from patcher.authoring.rebase import Stack, destination_of, find_base, rebase_patch, save
from patcher.cli import options
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.load import PATCH_FILE
from patcher.registry.textfile import read_text
from patcher.report.rebase import RebaseReport
from patcher.report.setup import Setup
from patcher.targets.kinds import locked_target, open_target

Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="TARGET",
        help="A release that the patch fits, to compare with. "
        "Default: the newest one up to the target's version.",
    ),
]


def rebase(
    patch_id: options.Id,
    write: Annotated[bool, Option("--write", help="Save the new patch.toml.")] = False,
    base: Base = None,
    no_base: Annotated[bool, Option("--no-base", help="Fetch no release to compare with.")] = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Re-anchor a drifted patch, so that it fits both releases."""
    setup = options.load(config, patch_dirs)
    setup = options.for_images(setup, platform, build_args)
    stack = _stack(setup, patch_id, skip, assignments)
    patch = stack.patch
    text = ""
    if patch.path.name == PATCH_FILE:
        text = read_text(patch.path)
    with locked_target(target, setup.target_options, writing=False) as found:
        planned = stack.plan(found)
        for lower in planned.outcomes[1:]:
            raise CannotRun(
                f"{patch_id} follows {lower.id}, which is {lower.state.value}. Mend that one first."
            )
        given = None
        if base:
            given = open_target(base, setup.target_options)
        base_plan, why_no_base = find_base(stack, planned, given, may_fetch=not no_base)
        rebased = rebase_patch(stack, text, planned, base_plan)

    own_patches = setup.config.home / "patches"
    if patch_dirs:
        own_patches = patch_dirs[0]
    destination = destination_of(patch, own_patches)
    is_written = write and rebased.ok and bool(rebased.steps)
    if is_written:
        save(rebased, patch.path, destination)
    report = RebaseReport(setup, patch, rebased, why_no_base, destination, is_written)
    if as_json:
        report.print_json()
    else:
        report.show()
    if not rebased.ok:
        raise Exit(PatchFailed.exit_code)


def _stack(
    setup: Setup, patch_id: str, skip: list[str] | None, assignments: list[str] | None
) -> Stack:
    """Return the patch, with those under it that `apply` would select."""
    usual = {patch.id for patch in options.selection_of(setup, [], skip, assignments).selected}
    ids = [patch_id]
    for patch in map(setup.registry.get, ids):  # The list grows as it is read.
        ids += sorted((patch.requires | (patch.follows & usual)).difference(ids))
    selection = options.selection_of(setup, ids, [], assignments)
    bound = {patch.id: patch for patch in selection.selected}
    return Stack(bound.pop(patch_id), tuple(bound.values()))
