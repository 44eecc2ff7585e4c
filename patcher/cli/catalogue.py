"""The commands that describe patches: `list` and `show`."""

from patcher.cli import options
from patcher.report.catalogue import print_list, print_patch


def list_patches(
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    _target: options.IgnoredTarget = None,
    _skip: options.IgnoredSkip = None,
    _assignments: options.IgnoredAssignments = None,
) -> None:
    """List the patches, built-in and yours."""
    print_list(options.load(config, patch_dirs), as_json=as_json)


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
    setup = options.load(config, patch_dirs)
    print_patch(setup.registry.get(patch_id), setup, as_json=as_json)
