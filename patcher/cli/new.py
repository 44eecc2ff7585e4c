"""`patcher new`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from patcher.authoring.given_diff import read_given_diff
from patcher.authoring.new import Request, Result, of_diff, of_hand_edit
from patcher.authoring.saving import free_folder, save
from patcher.authoring.update import patch_to_update, record_as_taken
from patcher.cli import options
from patcher.errors import CannotRun
from patcher.registry.load import PATCH_FILE
from patcher.report.new_patch import NewReport
from patcher.report.setup import Setup
from patcher.targets.kinds import locked_target, open_target
from patcher.targets.target import OpenTarget

Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="TARGET",
        help="What the target was before the edit. Default: the release of its version.",
    ),
]
FromDiff = Annotated[
    str | None,
    Option(
        "--from-diff",
        metavar="FILE|URL",
        help="Make the patch from this unified diff, pull request or commit.",
    ),
]
KeepDiff = Annotated[bool, Option("--keep-diff", help="Save the diff as it is, not as anchors.")]
Apply = Annotated[
    bool, Option("--apply", help="Put the patch in place of the edit, so that it can be reverted.")
]
Update = Annotated[bool, Option("--update", help="Take further edits into the patch with this ID.")]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="GLOB", help="Leave these paths out.")
]
Packages = Annotated[
    list[str] | None, Option("--package", metavar="NAME", help="Compare this package too.")
]
Include = Annotated[
    list[str] | None,
    Option("--include", metavar="FILE", help="Take this file from beside the packages too."),
]
NoTypeCheck = Annotated[
    bool, Option("--no-type-check", help="Leave the patch out of the type check, for good.")
]


def new(
    patch_id: Annotated[str, Argument(metavar="ID", help="A name for the patch.")],
    base: Base = None,
    diff: FromDiff = None,
    keep_diff: KeepDiff = False,
    apply: Apply = False,
    update: Update = False,
    exclude: Exclude = None,
    packages: Packages = None,
    include: Include = None,
    no_type_check: NoTypeCheck = False,
    target: options.TargetOption = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    stage: options.Stage = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Make a patch from your edits of the install, or from a diff."""
    if keep_diff and not diff:
        raise CannotRun("--keep-diff goes with --from-diff.")
    if update and diff:
        raise CannotRun(
            f"--update takes hand edits. To make {patch_id} from another diff, remove it first."
        )
    setup = _load(config, patch_dirs, platform, build_args, packages or [], stage)
    request = Request(
        patch_id,
        setup.registry,
        exclude=exclude or (),
        packages=packages or (),
        top_level_files=include or (),
        applies=apply,
        keeps_diff=keep_diff,
        type_check=not no_type_check,
    )
    if update:
        old = patch_to_update(patch_id, setup.registry)
        request, folder = replace(request, updates=old), old.path.parent
    else:
        folder = free_folder(options.own_patches(setup, patch_dirs), patch_id, setup.registry)
    given = None
    if diff:
        given = read_given_diff(diff, setup.config.package)
        if base and not apply:  # Then no install is needed.
            target, base = base, None

    with locked_target(target, setup.target_options, writing=apply) as found:
        before = None
        if base:
            before = open_target(base, setup.target_options)
        if given:
            result = of_diff(request, given, found, before or found)
        else:
            result = of_hand_edit(request, found, before)
        report = NewReport(setup, request, found, result, given, target, base)
        if result.made is None:
            raise CannotRun(report.nothing_to_make())
        saved = save(folder, result.made, result.old)
        if not given and not apply:
            record_as_taken(result.made.patch, saved / PATCH_FILE)
        if apply:
            _put_in_place(found, result, saved)
    if as_json:
        report.print_json(saved, result.made)
    else:
        report.show(saved, result.made)


def _load(
    config: Path | None,
    patch_dirs: list[Path] | None,
    platform: str | None,
    build_args: list[str] | None,
    packages: list[str],
    stage: str | None,
) -> Setup:
    to_read = list(patch_dirs or ())
    if to_read and not to_read[0].exists():  # The patch goes to the first, which may be new.
        del to_read[0]
    setup = options.load(config, to_read, None, platform, build_args, packages, stage)
    arguments = options.repeated(config, patch_dirs, None, platform, build_args, stage)
    return replace(setup, arguments=arguments)


def _put_in_place(target: OpenTarget, result: Result, saved: Path) -> None:
    try:
        target.write(result.writes)
    except CannotRun as error:
        raise CannotRun(f"{saved} is saved, but not in place. {error}") from None
