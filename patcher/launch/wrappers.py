"""Look through a command's wrappers and scripts, to find what it starts and which is the server."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from patcher.errors import CannotRun
from patcher.launch.command import SHELLS, script_index
from patcher.launch.invocation import PYTHON, Invocation
from patcher.launch.script import WRITES, Shell, TooLong, script_in
from patcher.syntax.shell_words import UNSURE
from patcher.targets.install.locate import python_of

PLAIN_WRAPPERS = {"nice", "ionice", "chrt", "taskset", "numactl", "nohup", "setsid", "stdbuf"}
PLAIN_WRAPPERS |= {"time", "timeout", "tini", "dumb-init", "flock"}
"""These start the rest of their command line with the same folder and variables."""

USER_WRAPPERS = {"su", "sudo", "doas", "gosu", "su-exec", "runuser", "setpriv"}
"""These start it as another user, whose variables may differ."""

CHOOSERS = {"uv", "uvx", "conda", "mamba", "micromamba", "poetry", "pipenv", "pixi", "pdm", "hatch"}
CHOOSERS |= {"pipx", "docker", "podman", "apptainer", "singularity", "chroot", "ssh"}
"""These start it in an environment of their own choice."""

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_ENV_OPTION = re.compile(r"(-[uCS]|--unset|--chdir|--split-string)=?(.*)", re.DOTALL)
_AFTER_THE_SERVER = (WRITES, "tee", "cat", "tail", "rm")


@dataclass(frozen=True)
class Route:
    """What a command may start."""

    steps: Sequence[Invocation]
    """Every program, without its wrappers."""
    servers: Sequence[Invocation]
    """The server, once for each way to it. Where none is seen, this holds a guess."""


def route_of(command: Iterable[str], environ: Mapping[str, str], package: str) -> Route:
    """Follow a command without running it."""
    call = Invocation(tuple(command), os.getcwd(), dict(environ))
    steps = _Follower(package).steps_of(call)
    servers = _servers(steps, package) or [_guess(steps[-1] if steps else call, package)]
    return Route(steps, [_with_known_path(server) for server in servers])


def _servers(steps: Sequence[Invocation], package: str) -> list[Invocation]:
    """Return the steps that serve, else those that run the package, else a last that is Python."""
    own = [step for step in steps if step.runs(package)]
    serving = [step for step in own if re.search(r"serve|launch", " ".join(step.words[1:4]))]
    nodes = [step for step in steps if step.is_ray_start]
    if found := serving or nodes or own:
        return found
    programs = [step for step in steps if step.program not in _AFTER_THE_SERVER]
    if programs and PYTHON.fullmatch(programs[-1].program):
        return [step for step in programs if step.words == programs[-1].words]
    return []


def _guess(last: Invocation, package: str) -> Invocation:
    """Return the package's command on PATH, to stand in for a server that is not seen."""
    guess = replace(last.unclear(), is_guess=True)
    if UNSURE in last.program or last.program in CHOOSERS:
        guess = guess.unclear(last.program if last.program in CHOOSERS else "a command's output")
    steps = _Follower(package).steps_of(guess.running([package])) if guess.which(package) else []
    if steps and steps[-1].runs(package):
        return steps[-1]
    return guess.running(["python3", "-m", package])


def _with_known_path(server: Invocation) -> Invocation:
    """Mark a server as unclear if a part of its import path is not known."""
    if UNSURE in server.environ.get("PYTHONPATH", ""):
        return server.unclear("PYTHONPATH")
    if UNSURE in server.environ.get("PATH", ""):
        return server.unclear("PATH")
    return server


class _Follower:
    def __init__(self, package: str) -> None:
        self._package = package
        self._steps: list[Invocation] = []
        self._shell = Shell(self._start)

    def steps_of(self, call: Invocation) -> list[Invocation]:
        try:
            self._start(call)
        except (TooLong, RecursionError):
            raise CannotRun(
                "The command's scripts take too many steps to follow. "
                "Put `patcher run` inside them, directly in front of the server."
            ) from None
        return self._steps

    def _start(self, call: Invocation) -> None:
        """Follow a command for as long as it can be told what it starts."""
        if not call.words:
            return
        if match := _ASSIGNMENT.fullmatch(call.words[0]):
            self._start(call.setting(match[1], match[2]).running(call.words[1:]))
        elif PYTHON.fullmatch(call.program) or (call.is_ray_start and not _is_python_script(call)):
            self._steps.append(call)
        elif call.program == "env":
            self._start(_after_env(call))
        elif call.program in SHELLS:
            self._start_shell(call)
        elif call.program in ("find", "xargs") and (each := _started_for_each(call)):
            self._steps.append(call)
            self._start(each)
        elif inner := self._wrapped(call):
            self._start(inner)
        elif not self._start_file(call):
            self._steps.append(call)

    def _start_shell(self, call: Invocation) -> None:
        index = script_index(call.words)
        operands = _after_shell_options(call.words[1:])
        # A login or interactive shell reads files that may set any variable.
        options = call.words[1 : len(call.words) - len(operands)]
        if any(re.fullmatch(r"-\w*[li]\w*|--login", word) for word in options):
            call = call.unclear()
        if index and index <= len(options) + 1:
            name, *arguments = call.words[index + 1 :] or [call.words[0]]
            self._shell.follow(call, call.words[index], name, arguments)
        elif call.document and not operands:
            self._shell.follow(call, call.document, call.words[0], ())
        elif operands and (text := script_in(os.path.join(call.folder, operands[0]))):
            self._follow_file(call, text, operands[0], operands[1:])
        else:
            self._steps.append(call.unclear())

    def _start_file(self, call: Invocation) -> bool:
        """Follow a program that is a Python or a shell script. Return whether it is one."""
        file = call.which(call.words[0])
        # An earlier step may make a script executable.
        if file is None and "/" in call.words[0]:
            file = os.path.join(call.folder, call.words[0])
        text = script_in(file) if file else None
        if file is None or text is None:
            return False
        arguments = call.words[1:]
        interpreter = text[2:].partition("\n")[0].split() if text.startswith("#!") else ["sh"]
        programs = set(map(os.path.basename, interpreter))
        if any(map(PYTHON.fullmatch, programs)):
            self._start(call.running([*interpreter, file, *arguments]))
        # For a long or relocatable path, pip and uv write a script that is both shell and Python.
        elif "\n'''exec'" in text and (python := python_of(file)):
            self._start(call.running([python, file, *arguments]))
        elif programs.isdisjoint(SHELLS):
            return False
        else:
            # A program such as pip counts for what its name says, whatever it is written in.
            if "/" not in call.words[0]:
                self._steps.append(call)
            self._follow_file(call, text, file, arguments)
        return True

    def _follow_file(
        self, call: Invocation, text: str, name: str, arguments: Sequence[str]
    ) -> None:
        # A script may start itself once more, as it does to change its user.
        file = os.path.realpath(os.path.join(call.folder, name))
        if call.scripts.count(file) < 2:
            self._shell.follow(replace(call, scripts=(*call.scripts, file)), text, name, arguments)

    def _wrapped(self, call: Invocation) -> Invocation | None:
        """Return the command that a wrapper starts, if this is one."""
        is_wrapper = call.program in PLAIN_WRAPPERS | USER_WRAPPERS
        if not is_wrapper and call.program not in CHOOSERS and _is_script(call):
            return None
        for index, word in enumerate(call.words[1:], start=1):
            inner = call.running(call.words[index:])
            if word == "install" and not is_wrapper:
                return None
            if call.program in ("su", "runuser") and word == "-c":
                return call.running(["sh", *inner.words[:2]]).unclear()
            if call.program in USER_WRAPPERS and _ASSIGNMENT.fullmatch(word):
                return inner.unclear()
            if not (call.which(word) and (is_wrapper or self._is_known(inner))):
                continue
            if call.program in PLAIN_WRAPPERS:
                return inner
            return inner.unclear(call.program if call.program in CHOOSERS else "")
        return None

    def _is_known(self, call: Invocation) -> bool:
        """Return whether words among the arguments of an unknown program read as a command."""
        if call.program == self._package:
            return call.words[1:2] == ("serve",)
        is_known = call.program in ("ray", "env", *SHELLS) or PYTHON.fullmatch(call.program)
        return bool(is_known) and len(call.words) > 1


def _text_of_program(call: Invocation) -> str:
    return script_in(call.which(call.words[0]) or "") or ""


def _is_script(call: Invocation) -> bool:
    return bool(re.match(rf"#!.*\b({'|'.join(SHELLS)}|python)", _text_of_program(call)))


def _is_python_script(call: Invocation) -> bool:
    return bool(re.match(r"#!.*(python|\n'''exec')", _text_of_program(call)))


def _started_for_each(call: Invocation) -> Invocation | None:
    """Return what `find -exec` or `xargs` starts for a name, which is not known."""
    name, placeholder = f"{UNSURE}$1", "{}"
    for index, word in enumerate(call.words[1:-1], start=1):
        rest = call.words[index + 1 :]
        if word in ("-exec", "-execdir"):
            words = list(takewhile(lambda it: it not in (";", "+"), rest))
        elif call.program == "xargs" and word == "-I":
            placeholder, *words = rest
        elif call.program == "xargs" and word.startswith("-I"):
            placeholder, words = word[2:], list(rest)
        else:
            continue
        return call.running(it.replace(placeholder, name) for it in words).unclear()
    return None


def _after_env(call: Invocation) -> Invocation:
    """Return what `env` starts, with its options carried out."""
    words = list(call.words[1:])
    while words and words[0].startswith("-"):
        word = words.pop(0)
        match = _ENV_OPTION.fullmatch(word)
        if word in ("-", "-i", "--ignore-environment"):
            call = replace(call, environ={})
        elif match and words:
            option = match[1]
            value = match[2] or words.pop(0)
            if option in ("-u", "--unset"):
                kept = {name: text for name, text in call.environ.items() if name != value}
                call = replace(call, environ=kept)
            elif option in ("-C", "--chdir"):
                call = replace(call, folder=os.path.join(call.folder, value))
            else:
                words[:0] = value.split()
                if re.search(r"""["'$\\]""", value):
                    call = call.unclear("env -S")
        elif word != "--":
            call = call.unclear()
    return call.running(words)


def _after_shell_options(arguments: Sequence[str]) -> list[str]:
    """Return a shell's arguments from its script on."""
    words = list(arguments)
    while words and words[0].startswith(("-", "+")):
        # An option that ends in `o`, as in `-euo pipefail`, takes the next word.
        if re.fullmatch(r"[-+][a-z]*[oO]", words.pop(0)):
            del words[:1]
    return words
