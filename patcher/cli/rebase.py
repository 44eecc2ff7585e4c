"""`patcher rebase`."""

from typing import Annotated

from typer import Argument, Exit, Option

from patcher.authoring.bump import Bump, rebase_all, rebase_one, save
from patcher.authoring.stack import Stack
from patcher.cli import options
from patcher.errors import CannotRun, PatchFailed
from patcher.report.rebase import RebaseReport
from patcher.report.setup import Setup
from patcher.targets.kinds import locked_target, open_target

OneOrAll = Annotated[
    str | None,
    Argument(
        metavar="ID",
        help="The patch. Default: all that are selected.",
        autocompletion=options.complete_id,
    ),
]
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
    patch_id: OneOrAll = None,
    write: Annotated[bool, Option("--write", help="Save each patch that is mended.")] = False,
    base: Base = None,
    no_base: Annotated[bool, Option("--no-base", help="Fetch no release to compare with.")] = False,
    no_type_check: options.NoTypeCheck = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print the table as Markdown.")] = False,
) -> None:
    """Mend drifted patches, and find those that upstream has merged."""
    options.refuse_both_formats(as_json, as_markdown)
    setup = options.load(config, patch_dirs, target, platform, build_args)
    given = None
    if base:
        given = open_target(base, setup.target_options)
    with locked_target(target, setup.target_options, writing=False) as found:
        bump = Bump(found, given, may_fetch=not no_base, type_check=not no_type_check)
        if patch_id:
            stack = _stack(setup, patch_id, skip, assignments)
            results = [rebase_one(stack, bump)]
        else:
            patches = options.selection_of(setup, [], skip, assignments).selected
            if not patches:
                raise CannotRun(options.NONE_SELECTED)
            results = rebase_all(patches, bump)

    own_patches = options.own_patches(setup, patch_dirs)
    for rebased in results:
        if write and rebased.ok and rebased.texts:
            save(rebased, own_patches)
    report = RebaseReport(setup, own_patches, write)
    if as_markdown:
        report.print_markdown(results)
    elif patch_id:
        report.print_one(results[0], as_json=as_json)
    else:
        report.print_all(results, as_json=as_json)
    if not all(rebased.ok for rebased in results):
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
