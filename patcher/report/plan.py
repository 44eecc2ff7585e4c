"""The reports of `apply`, `revert`, `check` and `diff`."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from patcher.engine.draft import is_bookkeeping
from patcher.engine.phrases import count, some_of
from patcher.engine.plan import Plan
from patcher.report.console import Prose, show
from patcher.report.diffs import diff_of_blocks, diff_of_writes, preview_of, print_diff
from patcher.report.github import annotate_plan
from patcher.report.machine import Json, plan_json, print_json
from patcher.report.setup import Setup, heading
from patcher.report.states import diagnoses_for, next_steps, state_lines


@dataclass(frozen=True)
class Check:
    """What `patcher check` has found."""

    plan: Plan
    must_be_applied: bool
    foreign_edits: Sequence[str]
    has_unfinished_run: bool

    @property
    def patches_to_do(self) -> int:
        return sum(outcome.state.has_work for outcome in self.plan.outcomes)

    @property
    def ok(self) -> bool:
        if self.must_be_applied and (self.patches_to_do or self.has_unfinished_run):
            return False
        return self.plan.ok


def print_check(check: Check, setup: Setup, *, as_json: bool) -> None:
    """Print each patch's state, and what is left for `apply` to do."""
    closing = []
    if check.foreign_edits:
        paths = some_of(check.foreign_edits)
        closing.append(f"Differs from RECORD, not by patcher's doing: {paths}")
    to_do = f"`patcher apply` has {count(check.patches_to_do, 'patch')} to do."
    if check.has_unfinished_run:
        closing.append("An earlier run was cut short. `patcher apply` or `revert` finishes it.")
    elif check.ok and check.patches_to_do:
        closing.append(f"Every patch fits: {to_do}")
    elif check.ok:
        closing.append("Nothing to do.")
    elif check.plan.ok:
        closing.append(f"Not applied: {to_do}")
    extra: Json = {"foreign_edits": check.foreign_edits, "unfinished": check.has_unfinished_run}
    _print_plan(check.plan, setup, closing, ok=check.ok, as_json=as_json, extra=extra)


def print_result(
    plan: Plan, setup: Setup, *, dry_run: bool, as_json: bool, exact: bool = False
) -> None:
    """Print what `apply` or `revert` has written, would write, or why it wrote nothing."""
    if not plan.ok:
        _print_plan(plan, setup, [], ok=False, as_json=as_json)
        return
    files = count(sum(not is_bookkeeping(write.path) for write in plan.writes), "file")
    if not plan.has_work:
        closing = "Nothing to do."
    elif dry_run:
        closing = f"Dry run: {files} would change."
    else:
        closing = f"Changed {files}."
    if dry_run:
        if sys.stdout.isatty() and not (exact or as_json):
            diff = preview_of(plan)
        else:
            diff = diff_of_writes(plan.writes)
        _print_plan(plan, setup, [closing], ok=True, as_json=as_json, diff=diff)
    else:
        _print_plan(plan, setup, [closing], ok=True, as_json=as_json, written=True)


def print_in_place(plan: Plan, ids: Collection[str], setup: Setup, *, as_json: bool) -> None:
    """Print what the patches with these IDs have changed."""
    closing = []
    if not ids:
        closing.append("Nothing is in place. `patcher apply --dry-run` shows what would be.")
    diff = diff_of_blocks(plan.inventory, ids)
    _print_plan(plan, setup, closing, ok=plan.ok, as_json=as_json, diff=diff)


def _print_plan(
    plan: Plan,
    setup: Setup,
    closing: Sequence[str],
    *,
    ok: bool,
    as_json: bool,
    written: bool = False,
    diff: str | None = None,
    extra: Json | None = None,
) -> None:
    diagnoses = diagnoses_for(plan)
    if as_json:
        report = plan_json(plan, ok, diagnoses, setup.arguments, written=written)
        report |= setup.as_json()
        if diff is not None:
            report["diff"] = diff
        print_json(report | (extra or {}))
    else:
        show([*heading(plan.target, setup), ""])
        if diff:
            print_diff(diff + "\n")
        if plan.outcomes:
            show([*state_lines(plan, diagnoses, written=written), ""])
        if not plan.ok:
            show(next_steps(plan, diagnoses, setup.arguments))
        show(Prose(sentence, hang=2) for sentence in closing)
    annotate_plan(
        plan, diagnoses, setup.config.path, setup.arguments, ok=ok, stdout_is_data=as_json
    )
