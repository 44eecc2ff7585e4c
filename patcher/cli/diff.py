"""`patcher diff`."""

from patcher.checks import plan_report
from patcher.cli import options
from patcher.cli.steps import finish, held, in_place_among
from patcher.engine.inventory import Inventory
from patcher.report.diffs import diff_of_blocks


def diff(
    ids: options.Ids = None,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    _assignments: options.IgnoredAssignments = None,
) -> None:
    """Show what the patches in place have changed, as a unified diff."""
    origin = options.load(config, patch_dirs)
    with held(target, writing=False) as found:
        inventory = Inventory(found)
        chosen = in_place_among(inventory, origin, ids, skip)
        plan = plan_report(inventory, chosen)
    closing = (
        [] if chosen else ["Nothing is in place. `patcher apply --dry-run` shows what would be."]
    )
    finish(plan, origin, closing, as_json=as_json, diff=diff_of_blocks(inventory, chosen))
