"""`patcher list`."""

from patcher.cli import options
from patcher.report.catalogue import list_lines, patch_json
from patcher.report.console import show
from patcher.report.machine import print_json


def list(
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    _target: options.IgnoredTarget = None,
    _skip: options.IgnoredSkip = None,
    _assignments: options.IgnoredAssignments = None,
) -> None:
    """List the patches, built-in and yours."""
    origin = options.load(config, patch_dirs)
    patches = [*origin.registry.patches.values()]
    if as_json:
        print_json({"ok": True, "patches": [*map(patch_json, patches)]} | origin.as_json())
    else:
        show([*origin.lines(), "", *list_lines(patches)])
