"""The server's command: which program it runs, how a log may show it, and starting it."""

import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from patcher.errors import LaunchRefused
from patcher.targets.install.locate import python_of

_SHELLS = ("sh", "bash", "dash", "zsh")
_SECRET_FLAGS = ("--api-key", "--hf-token")


def serving_python(command: Sequence[str]) -> str | None:
    """Return the Python whose vLLM the command runs, or None if the command does not tell."""
    program = shutil.which(command[0])
    if program is None:
        return None
    if command[0].endswith("/vllm"):
        return python_of(program)
    if len(command) > 2 and command[1] == "-m" and command[2].split(".")[0] == "vllm":
        return program
    return None


def hides_flags(command: Sequence[str]) -> bool:
    """Return whether the command is a shell's `-c` script that ignores the arguments after it."""
    if Path(command[0]).name not in _SHELLS:
        return False
    for index, (option, script) in enumerate(pairwise(command)):
        if re.fullmatch(r"-[a-z]*c", option):
            # The word after the script becomes its $0, which would swallow a flag.
            rest = command[index + 2 :]
            return not rest or bool(re.match(r"--\w", rest[0])) or "$@" not in script
    return False


def server_arguments(command: Sequence[str]) -> Sequence[str]:
    """Return the arguments that vLLM gets, without those of a wrapper such as `numactl`."""
    if hides_flags(command):
        return ()
    for index, (program, subcommand) in enumerate(pairwise(command)):
        if Path(program).name == "vllm" and subcommand == "serve":
            return command[index + 2 :]
    return command[1:]


def masked(command: Sequence[str]) -> list[str]:
    """Return the command with its keys and tokens hidden."""
    shown = []
    is_secret = False
    for word in command:
        if word.startswith("--"):
            name, equals, _ = word.partition("=")
            is_secret = name.replace("_", "-") in _SECRET_FLAGS
            if is_secret and equals:
                word = f"{name}=***"
        elif is_secret:
            word = "***"
        shown.append(word)
    return shown


def become(command: Sequence[str]) -> NoReturn:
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
