"""`patcher rebase`."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Exit, Option

from patcher.authoring.bases import Bump
from patcher.authoring.bump import rebase_recipe
from patcher.authoring.pins import obsolete_texts, pins_beside
from patcher.authoring.rebase_saving import file_changes
from patcher.authoring.writer import write_all
from patcher.cli import options
from patcher.cli.pin import target_or_pin
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.patch import Patch, Selection
from patcher.report.rebase import RebaseReport
from patcher.report.setup import Setup, quoted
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
        "Default: the pin if the target is another, else the newest release that it fits.",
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
    stage: options.Stage = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print the table as Markdown.")] = False,
) -> None:
    """Mend drifted patches, and find those that upstream has merged."""
    options.refuse_both_formats(as_json, as_markdown)
    setup = options.load(config, patch_dirs, target, platform, build_args, stage=stage)
    usual = options.selection_of(setup, [], skip, assignments, no_type_check=no_type_check)
    selection = usual
    if patch_id:
        selection = _with_those_under(patch_id, usual, setup, assignments)
    if not selection.selected:
        raise CannotRun(options.NONE_SELECTED)
    given = open_target(base, setup.target_options) if base else None
    pin = setup.config.pin if target and target != setup.config.pin else None
    with locked_target(target_or_pin(setup, target), setup.target_options, writing=False) as found:
        bump = Bump(found, given, pin, setup.target_options, may_fetch=not no_base)
        pins = pins_beside(setup.config, setup.registry, setup.target_options, found)
        results = rebase_recipe(selection, bump, pins, only=patch_id, others=usual.selected)
        saved = {rebased.patch.id: rebased.new for rebased in results if rebased.ok}
        recipe = [saved.get(patch.id, patch) for patch in _with_skipped(usual, setup, skip)]
        deletions = obsolete_texts(recipe, pins, bump) if write else []
    if patch_id and given and results[0].lacks_a_base:
        raise CannotRun(
            f"{patch_id} does not fit {given.location}. Give --base a release that it fits."
        )

    own_patches = options.own_patches(setup, patch_dirs)
    if write:
        write_all([*file_changes(results, setup.registry.folders, own_patches), *deletions])
    typed = [f"--set {quoted(assignment)}" for assignment in assignments or ()]
    typed += [f"--skip {name}" for name in skip or ()]
    deleted = [change.path for change in deletions]
    report = RebaseReport(setup, own_patches, write, base, typed, bool(pin), deleted)
    if as_markdown:
        report.print_markdown(results)
    elif patch_id:
        report.print_one(results[0], as_json=as_json)
    else:
        report.print_all(results, as_json=as_json)
    if not all(rebased.ok for rebased in results):
        raise Exit(PatchFailed.exit_code)


def _with_skipped(usual: Selection, setup: Setup, skip: list[str] | None) -> list[Patch]:
    """Return the whole recipe. A patch that is skipped today may still have to be merged."""
    return [*usual.selected, *options.as_configured(setup, skip or ())]


def _with_those_under(
    patch_id: str, usual: Selection, setup: Setup, assignments: list[str] | None
) -> Selection:
    """Select a patch, with those under it that `apply` would select."""
    usual_ids = {patch.id for patch in usual.selected} - usual.companions
    ids = [patch_id]
    for patch in map(setup.registry.get, ids):  # The list grows as it is read.
        ids += sorted((patch.requires | (patch.follows & usual_ids)).difference(ids))
    selection = options.selection_of(setup, ids, [], assignments)
    return replace(selection, type_check=usual.type_check)
