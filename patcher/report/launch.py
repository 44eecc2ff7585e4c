"""The report of `patcher run`: the patches, the objections, and the command."""

import shlex
import sys

from patcher.launch.review import Review
from patcher.report.console import Line, Prose, show, warning_line
from patcher.report.doubts import Diagnoses
from patcher.report.machine import plan_json, print_json, warnings_json
from patcher.report.setup import Setup, heading
from patcher.report.states import diagnoses_for, next_steps, state_lines
from patcher.watchdog.pressure import format_size


def print_launch(review: Review, setup: Setup, *, dry_run: bool, as_json: bool) -> None:
    """Print what a launch will do, or why it is refused."""
    plan = review.plan
    diagnoses = diagnoses_for(plan)
    if as_json:
        launch = {
            "command": review.shown_command,
            "refusals": review.refusals,
            "warnings": [*review.warnings, *warnings_json(plan)],
            "min_available": review.floor,
        }
        report = plan_json(plan, not review.refusals, diagnoses, written=review.written)
        print_json(report | setup.as_json() | launch)
        return

    states = state_lines(plan, diagnoses, written=review.written)
    lines: list[Line] = [*heading(plan.target, setup), "", *states, ""]
    for warning in review.warnings:
        lines.append(warning_line(warning))
    for refusal in review.refusals:
        lines.append([("refused: ", "bold red"), Prose(refusal, hang=2)])

    if review.floor and not review.refusals:
        floor = format_size(review.floor)
        lines.append(f"Guard: kills the server under {floor} of available memory")

    command = shlex.join(review.shown_command)
    if review.refusals:
        show(
            [*lines, "The command was not started.", *_advice(review, diagnoses, setup)], sys.stderr
        )
    elif dry_run:
        show([*lines, f"Would start: {command}"])
    else:
        # Standard output is the server's.
        show([*lines, f"Starting: {command}"], sys.stderr)


def _advice(review: Review, diagnoses: Diagnoses, setup: Setup) -> list[Line]:
    if review.plan.ok:
        return ["Nothing was written."]
    return list(next_steps(review.plan, diagnoses, setup.arguments))
