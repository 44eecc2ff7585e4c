"""`patcher revert`."""

from typing import Annotated

from typer import Option

from patcher.checks import plan_revert
from patcher.cli import options
from patcher.cli.steps import carry_out, held, in_place_among
from patcher.engine.inventory import Inventory


def revert(
    ids: options.Ids = None,
    dry_run: options.DryRun = False,
    force: Annotated[bool, Option("--force", help="Drop edited blocks, edits and all.")] = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    _assignments: options.IgnoredAssignments = None,
) -> None:
    """Take patches out; with no ID, all that are in place."""
    origin = options.load(config, patch_dirs)
    with held(target, writing=not dry_run) as found:
        inventory = Inventory(found)
        plan = plan_revert(inventory, in_place_among(inventory, origin, ids, skip), force=force)
        carry_out(plan, origin, dry_run=dry_run, as_json=as_json)
