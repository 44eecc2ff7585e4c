"""`patcher run`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from patcher.cli import options
from patcher.cli.pin import beside_pin
from patcher.engine.target import Target
from patcher.errors import LaunchRefused
from patcher.launch.review import Request
from patcher.launch.start import prepare, start
from patcher.report.launch import print_launch


def run(
    command: Annotated[
        list[str], Argument(metavar="COMMAND", help="The server's command, after `--`.")
    ],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the patches and the final command line.")
    ] = False,
    min_available: Annotated[
        str | None,
        Option(metavar="SIZE", help="Kill the server, and exit 98, under this much free memory."),
    ] = None,
    rootfs: Annotated[
        Path, Option(metavar="DIR", help="The folder that holds /sys and /proc.")
    ] = Path("/"),
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    strict: options.Strict = False,
    no_type_check: options.NoTypeCheck = False,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Patch vLLM, check the server's flags, and start the server.

    This is meant as a container's entry point. If patcher refuses to start it, it exits 97.
    """
    # As a container's first process, this one would otherwise ignore `docker stop`.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    setup = options.load(config, patch_dirs, target)
    request = Request(
        command=command,
        environ=os.environ,
        config=setup.config,
        registry=setup.registry,
        skip=skip or (),
        assignments=assignments or (),
        dry_run=dry_run,
        strict=strict,
        type_check=not no_type_check,
        min_available=min_available,
        rootfs=rootfs,
        target=target,
    )

    def compare_with_pin(install: Target) -> None:
        nonlocal setup
        setup = beside_pin(setup, install, target, strict=strict)

    review = prepare(request, setup.target_options, compare_with_pin)
    print_launch(review, setup, dry_run=dry_run, as_json=as_json)
    if review.refusals:
        raise Exit(LaunchRefused.exit_code)
    if not dry_run:
        start(request, review)
