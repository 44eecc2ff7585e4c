"""Look through a command's wrappers and scripts, to find the packages that the server imports."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from string import Template

from patcher.errors import CannotRun
from patcher.launch.command import script_index
from patcher.targets.install.locate import python_of

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PYTHON_OPTION = re.compile(r"-([bBdEiIOPqRsSuvx]*)(?:([cmWX])(.*))?", re.DOTALL)
_ENV_OPTION = re.compile(r"(-[uCS]|--unset|--chdir|--split-string)=?(.*)", re.DOTALL)

_PLAIN_WRAPPERS = {"exec", "nice", "ionice", "chrt", "taskset", "numactl", "nohup", "setsid"}
_PLAIN_WRAPPERS |= {"stdbuf", "time", "timeout", "tini", "dumb-init"}
"""These start the rest of their command line with the same folder and variables."""

_PLAIN_STEPS = {"set", "echo", "printf", "sleep", "mkdir", "ulimit", "umask", "exit", "ray"}
"""These leave a script's folder and variables alone, and install nothing."""

_TIMEOUT_SECONDS = 60
_ANSWER = "patcher-answer:"
# Under -c the import path starts with "", unless an option such as -I or -P forbids that.
_QUESTION = f"""
import sys
has_first = sys.path[:1] == [""]
del sys.path[:has_first]
import importlib.util, json, os
sys.path[:0] = sys.argv[1:2] if has_first else []
specs = dict((name, importlib.util.find_spec(name)) for name in sys.argv[2:])
files = dict((n, os.path.abspath(s.origin)) for n, s in specs.items() if s and s.origin)
print("\\n{_ANSWER}" + json.dumps(files))
"""


@dataclass(frozen=True)
class Invocation:
    """A program with its arguments, and the folder and variables that it starts with."""

    words: tuple[str, ...]
    folder: str
    environ: Mapping[str, str]
    certain: bool = True
    """This is false if something on the way could start another Python than the one it seems to."""
    reinstalls: bool = False
    """This is true if an earlier step of a script installs the main package anew."""

    @property
    def program(self) -> str:
        """Return the name of the program, without its folder."""
        if not self.words:
            return ""
        return os.path.basename(self.words[0])

    @property
    def is_ray_start(self) -> bool:
        """Return whether this starts a node of Ray, whose workers import vLLM but take no flags."""
        for index, word in enumerate(self.words[:2]):
            if os.path.basename(word) == "ray":
                return "start" in self.words[index + 1 :]
        return False

    @property
    def python(self) -> str | None:
        """Return the path of the program if it is a Python."""
        if not _PYTHON.fullmatch(self.program):
            return None
        return self.which(self.words[0])

    def which(self, program: str) -> str | None:
        """Return the file that a program's name stands for."""
        if "/" in program:
            return shutil.which(os.path.join(self.folder, program))
        folders = [os.path.join(self.folder, path) for path in os.get_exec_path(self.environ)]
        return shutil.which(program, path=os.pathsep.join(folders))

    def imported_folders(self, packages: Iterable[str]) -> dict[str, str]:
        """Ask the Python where it finds each package, without importing any."""
        python = self.python
        if python is None:
            return {}
        options, first_on_path = self._python_options()
        command = [python, *options, "-B", "-c", _QUESTION, first_on_path, *packages]
        failure = f"Cannot ask {python} what the server would import"
        try:
            answer = subprocess.run(
                command,
                cwd=self.folder,
                env=self.environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except OSError as error:
            raise CannotRun(f"{failure}: {error.strerror}. Check the command.") from error
        except subprocess.TimeoutExpired as error:
            raise CannotRun(f"{failure}: no answer in {_TIMEOUT_SECONDS} s.") from error
        # Start-up hooks may print too.
        for line in os.fsdecode(answer.stdout).splitlines():
            if line.startswith(_ANSWER):
                files = json.loads(line.removeprefix(_ANSWER))
                return {name: file.removesuffix("/__init__.py") for name, file in files.items()}
        raise CannotRun(f"{failure}: it did not answer as a Python would. Check that it starts.")

    def _python_options(self) -> tuple[list[str], str]:
        """Return the Python's options that affect imports, and the folder it searches first."""
        options: list[str] = []
        words = iter(self.words[1:])
        for word in words:
            match = _PYTHON_OPTION.fullmatch(word)
            if match is None:
                script = os.path.realpath(os.path.join(self.folder, word))
                return options, os.path.dirname(script)
            switches, option, value = match.groups()
            options += [f"-{switch}" for switch in switches if switch in "EIPsS"]
            if option in ("c", "m"):
                break
            if option and not value:
                next(words, None)
        return options, self.folder

    def running(self, words: Iterable[str]) -> "Invocation":
        """Return the invocation of another program from the same place."""
        return replace(self, words=tuple(words))

    def setting(self, name: str, value: str) -> "Invocation":
        return replace(self, environ={**self.environ, name: value})


def server_invocation(
    command: Iterable[str], environ: Mapping[str, str], package: str
) -> Invocation:
    """Return the Python that a command ends in. If that cannot be told, return a guess."""
    server = _unwrap(Invocation(tuple(command), os.getcwd(), dict(environ)), package)
    if _PYTHON.fullmatch(server.program) or server.is_ray_start:
        return server
    guess = replace(server, certain=False)
    if guess.which(package):
        return _unwrap(guess.running([package]), package)
    return guess.running(["python3", "-m", package])


def _unwrap(call: Invocation, package: str) -> Invocation:
    """Follow a command for as long as it can be told what it starts."""
    if not call.words or _PYTHON.fullmatch(call.program):
        return call
    if match := _ASSIGNMENT.fullmatch(call.words[0]):
        return _unwrap(call.setting(match[1], match[2]).running(call.words[1:]), package)
    if call.program == "env":
        return _unwrap(_after_env(call), package)
    if index := script_index(call.words):
        return _in_script(call, index, package)
    if interpreter := _interpreter_of(call, package):
        return interpreter
    for index, word in enumerate(call.words[1:], start=1):
        inner = call.running(call.words[index:])
        is_known = inner.program in (package, "ray", "env") or script_index(inner.words)
        if (is_known or _PYTHON.fullmatch(inner.program)) and call.which(word):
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
        elif word != "--":
            call = replace(call, certain=False)
    return call.running(words)


def _interpreter_of(call: Invocation, package: str) -> Invocation | None:
    """Return the Python that runs the program, if the program is a Python script."""
    script = call.which(call.words[0])
    if script is None or not os.access(script, os.R_OK):
        return None
    with open(script, "rb") as stream:
        head = os.fsdecode(stream.read(4096))
    if not head.startswith("#!"):
        return None
    words = head[2:].partition("\n")[0].split()
    if any(_PYTHON.fullmatch(os.path.basename(word)) for word in words):
        return _unwrap(call.running([*words, script, *call.words[1:]]), package)
    # For a long or relocatable path, pip and uv write a script that is both shell and Python.
    if "\n'''exec'" in head and (python := python_of(script)):
        return call.running([python, script, *call.words[1:]])
    return None


def _in_script(shell: Invocation, index: int, package: str) -> Invocation:
    """Return the step of a `-c` script that runs the server, or else its last step."""
    script = shell.words[index]
    arguments = shell.words[index + 2 :]
    # A login or interactive shell reads files that may set any variable.
    if any(re.fullmatch(r"-\w*[li]\w*|--login", word) for word in shell.words[1:index]):
        shell = replace(shell, certain=False)
    server = None
    last = shell.running(())
    for step in _steps(script):
        words: list[str] = []
        for word in step:
            if word in ("$@", "${@}"):
                words += arguments
            else:
                words.append(_expanded(word, shell.environ, shell.folder))
        if any(re.search(r"[$`]", word) for word in takewhile(_is_not_option, words)):
            shell = replace(shell, certain=False)
        last = _unwrap(shell.running(words), package)
        if _names_package(last, package):
            server = last
        shell = _after_step(shell, words)
        if _installs(words, package):
            shell = replace(shell, reinstalls=True)
    return server or last


def _steps(script: str) -> list[list[str]]:
    """Return the words of each simple command of a script, or nothing if it does not parse."""
    # The lexer's own comments would swallow the end of their line too.
    script = re.sub(r"(?m)^\s*#.*", "", script).replace("\\\n", "")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|\n")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    steps: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(";&|\n"):
                steps.append([])
            else:
                steps[-1].append(word)
    except ValueError:
        return []
    return [step for step in steps if step and not step[0].startswith("#")]


def _after_step(shell: Invocation, words: list[str]) -> Invocation:
    """Return the shell's folder and variables after one step of its script."""
    if not words:
        return shell
    program, *arguments = words
    if program == "cd" and len(arguments) == 1:
        folder = os.path.join(shell.folder, arguments[0])
        if os.path.isdir(folder):
            return replace(shell, folder=folder)
    elif program in (".", "source") and arguments and arguments[0].endswith("/bin/activate"):
        programs = os.path.dirname(os.path.join(shell.folder, arguments[0]))
        return shell.setting("PATH", os.pathsep.join([programs, *os.get_exec_path(shell.environ)]))
    elif program == "export" or all(map(_ASSIGNMENT.fullmatch, words)):
        # A variable that a script sets is taken to be exported, as those that matter here are.
        for match in filter(None, map(_ASSIGNMENT.fullmatch, words)):
            shell = shell.setting(match[1], match[2])
        return shell
    elif program in _PLAIN_STEPS:
        return shell
    return replace(shell, certain=False)


def _installs(words: list[str], package: str) -> bool:
    """Return whether a step is one such as `pip install -U vllm`."""
    if "install" not in words:
        return False
    requirement = re.compile(rf"(.*/)?{package}(-\d.*\.whl|\.git.*|[\[=<>~!@ ].*)?", re.IGNORECASE)
    return any(map(requirement.fullmatch, words[words.index("install") :]))


def _expanded(word: str, environ: Mapping[str, str], folder: str) -> str:
    """Return a word with its plain variables filled in. One that is unset is empty."""
    values = dict.fromkeys(re.findall(r"\w+", word), "") | dict(environ) | {"PWD": folder}
    word = Template(word).safe_substitute(values)
    return re.sub(r"(?<![^=:])~(?![^/:])", lambda _: environ.get("HOME", "~"), word)


def _is_not_option(word: str) -> bool:
    return not word.startswith("--") and word != "serve"


def _names_package(call: Invocation, package: str) -> bool:
    """Return whether a Python runs the package's own command or one of its modules."""
    if not _PYTHON.fullmatch(call.program):
        return False
    return any(os.path.basename(word).split(".")[0] == package for word in call.words[1:4])
