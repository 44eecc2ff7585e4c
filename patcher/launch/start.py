"""Carry out a launch: choose and lock its target, write the patches, and start the server."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from patcher.errors import CannotRun
from patcher.launch.command import become
from patcher.launch.invocation import server_invocation
from patcher.launch.review import Request, Review, review
from patcher.targets.install.locate import locate, python_of
from patcher.targets.kinds import locked_target
from patcher.targets.target import TargetOptions
from patcher.watchdog.guard import fork_under_guard


def prepare(request: Request, options: TargetOptions) -> Review:
    """Review the launch, and write its patches unless it is refused or a dry run."""
    spec = request.target or _served_install(request, options.package)
    with locked_target(spec, options, writing=not request.dry_run) as target:
        reviewed = review(request, target)
        if request.dry_run or reviewed.refusals:
            return reviewed
        target.write(reviewed.plan.writes)
        return replace(reviewed, written=True)


def start(request: Request, reviewed: Review) -> NoReturn:
    """Become the server or, with a floor, become the guard and start the server as its child."""
    if reviewed.floor:
        fork_under_guard(reviewed.floor, request.rootfs)
    become(reviewed.command)


def _served_install(request: Request, package: str) -> str | None:
    """Return the name of the install that the server imports, or None if that cannot be told."""
    server = server_invocation(request.command, request.environ, package)
    if not server.certain:
        if request.command[0].endswith(f"/{package}"):
            return python_of(request.command[0])
        return None
    folder = server.imported_folders([package]).get(package)
    if folder is None:
        return server.python
    # A Python is the better name, since it also finds the packages in its other folders.
    with suppress(CannotRun):
        if os.path.samefile(locate(server.python, package).location, folder):
            return server.python
    return folder
