"""`patcher export`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from patcher.checks import checked_plan
from patcher.cli import options
from patcher.cli.pin import target_or_pin
from patcher.errors import CannotRun, PatchFailed
from patcher.export.file import check_destination, write_export
from patcher.report.console import work_is_done
from patcher.report.export import print_export
from patcher.targets.kinds import locked_target
from patcher.targets.network import without_secrets


def export(
    file: Annotated[Path, Argument(metavar="FILE", help="The Python file to write.")],
    ids: options.Ids = None,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    stage: options.Stage = None,
    strict: options.Strict = False,
    no_type_check: options.NoTypeCheck = False,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Write one file that patches one build, with no patcher installed.

    The patches are checked as by `check`. Run the file with the server's Python.
    """
    setup = options.load(config, patch_dirs, target, platform, build_args, stage=stage)
    selection = options.selection_of(setup, ids, skip, assignments, strict, no_type_check)
    if str(file) in setup.registry.patches:
        raise CannotRun(f"{file} is a patch. Name the file to write first, such as patch_vllm.py.")
    check_destination(file)
    target = target_or_pin(setup, target)
    with locked_target(target, setup.target_options, writing=False) as opened:
        planned = options.refuse_empty(checked_plan(opened, selection))
        if not planned.ok:
            print_export(planned, setup, file, changed=False, as_json=as_json)
            raise Exit(PatchFailed.exit_code)
        # A path on this machine would make the file differ from one machine to the next.
        origin = None
        if target and not opened.folder_of(opened.package):
            origin = os.path.basename(target) if os.path.exists(target) else without_secrets(target)
        changed = write_export(file, planned, origin)
    with work_is_done():
        print_export(planned, setup, file, changed=changed, as_json=as_json)
