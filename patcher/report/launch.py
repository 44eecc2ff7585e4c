"""The report of `patcher run`: the patches, the objections, and the command."""

import shlex
import sys

from patcher.launch.command import masked
from patcher.launch.review import Review
from patcher.report.console import Line, show
from patcher.report.machine import plan_json, print_json
from patcher.report.setup import Setup, heading
from patcher.report.states import next_steps, state_lines


def print_launch(review: Review, setup: Setup, *, dry_run: bool, as_json: bool) -> None:
    """Print what a launch will do, or why it is refused."""
    if as_json:
        launch = {
            "command": masked(review.command),
            "refusals": review.refusals,
            "warnings": review.warnings,
        }
        print_json(plan_json(review.plan, not review.refusals) | setup.as_json() | launch)
        return

    lines: list[Line] = [*heading(review.plan.target, setup), "", *state_lines(review.plan), ""]
    for warning in review.warnings:
        lines.append([("warning: ", "yellow"), warning])
    for refusal in review.refusals:
        lines.append([("refused: ", "bold red"), refusal])

    command = shlex.join(masked(review.command))
    if review.refusals:
        show([*lines, "The command was not started.", *_advice(review, setup)], sys.stderr)
    elif dry_run:
        show([*lines, f"Would start: {command}"])
    else:
        # Standard output is the server's.
        show([*lines, f"Starting: {command}"], sys.stderr)


def _advice(review: Review, setup: Setup) -> list[Line]:
    if review.plan.ok:
        return ["Nothing was written."]
    return list(next_steps(review.plan, setup.arguments))
