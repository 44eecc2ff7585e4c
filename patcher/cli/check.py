"""`patcher check`."""

from typing import Annotated

from typer import Option

from patcher.cli import options
from patcher.cli.steps import finish, held, plan_selection
from patcher.engine.phrases import count
from patcher.report.states import foreign_lines


def check(
    ids: options.Ids = None,
    applied: Annotated[bool, Option("--applied", help="Also fail if work is left.")] = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Exit as `apply` would, and write nothing."""
    origin = options.load(config, patch_dirs, target)
    selection = options.selection_of(origin, ids, skip, assignments)
    with held(target, writing=False) as found:
        plan = plan_selection(found, selection)
        # The mention decides nothing, and `--applied` runs at every container start.
        among = plan.inventory.documents if applied else None
        foreign = found.foreign_edits(plan.inventory.baseline, among)
        interrupted = found.has_unfinished_run()

    left = sum(outcome.state.has_work for outcome in plan.outcomes)
    closing = foreign_lines(foreign)
    if interrupted:
        closing.append("An earlier run was cut short. `patcher apply` or `revert` finishes it.")
    elif plan.ok and left:
        verdict = "Not applied" if applied else "Every patch fits"
        closing.append(f"{verdict}: `patcher apply` has {count(left, 'patch')} to do.")
    elif plan.ok:
        closing.append("Nothing to do.")
    ok = not (applied and (left or interrupted))
    extra = {"foreign_edits": foreign, "unfinished": interrupted}
    finish(plan, origin, closing, as_json=as_json, ok=ok, extra=extra)
