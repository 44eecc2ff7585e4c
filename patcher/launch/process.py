"""Find the command's program, and become it."""

import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from patcher.errors import LaunchRefused
from patcher.targets.interpreter import python_of


def program_of(command: Sequence[str]) -> str | None:
    return shutil.which(command[0])


def serving_python(command: Sequence[str]) -> str | None:
    """The Python whose vLLM the command will run, where the command singles one out."""
    program = program_of(command)
    if program is None:
        return None
    if command[0].endswith("/vllm"):
        return python_of(program)
    runs_vllm = len(command) > 2 and command[1] == "-m" and command[2].split(".")[0] == "vllm"
    return program if runs_vllm else None


def become(command: Sequence[str]) -> NoReturn:
    """Replace this process, leaving no trace of Python in what the command inherits."""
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
    """Under the C locale, Python sets LC_CTYPE as it starts. The kernel has the original."""
    environment = dict(os.environb)
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return environment
    environment.pop(b"LC_CTYPE", None)
    for name, _, value in (entry.partition(b"=") for entry in entries):
        if name == b"LC_CTYPE":
            environment[name] = value
    return environment
