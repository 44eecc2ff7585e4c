"""`patcher new`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from patcher.authoring.new_patch import (
    free_folder,
    make_patch,
    release_of,
    save,
    unsaved_edits,
    with_summary,
)
from patcher.authoring.wanted import from_diff
from patcher.cli import options
from patcher.errors import CannotRun
from patcher.report.new_patch import NewReport
from patcher.targets.kinds import locked_target, open_target

Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="TARGET",
        help="What the target was before the edit. Default: the release of its version.",
    ),
]
FromDiff = Annotated[
    Path | None,
    Option("--from-diff", metavar="FILE", help="Make the patch from this unified diff."),
]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="GLOB", help="Leave these paths out.")
]
Packages = Annotated[
    list[str] | None,
    Option("--package", metavar="NAME", help="Compare this package too. Needs --base."),
]


def new(
    patch_id: Annotated[str, Argument(metavar="ID", help="A name for the patch.")],
    base: Base = None,
    diff: FromDiff = None,
    exclude: Exclude = None,
    packages: Packages = None,
    target: options.TargetOption = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Make a patch from your edits of the install, or from a diff."""
    to_read = list(patch_dirs or ())
    if to_read and not to_read[0].exists():  # The patch goes to the first, which may be new.
        del to_read[0]
    setup = replace(options.load(config, to_read), arguments=options.repeated(config, patch_dirs))
    setup = options.for_images(setup, platform, build_args)
    home = setup.config.home / "patches"
    if patch_dirs:
        home = patch_dirs[0].absolute()
    folder = free_folder(home, patch_id, setup.registry)
    exclude = exclude or []
    if diff and base:
        target = base

    with locked_target(target, setup.target_options, writing=False) as found:
        if diff:
            before = found
            wanted = from_diff(found, diff, exclude)
        else:
            if base:
                before = open_target(base, setup.target_options)
            else:
                before = release_of(found)
                # Another build of the same release differs in the version that it was given.
                exclude.append(f"{found.package}/_version.py")
            wanted = unsaved_edits(before, found, setup.registry, packages or (), exclude)
        report = NewReport(setup, found, before, base, diff, wanted)
        if not wanted.revisions:
            raise CannotRun(report.nothing_to_make())
        made = make_patch(patch_id, with_summary(wanted, patch_id))
    save(folder, made)
    if as_json:
        report.print_json(folder, made)
    else:
        report.show(folder, made)
