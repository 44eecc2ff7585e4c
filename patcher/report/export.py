"""The report of `patcher export`."""

import shlex
from pathlib import Path

from patcher.engine.plan import Plan
from patcher.report.console import show
from patcher.report.github import annotate_plan
from patcher.report.machine import plan_json, print_json
from patcher.report.setup import Setup, heading
from patcher.report.states import diagnoses_for, next_steps, state_lines


def print_export(plan: Plan, setup: Setup, file: Path, *, changed: bool, as_json: bool) -> None:
    """Print each patch's state, and how to run the file or why none was written."""
    diagnoses = diagnoses_for(plan)
    if as_json:
        written = {"file": str(file) if plan.ok else None, "changed": changed}
        print_json(plan_json(plan, plan.ok, diagnoses) | setup.as_json() | written)
    else:
        show([*heading(plan.target, setup), "", *state_lines(plan, diagnoses), ""])
        if plan.ok:
            done = f"Wrote {file}." if changed else f"{file} is up to date."
            show(
                [f"{done} Run it with the server's Python:", f"  python3 {shlex.quote(str(file))}"]
            )
        else:
            show(next_steps(plan, diagnoses, setup.arguments))
    annotate_plan(plan, diagnoses, setup.config.path, ok=plan.ok, stdout_is_data=as_json)
