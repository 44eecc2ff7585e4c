"""`patcher show`."""

from patcher.cli import options
from patcher.report import console
from patcher.report.catalogue import patch_json, show_lines
from patcher.report.machine import print_json


def show(
    patch_id: options.Id,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    _target: options.IgnoredTarget = None,
    _skip: options.IgnoredSkip = None,
    _assignments: options.IgnoredAssignments = None,
) -> None:
    """Show a patch's purpose, parameters, variables and sites."""
    origin = options.load(config, patch_dirs)
    patch = origin.registry.get(patch_id)
    if as_json:
        print_json({"ok": True, "patches": [patch_json(patch)]} | origin.as_json())
    else:
        console.show([*origin.lines(), "", *show_lines(patch)])
