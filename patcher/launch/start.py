"""Carry out a launch: choose and lock its target, write the patches, and start the server."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from patcher.engine.target import Target
from patcher.errors import CannotRun, LaunchRefused
from patcher.launch.review import Request, Review, review
from patcher.launch.wrappers import route_of
from patcher.targets.install.locate import locate, python_of
from patcher.targets.kinds import locked_target
from patcher.targets.target import TargetOptions
from patcher.watchdog.guard import fork_under_guard


def prepare(request: Request, options: TargetOptions, on_open: Callable[[Target], None]) -> Review:
    """Review the launch, and write its patches unless it is refused or a dry run."""
    spec = request.target or _served_install(request, options.package)
    with locked_target(spec, options, writing=not request.dry_run) as target:
        on_open(target)
        reviewed = review(request, target)
        if request.dry_run or reviewed.refusals:
            return reviewed
        target.write(reviewed.plan.writes)
        return replace(reviewed, written=True)


def start(request: Request, reviewed: Review) -> NoReturn:
    """Become the server or, with a floor, become the guard and start the server as its child."""
    if reviewed.floor:
        fork_under_guard(reviewed.floor, request.rootfs)
    _become(reviewed.command)


def _served_install(request: Request, package: str) -> str | None:
    """Return the name of the install that the server imports, or None if that cannot be told."""
    server, *others = route_of(request.command, request.environ, package).servers
    if not server.certain or any(other.place != server.place for other in others):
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


def _become(command: Sequence[str]) -> NoReturn:
    """Replace this process with the command, which inherits nothing that Python has changed."""
    sys.stdout.flush()
    sys.stderr.flush()
    # Python ignores these two, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), _environment_at_start())
    except OSError as error:
        raise LaunchRefused(
            f"Cannot start {command[0]}: {error.strerror}. The patches are in place. "
            "If it is a script, check its first line."
        ) from error


def _environment_at_start() -> dict[bytes, bytes]:
    """Return the environment without the LC_CTYPE that Python sets under the C locale."""
    environment = dict(os.environb)
    try:
        original = Path("/proc/self/environ").read_bytes()
    except OSError:
        return environment
    environment.pop(b"LC_CTYPE", None)
    for entry in original.split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name == b"LC_CTYPE":
            environment[name] = value
    return environment
