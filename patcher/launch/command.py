"""The server's command: which of its words vLLM gets, how a log may show it, and starting it."""

import os
import re
import signal
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from patcher.errors import LaunchRefused

SHELLS = ("sh", "bash", "dash", "zsh")

# vLLM takes any abbreviation of --api-key and --hf-token.
_SECRET_FLAG = re.compile(r"--(?:ap(?:i(?:[-_](?:k(?:ey?)?)?)?)?|hf[-_]t(?:o(?:k(?:en?)?)?)?)")
_SECRET_NAME = r"(?i:(?:\w*_)?(?:(?:API)?KEYS?|TOKEN|SECRET|PASSWORD)(?:_\w*)?)"
_SHELL_WORD = r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s;&|"'\\])+"""
_GAP = r"(?:[ \t]|\\\n)+"
_SECRET_IN_SCRIPT = re.compile(
    rf"""((?<!\w){_SECRET_NAME}=|{_SECRET_FLAG.pattern}(?:=|["']?{_GAP}))"""
    rf"""(?:\$\([^)]*\)|{_SHELL_WORD}|["'].*)"""
)
_SECRET_DEFAULT = re.compile(rf"(\$\{{{_SECRET_NAME}:?[-=])[^}}]+")
_SECRET_IN_JSON = re.compile(rf'("{_SECRET_NAME}"\s*:\s*")(?:\\.|[^"\\])*')
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")
_FURTHER_KEYS = re.compile(
    rf"""({_SECRET_FLAG.pattern}(?:=|["']?{_GAP})\*\*\*)(?:{_GAP}(?!--){_SHELL_WORD})+"""
)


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


def masked(command: Sequence[str]) -> list[str]:
    """Return the command with its keys and tokens hidden."""
    shown = []
    follows_secret_flag = False
    for word in command:
        name, equals, _ = word.partition("=")
        if word.startswith("--"):
            follows_secret_flag = bool(_SECRET_FLAG.fullmatch(name))
        elif follows_secret_flag:
            shown.append("***")
            continue
        if equals and (_SECRET_FLAG.fullmatch(name) or _is_secret_assignment(name, shown)):
            shown.append(f"{name}=***")
        else:
            # The word may be a script, with flags and assignments of its own.
            script = _SECRET_IN_SCRIPT.sub(r"\1***", _SECRET_DEFAULT.sub(r"\1***", word))
            script = _SECRET_IN_JSON.sub(r"\1***", _PASSWORD_IN_URL.sub(r"\1***", script))
            shown.append(_FURTHER_KEYS.sub(r"\1", script))
    return shown


def is_secret(name: str) -> bool:
    """Return whether a flag or a variable of this name holds a key or a token."""
    return bool(_SECRET_FLAG.fullmatch(name) or re.fullmatch(_SECRET_NAME, name))


def _is_secret_assignment(name: str, words_before: Sequence[str]) -> bool:
    """Return whether a word that starts with `name=` sets a secret, and is not a script."""
    is_script = bool(words_before) and bool(re.fullmatch(r"-[a-z]*c[a-z]*", words_before[-1]))
    return not is_script and bool(re.fullmatch(_SECRET_NAME, name))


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
            f"Cannot start {masked(command)[0]}: {error.strerror}. The patches are in place. "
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
