"""Look through a command's wrappers and scripts, to find the Python that runs the server."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from patcher.launch.command import SHELLS, script_index
from patcher.launch.invocation import PYTHON, Invocation
from patcher.launch.script import expanded, steps_of
from patcher.targets.install.locate import python_of

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_ENV_OPTION = re.compile(r"(-[uCS]|--unset|--chdir|--split-string)=?(.*)", re.DOTALL)

_PLAIN_WRAPPERS = {"exec", "nice", "ionice", "chrt", "taskset", "numactl", "nohup", "setsid"}
_PLAIN_WRAPPERS |= {"stdbuf", "time", "timeout", "tini", "dumb-init"}
"""These start the rest of their command line with the same folder and variables."""

_UNCLEAR_STEPS = {".", "source", "eval", "conda", "mamba", "micromamba", "module", "declare"}
_UNCLEAR_STEPS |= {"cd", "pushd", "popd", "unset", "shift", "for", "case", "else", "elif"}
_UNCLEAR_STEPS |= {"readonly", "typeset", "builtin"}
"""These may change a script's folder or variables in a way that cannot be followed."""

_LARGEST_SCRIPT = 2**16


def server_invocation(
    command: Iterable[str], environ: Mapping[str, str], package: str
) -> Invocation:
    """Return the Python that a command ends in. If that cannot be told, return a guess."""
    server = _unwrap(Invocation(tuple(command), os.getcwd(), dict(environ)), package)
    if PYTHON.fullmatch(server.program) or server.is_ray_start:
        return server
    guess = replace(server, certain=False, is_guess=True)
    if guess.which(package):
        return _unwrap(guess.running([package]), package)
    return guess.running(["python3", "-m", package])


def _unwrap(call: Invocation, package: str) -> Invocation:
    """Follow a command for as long as it can be told what it starts."""
    if not call.words or PYTHON.fullmatch(call.program):
        return call
    if match := _ASSIGNMENT.fullmatch(call.words[0]):
        return _unwrap(call.setting(match[1], match[2]).running(call.words[1:]), package)
    if call.program == "env":
        return _unwrap(_after_env(call), package)
    if index := script_index(call.words):
        # A login or interactive shell reads files that may set any variable.
        if any(re.fullmatch(r"-\w*[li]\w*|--login", word) for word in call.words[1:index]):
            call = replace(call, certain=False)
        return _in_script(call, call.words[index], call.words[index + 2 :], package)
    if server := _in_file(call, package):
        return server
    for index, word in enumerate(call.words[1:], start=1):
        inner = call.running(call.words[index:])
        # The package's name alone, as in `pip show vllm`, starts nothing.
        is_server = inner.program == package and len(inner.words) > 1
        is_known = is_server or inner.program in ("ray", "env") or script_index(inner.words)
        if (is_known or PYTHON.fullmatch(inner.program)) and call.which(word):
            wrappers = filter(call.which, call.words[1:index])
            names = {call.program, *map(os.path.basename, wrappers)}
            return _unwrap(
                replace(inner, certain=call.certain and names <= _PLAIN_WRAPPERS), package
            )
    return call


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
                    call = replace(call, certain=False)
        elif word != "--":
            call = replace(call, certain=False)
    return call.running(words)


def _in_file(call: Invocation, package: str) -> Invocation | None:
    """Return the Python that runs a Python script, or the server that a shell script starts."""
    file = call.which(call.words[0])
    arguments = call.words[1:]
    is_given_to_shell = call.program in SHELLS and bool(arguments)
    if is_given_to_shell:
        name, *rest = _after_shell_options(arguments) or [""]
        file = os.path.join(call.folder, name)
        arguments = tuple(rest)
    if not (file and os.path.isfile(file) and os.access(file, os.R_OK)) or file in call.scripts:
        return None
    with open(file, "rb") as stream:
        text = os.fsdecode(stream.read(_LARGEST_SCRIPT))

    interpreter = []
    if text.startswith("#!"):
        interpreter = text[2:].partition("\n")[0].split()
    programs = set(map(os.path.basename, interpreter))
    if any(map(PYTHON.fullmatch, programs)):
        return _unwrap(call.running([*interpreter, file, *arguments]), package)
    # For a long or relocatable path, pip and uv write a script that is both shell and Python.
    if "\n'''exec'" in text and (python := python_of(file)):
        return call.running([python, file, *arguments])
    if is_given_to_shell or not programs.isdisjoint(SHELLS):
        shell = replace(call, scripts=(*call.scripts, file))
        server = _in_script(shell, text, arguments, package)
        if _names_package(server, package) or (server.is_ray_start and not call.is_ray_start):
            return server
    return None


def _after_shell_options(arguments: Sequence[str]) -> list[str]:
    """Return a shell's arguments from its script's file on."""
    words = list(arguments)
    while words and words[0].startswith(("-", "+")):
        # An option that ends in `o`, as in `-euo pipefail`, takes the next word.
        if re.fullmatch(r"[-+][a-z]*[oO]", words.pop(0)):
            del words[:1]
    return words


def _in_script(
    shell: Invocation, script: str, arguments: Sequence[str], package: str
) -> Invocation:
    """Return the last step of a script that runs the server, or else its last step."""
    # The lines of a function or a here-document are not run where they stand.
    if re.search(r"<<|\(\)", script):
        shell = replace(shell, certain=False)
    server: Invocation | None = None
    last = shell.running(())
    outer_shells = []
    for step in steps_of(script):
        if step.words == ["("]:
            outer_shells.append(shell)
        elif step.words == [")"] and outer_shells:
            shell = outer_shells.pop()
        else:
            words = expanded(step.words, {**shell.environ, "PWD": shell.folder}, arguments)
            if _has_unknown_value(words):
                shell = replace(shell, certain=False)
            last = _unwrap(shell.running(words), package)
            if _names_package(last, package):
                # Only one server is checked, which vouches for another only in the same place.
                if server and not (server.certain and _same_place(server, last)):
                    last = replace(last, certain=False)
                server = last
            before = shell
            shell = _after_step(shell, words, package)
            if step.is_conditional and _import_settings(shell) != _import_settings(before):
                shell = replace(shell, certain=False)
    return server or last


def _after_step(shell: Invocation, words: list[str], package: str) -> Invocation:
    """Return the shell's folder and variables after one step of its script."""
    if not words:
        return shell
    program, *arguments = words
    if program in ("cd", "pushd") and arguments:
        folder = os.path.join(shell.folder, arguments[0])
        if os.path.isdir(folder):
            return replace(shell, folder=folder)
    if program in (".", "source") and arguments and arguments[0].endswith("/bin/activate"):
        programs = os.path.dirname(os.path.join(shell.folder, arguments[0]))
        return shell.setting("PATH", os.pathsep.join([programs, *os.get_exec_path(shell.environ)]))
    if program == "export" or all(map(_ASSIGNMENT.fullmatch, words)):
        # A variable that a script sets is taken to be exported, as those that matter here are.
        for match in filter(None, map(_ASSIGNMENT.fullmatch, words)):
            shell = shell.setting(match[1], match[2])
    if _installs(words, package):
        return replace(shell, reinstalls=True)
    appends_to_path = any(word.startswith(("PATH+=", "PYTHONPATH+=")) for word in words)
    if program in _UNCLEAR_STEPS or appends_to_path:
        return replace(shell, certain=False)
    return shell


def _import_settings(shell: Invocation) -> tuple[str | None, ...]:
    """Return the folder and the variables that decide what a later step imports."""
    return shell.folder, shell.environ.get("PATH"), shell.environ.get("PYTHONPATH")


def _installs(words: list[str], package: str) -> bool:
    """Return whether a step is one such as `pip install -U vllm`."""
    if "install" not in words:
        return False
    requirement = re.compile(rf"(.*/)?{package}(-\d.*\.whl|\.git.*|[\[=<>~!@ ].*)?", re.IGNORECASE)
    return any(map(requirement.fullmatch, words[words.index("install") :]))


def _has_unknown_value(words: list[str]) -> bool:
    """Return whether a word before the server's own arguments could not be expanded."""
    before = takewhile(lambda word: word != "serve" and not word.startswith("--"), words)
    return any(re.search(r"[$`]", word) for word in before)


def _same_place(one: Invocation, other: Invocation) -> bool:
    """Return whether two Pythons import from the same folders."""
    if one.environ.get("PYTHONPATH") != other.environ.get("PYTHONPATH"):
        return False
    return (one.python, one.first_on_path) == (other.python, other.first_on_path)


def _names_package(call: Invocation, package: str) -> bool:
    """Return whether a Python runs the package's own command or one of its modules."""
    if not PYTHON.fullmatch(call.program):
        return False
    _, entry = call.python_arguments()
    return os.path.basename(entry).split(".")[0] == package
