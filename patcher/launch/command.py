"""The server's command: where a shell's script is in it, and which of its words vLLM gets."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

SHELLS = ("sh", "bash", "dash", "zsh")


def script_index(command: Sequence[str]) -> int | None:
    """Return where the script is in a command such as `sh -c SCRIPT`, or None for any other."""
    if Path(command[0]).name not in SHELLS:
        return None
    for index, option in enumerate(command[:-1]):
        if re.fullmatch(r"-[a-z]*c[a-z]*", option):
            if command[index + 1] == "--" and index + 2 < len(command):
                return index + 2
            return index + 1
    return None


def hides_flags(command: Sequence[str]) -> bool:
    """Return whether the command has a shell's `-c` script that ignores the arguments after it."""
    for start in range(len(command)):
        shell = command[start:]
        if index := script_index(shell):
            # The word after the script becomes its $0, which would swallow a flag.
            rest = shell[index + 1 :]
            return not rest or bool(re.match(r"--\w", rest[0])) or "$@" not in shell[index]
    return False


def server_arguments(command: Sequence[str]) -> Sequence[str]:
    """Return the arguments that vLLM gets, without those of a wrapper such as `numactl`."""
    if hides_flags(command):
        return ()
    for index, (program, subcommand) in enumerate(pairwise(command)):
        if Path(program).name == "vllm" and subcommand == "serve":
            return command[index + 2 :]
    return command[1:]
