"""`patcher run`."""

import os
import shlex
import signal
import sys
from typing import Annotated

from typer import Argument, Exit, Option

from patcher.cli import options
from patcher.cli.steps import held
from patcher.engine.plan import Plan
from patcher.errors import LaunchRefused
from patcher.launch.flags import masked
from patcher.launch.problems import Problems
from patcher.launch.process import become, program_of, serving_python
from patcher.launch.review import Request, review
from patcher.report.console import Line, show
from patcher.report.machine import plan_json, print_json
from patcher.report.origin import Origin, heading
from patcher.report.states import next_steps, state_lines
from patcher.targets.commit import commit
from patcher.targets.installed import Install


def run(
    command: Annotated[list[str], Argument(metavar="COMMAND", help="The server, after `--`.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the patches and the final command line.")
    ] = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Patch vLLM, vet the launch, and become the server. A refusal exits 97."""
    # As a container's first process, this one would otherwise ignore `docker stop`.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    origin = options.load(config, patch_dirs, target)
    request = Request(
        command, os.environ, origin.config, origin.registry, skip or (), assignments or ()
    )
    problems = Problems()
    if program_of(command) is None:
        # A dry run may be made away from the image that has the server.
        note = problems.warn if dry_run else problems.refuse
        note(f"{command[0]!r} is not an executable file, here or on PATH.")
    with held(target or serving_python(command), writing=not dry_run) as found:
        planned, command = review(request, found, problems)
        if not (dry_run or problems.refusals):
            assert isinstance(found, Install)
            commit(found, planned.writes)
            planned = planned.committed()
        planned = planned.diagnosed()

    shown = masked(command)
    if as_json:
        launch = {"command": shown, "refusals": problems.refusals, "warnings": problems.warnings}
        print_json(plan_json(planned, not problems.refusals) | origin.as_json() | launch)
    else:
        # Standard output is the server's.
        stream = sys.stdout if dry_run and not problems.refusals else sys.stderr
        show(_report(planned, origin, shown, problems, dry_run), stream)
    if problems.refusals:
        raise Exit(LaunchRefused.exit_code)
    if not dry_run:
        become(command)


def _report(
    planned: Plan, origin: Origin, command: list[str], problems: Problems, dry_run: bool
) -> list[Line]:
    lines: list[Line] = [*heading(planned.target, origin), "", *state_lines(planned), ""]
    lines += [[("warning: ", "yellow"), warning] for warning in problems.warnings]
    lines += [[("refused: ", "bold red"), refusal] for refusal in problems.refusals]
    if problems.refusals:
        advice = ["Nothing was written."] if planned.ok else next_steps(planned, origin.arguments)
        return [*lines, "The command was not started.", *advice]
    return [*lines, f"{'Would start' if dry_run else 'Starting'}: {shlex.join(command)}"]
