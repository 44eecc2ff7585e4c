"""`patcher apply`."""

from patcher.cli import options
from patcher.cli.steps import carry_out, held, plan_selection


def apply(
    ids: options.Ids = None,
    dry_run: options.DryRun = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Bring the selected patches into place, all or nothing."""
    origin = options.load(config, patch_dirs, target)
    selection = options.selection_of(origin, ids, skip, assignments)
    with held(target, writing=not dry_run) as found:
        carry_out(plan_selection(found, selection), origin, dry_run=dry_run, as_json=as_json)
