"""The steps that commands share: hold a target, plan, commit, report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from typer import Exit

from patcher import MAIN_PACKAGE
from patcher.checks import checked_plan
from patcher.engine.draft import is_bookkeeping
from patcher.engine.inventory import Inventory
from patcher.engine.phrases import count
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.patch import Selection
from patcher.report.console import Line, show
from patcher.report.diffs import diff_of_writes, print_diff
from patcher.report.github import annotate_plan
from patcher.report.machine import plan_json, print_json
from patcher.report.origin import Origin, heading
from patcher.report.states import next_steps, state_lines
from patcher.targets.kinds import locked_target
from patcher.targets.target import OpenTarget, TargetOptions

TARGET_OPTIONS = TargetOptions(MAIN_PACKAGE)


@contextmanager
def held(spec: str | None, *, writing: bool) -> Iterator[OpenTarget]:
    """The target, which no other run changes meanwhile."""
    with locked_target(spec, TARGET_OPTIONS, writing=writing) as target:
        yield target


def plan_selection(target: Target, selection: Selection) -> Plan:
    planned = checked_plan(target, selection)
    if not any(outcome.managed for outcome in planned.outcomes):
        raise CannotRun("No patch is selected. Name one; `patcher list` shows them all.")
    return planned


def carry_out(planned: Plan, origin: Origin, *, dry_run: bool, as_json: bool) -> None:
    """Write a plan, or show what it would write, and report. Call it with the target held."""
    if not planned.ok:
        finish(planned, origin, as_json=as_json)
        return
    files = count(sum(not is_bookkeeping(write.path) for write in planned.writes), "file")
    if not dry_run:
        cast(OpenTarget, planned.target).write(planned.writes)
        closing = f"Changed {files}." if planned.has_work else "Nothing to do."
        finish(planned.committed(), origin, [closing], as_json=as_json)
        return
    closing = f"Dry run: {files} would change." if planned.has_work else "Nothing to do."
    finish(planned, origin, [closing], as_json=as_json, diff=diff_of_writes(planned.writes))


def finish(
    planned: Plan,
    origin: Origin,
    closing: Sequence[Line] = (),
    *,
    as_json: bool,
    ok: bool = True,
    diff: str | None = None,
    extra: dict[str, Any] | None = None,
) -> None:
    """Print the report, and exit 1 if the plan fails or is otherwise not `ok`."""
    planned, ok = planned.uncommitted().diagnosed(), ok and planned.ok
    if as_json:
        shown = {} if diff is None else {"diff": diff}
        print_json(plan_json(planned, ok) | origin.as_json() | shown | (extra or {}))
    else:
        show([*heading(planned.target, origin), ""])
        if diff:
            print_diff(diff + "\n")
        states = [*state_lines(planned), ""] if planned.outcomes else []
        show([*states, *(() if planned.ok else next_steps(planned, origin.arguments)), *closing])
    annotate_plan(planned, ok=ok, stdout_is_data=as_json)
    if not ok:
        raise Exit(PatchFailed.exit_code)


def in_place_among(
    inventory: Inventory, origin: Origin, ids: list[str] | None, skip: list[str] | None
) -> set[str]:
    """Those of `ids` that are in place, or with no IDs all, even ones that the registry lacks."""
    in_place = inventory.in_place()
    for name in {*(ids or ()), *(skip or ())} - in_place:
        origin.registry.get(name)
    return in_place.intersection(ids or in_place).difference(skip or ())
