"""What a shell knows at one point of a script, and how its built-in commands change that."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from patcher.launch.invocation import Invocation
from patcher.syntax.shell import Script
from patcher.syntax.shell_words import UNSURE, best_guess

Value = str | tuple[str, ...]

_ENVIRONMENT_MANAGERS = ("conda", "mamba", "micromamba", "module", "pyenv", "workon")
_SWITCHING = ("activate", "deactivate", "load", "shell")


@dataclass(frozen=True)
class ShellState:
    call: Invocation
    """The shell's folder, and how well it has been followed. Its words and variables are stale."""
    variables: Mapping[str, Value]
    exported: frozenset[str]
    functions: Mapping[str, Script] = field(default_factory=dict)
    exports_all: bool = False
    succeeded: bool | None = None
    """Whether the last command succeeded, or None if that is not known."""
    has_returned: bool = False

    @classmethod
    def at_start(cls, call: Invocation, name: str, arguments: Sequence[str]) -> "ShellState":
        own: dict[str, Value] = {"PWD": call.folder, "0": name, "BASH_SOURCE": (name,)}
        return cls(call, {**call.environ, **own, "@": tuple(arguments)}, frozenset(call.environ))

    @property
    def import_settings(self) -> tuple[Value | None, ...]:
        """Return the folder and the variables that decide what a later step imports."""
        return self.call.folder, self.variables.get("PATH"), self.variables.get("PYTHONPATH")

    def running(self, words: Sequence[str]) -> Invocation:
        """Return the invocation of a program by this shell."""
        environ = {}
        for name, value in self.variables.items():
            if name in self.exported and isinstance(value, str):
                environ[name] = value
        return replace(self.call, words=tuple(words), environ=environ, document="")

    def setting(self, name: str, value: Value) -> "ShellState":
        state = replace(self, variables={**self.variables, name: value})
        return state.exporting(name) if self.exports_all and name.isidentifier() else state

    def exporting(self, name: str) -> "ShellState":
        return replace(self, exported=self.exported | {name})

    def unclear(self, chooser: str = "") -> "ShellState":
        return replace(self, call=self.call.unclear(chooser))

    def merged(self, other: "ShellState") -> "ShellState":
        """Return one state for two, in which a variable that differs is only a guess."""
        variables = {**self.variables, **other.variables}
        for name, value in variables.items():
            if self.variables.get(name) == other.variables.get(name):
                continue
            if isinstance(value, str):
                variables[name] = UNSURE + value.removeprefix(UNSURE)
            else:
                variables[name] = tuple(UNSURE + item for item in value or ["$@"])
        call = other.call
        if not self.call.certain or self.call.folder != call.folder:
            call = call.unclear(self.call.chooser)
        exported = self.exported | other.exported
        return replace(other, call=call, variables=variables, exported=exported, succeeded=None)


def after_built_in(state: ShellState, words: Sequence[str]) -> ShellState | None:
    """Return the state after a command that the shell carries out itself, or else None."""
    program, *arguments = words
    operands = [word for word in arguments if not word.startswith("-")]
    if program == "!":
        return replace(state, succeeded=None if state.succeeded is None else not state.succeeded)
    state = replace(state, succeeded=True)
    if program in (":", "true", "echo", "printf", "sleep", "trap", "ulimit", "umask"):
        return state
    if program in ("[", "[[", "test"):
        return replace(state, succeeded=_tested(arguments) if state.call.certain else None)
    if program in ("wait", "false", "kill", "type", "hash", "break", "continue"):
        return replace(state, succeeded=None)
    if program in ("cd", "pushd", "popd"):
        return _after_cd(state, program, arguments)
    if program == "set":
        return _after_set(state, arguments)
    if program == "shift":
        count = int(operands[0][:9]) if operands and operands[0].isdecimal() else 1
        return state.setting("@", state.variables["@"][count:])
    if program == "unset":
        kept = {name: value for name, value in state.variables.items() if name not in operands}
        return replace(state, variables=kept)
    if program in ("read", "getopts", "mapfile", "readarray"):
        for name in filter(str.isidentifier, operands):
            state = state.setting(name, f"{UNSURE}${name}")
        return replace(state, succeeded=None)
    if program in (".", "source") and arguments and arguments[0].endswith("/bin/activate"):
        programs = os.path.dirname(os.path.join(state.call.folder, arguments[0]))
        if not os.path.isdir(best_guess(programs)):
            state = state.unclear("a venv that does not exist yet")
        return state.setting("PATH", f"{programs}{os.pathsep}{state.variables.get('PATH', '')}")
    if program in _ENVIRONMENT_MANAGERS and operands and operands[0] in _SWITCHING:
        return state.unclear(f"{program} {operands[0]}")
    return None


def printed_by(call: Invocation) -> str | None:
    """Return what one of the commands prints that scripts find their paths with, or else None."""
    operands = [word for word in call.words[1:] if not word.startswith("-")]
    if call.program == "pwd":
        return call.folder
    if len(operands) != 1 or UNSURE in operands[0]:
        return None
    (operand,) = operands
    if call.program == "dirname":
        return os.path.dirname(operand.rstrip("/")) or "."
    if call.program == "basename":
        return os.path.basename(operand.rstrip("/"))
    if call.program in ("realpath", "readlink"):
        return os.path.realpath(os.path.join(call.folder, operand))
    if call.program == "which" or call.words[:2] == ("command", "-v"):
        return call.which(operand)
    return None


def _tested(arguments: Sequence[str]) -> bool | None:
    """Return the result of a test of known strings. Files may change before the test runs."""
    if any(re.search(f"[{UNSURE}*?]", word) for word in arguments):
        return None
    match [word for word in arguments if word not in ("]", "]]")]:
        case ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case [left, "=" | "==" | "!=" as operator, right]:
            return (left == right) == (operator != "!=")
    return None


def _after_cd(state: ShellState, program: str, arguments: Sequence[str]) -> ShellState:
    names = [word for word in arguments if word not in ("--", "-P", "-L")]
    if program == "popd" or names == ["-"]:
        name = state.variables.get("OLDPWD", UNSURE)
    else:
        name = names[0] if names else state.variables.get("HOME", UNSURE)
    # The folder keeps its marks, so that a step in it can be seen to be inside a package.
    folder = os.path.normpath(os.path.join(state.call.folder, str(name)))
    if not os.path.isdir(best_guess(folder)) or UNSURE in folder:
        state = replace(state.unclear(), succeeded=None)
    state = state.setting("OLDPWD", state.call.folder).setting("PWD", folder)
    return replace(state, call=replace(state.call, folder=folder))


def _after_set(state: ShellState, arguments: Sequence[str]) -> ShellState:
    words = list(arguments)
    while words and words[0].startswith(("-", "+")):
        option = words.pop(0)
        if option == "--":
            return state.setting("@", tuple(words))
        long_name = words.pop(0) if option.endswith("o") and words else ""
        if "a" in option or long_name == "allexport":
            state = replace(state, exports_all=option.startswith("-"))
    return state.setting("@", tuple(words)) if words else state
