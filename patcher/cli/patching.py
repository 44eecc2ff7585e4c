"""The commands that work on one target: `apply`, `check`, `diff` and `revert`."""

from typing import Annotated

from typer import Exit, Option

from patcher.checks import checked_plan, plan_report, plan_revert
from patcher.cli import options
from patcher.cli.pin import beside_pin, target_or_pin
from patcher.engine.inventory import Inventory
from patcher.engine.plan import Plan
from patcher.errors import PatchFailed
from patcher.registry.selection import select_in_place
from patcher.report.console import work_is_done
from patcher.report.plan import Check, print_check, print_in_place, print_result
from patcher.report.setup import Setup
from patcher.targets.kinds import locked_target
from patcher.targets.target import OpenTarget


def apply(
    ids: options.Ids = None,
    dry_run: options.DryRun = False,
    exact: options.Exact = False,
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
    """Bring the selected patches into place, all or nothing."""
    setup = options.load(config, patch_dirs, target, platform, build_args, stage=stage)
    selection = options.selection_of(setup, ids, skip, assignments, strict, no_type_check)
    with locked_target(target, setup.target_options, writing=not dry_run) as opened:
        setup = beside_pin(setup, opened, target, strict=strict)
        planned = options.refuse_empty(checked_plan(opened, selection))
        _write_and_report(planned, opened, setup, dry_run=dry_run, exact=exact, as_json=as_json)


def check(
    ids: options.Ids = None,
    applied: Annotated[bool, Option("--applied", help="Fail unless all are in place.")] = False,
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
    """Check that the patches fit, and write nothing.

    The exit code is the one that `apply` would have.
    """
    setup = options.load(config, patch_dirs, target, platform, build_args, stage=stage)
    selection = options.selection_of(setup, ids, skip, assignments, strict, no_type_check)
    if not applied:
        target = target_or_pin(setup, target)
    with locked_target(target, setup.target_options, writing=False) as opened:
        if applied:
            setup = beside_pin(setup, opened, target, strict=strict)
        planned = options.refuse_empty(checked_plan(opened, selection))
        if target and planned.ok and (exported := opened.exported_file()):
            from patcher.export.stale import refuse_stale

            refuse_stale(exported, planned, target, is_partial=bool(ids or skip))
        # `--applied` runs at every container start, so it compares only the patched files.
        among = None
        if applied:
            among = planned.inventory.documents
        foreign_edits = opened.foreign_edits(planned.inventory.baseline, among)
        result = Check(planned, applied, foreign_edits, opened.has_unfinished_run())
    print_check(result, setup, as_json=as_json)
    _exit_unless(result.ok)


def diff(
    ids: options.Ids = None,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    stage: options.Stage = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    _assignments: options.IgnoredAssignments = None,
) -> None:
    """Show what the patches in place have changed, as a unified diff."""
    setup = options.load(config, patch_dirs, target, platform, build_args, stage=stage)
    with locked_target(target, setup.target_options, writing=False) as opened:
        inventory = Inventory(opened, setup.registry.patches.values())
        chosen = select_in_place(setup.registry, inventory.in_place(), ids or (), skip or ())
        planned = plan_report(inventory, chosen, options.as_configured(setup, chosen))
    print_in_place(planned, chosen, setup, as_json=as_json)
    _exit_unless(planned.ok)


def revert(
    ids: options.Ids = None,
    dry_run: options.DryRun = False,
    exact: options.Exact = False,
    force: Annotated[
        bool, Option("--force", help="Also take out blocks that were edited.")
    ] = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
    _assignments: options.IgnoredAssignments = None,
) -> None:
    """Take patches out: those named, or else all that are in place."""
    setup = options.load_for_revert(config, patch_dirs)
    with locked_target(target, setup.target_options, writing=not dry_run) as opened:
        setup = beside_pin(setup, opened, target)
        inventory = Inventory(opened, setup.registry.patches.values())
        chosen = select_in_place(setup.registry, inventory.in_place(), ids or (), skip or ())
        known = options.as_configured(setup, chosen)
        planned = plan_revert(inventory, chosen, force=force, known=known)
        _write_and_report(planned, opened, setup, dry_run=dry_run, exact=exact, as_json=as_json)


def _write_and_report(
    planned: Plan, target: OpenTarget, setup: Setup, *, dry_run: bool, exact: bool, as_json: bool
) -> None:
    if planned.ok and not dry_run:
        target.write(planned.writes)
        with work_is_done():
            print_result(planned, setup, dry_run=False, as_json=as_json)
        return
    print_result(planned, setup, dry_run=dry_run, exact=exact, as_json=as_json)
    _exit_unless(planned.ok)


def _exit_unless(ok: bool) -> None:
    if not ok:
        raise Exit(PatchFailed.exit_code)
