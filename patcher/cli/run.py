"""`patcher run`."""

import os
import signal
import sys
from typing import Annotated

from typer import Argument, Exit, Option

from patcher.cli import options
from patcher.errors import LaunchRefused
from patcher.launch.command import become, serving_python
from patcher.launch.review import Request, prepare
from patcher.report.launch import print_launch
from patcher.targets.kinds import locked_target


def run(
    command: Annotated[list[str], Argument(metavar="COMMAND", help="The server, after `--`.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the patches and the final command line.")
    ] = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    strict: options.Strict = False,
    no_type_check: options.NoTypeCheck = False,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Patch vLLM, vet the launch, and become the server. A refusal exits 97."""
    # As a container's first process, this one would otherwise ignore `docker stop`.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    setup = options.load(config, patch_dirs, target)
    request = Request(
        command,
        os.environ,
        setup.config,
        setup.registry,
        skip or (),
        assignments or (),
        dry_run,
        strict,
        not no_type_check,
    )
    with locked_target(
        target or serving_python(command), setup.target_options, writing=not dry_run
    ) as found:
        review = prepare(request, found)
    print_launch(review, setup, dry_run=dry_run, as_json=as_json)
    if review.refusals:
        raise Exit(LaunchRefused.exit_code)
    if not dry_run:
        become(review.command)
