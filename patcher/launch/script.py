"""Go through a shell script without running it, and tell which programs it may start.

Where a condition cannot be decided, every branch is taken, each with a state of its own.
"""

import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from patcher.launch.invocation import Invocation
from patcher.launch.shell_state import ShellState, Value, after_built_in, printed_by
from patcher.syntax.shell import Choice, Command, Function, Loop, Node, Script, Subshell, parse
from patcher.syntax.shell_tokens import Kind, ShellError, tokens_of
from patcher.syntax.shell_words import UNSURE, fields_of, is_unknown, value_of

WRITES = ">"
"""This is the program of the step that stands for a redirection to a file."""

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARING = ("export", "declare", "typeset", "local", "readonly")
_LARGEST_SCRIPT = 2**20
_MOST_STATES = 8
_MOST_COMMANDS = 20_000
_DEEPEST_CALL = 16


class TooLong(Exception):
    """A command takes more steps than can be followed."""


def script_in(file: str) -> str | None:
    """Return the text of a file that may be a script."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return None
    with open(file, "rb") as stream:
        content = stream.read(_LARGEST_SCRIPT)
    return None if b"\0" in content else os.fsdecode(content)


class Shell:
    """Hands each program that a script may start to `start`."""

    def __init__(self, start: Callable[[Invocation], None]) -> None:
        self._start = start
        self._commands = 0
        self._depth = 0

    def follow(self, call: Invocation, script: str, name: str, arguments: Sequence[str]) -> None:
        self._text(script, ShellState.at_start(call, name, arguments))

    def _text(self, script: str, state: ShellState) -> list[ShellState]:
        try:
            return self._call(parse(script), state)
        except ShellError:
            state = state.unclear("a script that patcher cannot read")
            self._start(state.running(["sh"]))
            return [state]

    def _call(self, body: Script, state: ShellState) -> list[ShellState]:
        """Return the states after a script or a function, which `return` ends."""
        if self._depth == _DEEPEST_CALL:
            return [state.unclear()]
        self._depth += 1
        states = self._script(body, [state])
        self._depth -= 1
        return [replace(state, has_returned=False) for state in states]

    def _script(self, nodes: Script, states: list[ShellState]) -> list[ShellState]:
        for node in nodes:
            after = []
            for state in states:
                after += [state] if state.has_returned else self._node(node, state)
            states = _fewer(after)
        return states

    def _node(self, node: Node, state: ShellState) -> list[ShellState]:
        self._commands += 1
        if self._commands > _MOST_COMMANDS:
            raise TooLong
        if isinstance(node, Command):
            return self._command(node, state)
        if isinstance(node, Subshell):
            self._script(node.body, [state])
            return [replace(state, succeeded=None)]
        if isinstance(node, Function):
            return [replace(state, functions={**state.functions, node.name: node.body})]
        if isinstance(node, Loop):
            states = [state]
            for value in self._fields(node.values, state):
                states = self._script(node.body, [it.setting(node.name, value) for it in states])
            # A `continue` or a `break` may have passed over an `exit`.
            return states or [state]
        return self._choice(node, state)

    def _choice(self, choice: Choice, state: ShellState) -> list[ShellState]:
        states = [state]
        for operator, pipeline in choice.links:
            branches = (pipeline, ()) if operator == "&&" else ((), pipeline)
            states = self._script((Choice(branches, "if"),), states)
        if choice.links:
            return states
        if choice.keyword == "if":
            states = []
            for succeeded, branch in zip((True, False), choice.branches, strict=True):
                if state.succeeded in (None, succeeded):
                    states += self._script(branch, [replace(state, succeeded=succeeded)])
            return states
        states = [it for branch in choice.branches for it in self._script(branch, [state])]
        if choice.keyword == "case":
            return [replace(it, succeeded=None) for it in states]
        # What one round of a `while` changes is a guess in the next, which may take other branches.
        guesses = _merged(states)
        return _merged([*guesses, *self._script(choice.branches[0], guesses)])

    def _command(self, command: Command, state: ShellState) -> list[ShellState]:
        document = ""
        for redirection in command.redirections:
            document += redirection.document
            if redirection.writes:
                self._start(state.running([WRITES, *self._fields([redirection.target], state)]))
        written = list(command.words)
        inner = state
        while written and (assignment := _ASSIGNMENT.fullmatch(written[0])):
            inner = self._assigned(assignment, inner)
            written.pop(0)
        if not written:
            return [replace(inner, succeeded=None)]
        if written[0] in _DECLARING:
            return [self._declared(written, state)]
        for word in command.words[: -len(written)]:
            inner = inner.exporting(word.partition("=")[0].removesuffix("+"))
        variables = dict(state.variables)
        words = self._fields(written, state, variables)
        # `${NAME:=default}` sets a variable.
        for name in variables.keys() - inner.variables.keys():
            state = state.setting(name, variables[name])
        if words[:1] in (["builtin"], ["command"]) and words[1:2] != ["-v"]:
            del words[0]
        if words in ([], ["exec"]):
            return [state]
        if (states := self._in_this_shell(words, state, inner)) is not None:
            return states
        call = inner.running(words[1:] if words[0] == "exec" else words)
        self._start(replace(call, document=document))
        return [] if words[0] == "exec" else [replace(state, succeeded=None)]

    def _in_this_shell(
        self, words: list[str], state: ShellState, inner: ShellState
    ) -> list[ShellState] | None:
        """Return the states after a command that starts no program, or else None.

        `inner` has the variables that are set in front of the command too.
        """
        program, *arguments = words
        if after := after_built_in(state, words):
            return [after]
        if program == "exit":
            return []
        if program == "return":
            return [replace(state, has_returned=True, succeeded=None)]
        if program in state.functions:
            states = self._call(state.functions[program], inner.setting("@", tuple(arguments)))
            return [it.setting("@", state.variables["@"]) for it in states]
        if program == "eval":
            script = " ".join(arguments)
            return self._text(script, inner.unclear() if is_unknown(script) else inner)
        if program in (".", "source") and arguments:
            text = script_in(os.path.join(state.call.folder, arguments[0]))
            if text is None:
                return [replace(state.unclear(), succeeded=None)]
            states = self._text(text, inner.setting("BASH_SOURCE", (arguments[0],)))
            return [
                it.setting("BASH_SOURCE", state.variables.get("BASH_SOURCE", ())) for it in states
            ]
        return None

    def _declared(self, written: list[str], state: ShellState) -> ShellState:
        """Return the state after `export` or one of its kin."""
        exports = written[0] == "export" or "-x" in written
        for word in written[1:]:
            if assignment := _ASSIGNMENT.fullmatch(word):
                state = self._assigned(assignment, state)
                names = [assignment[1]]
            else:
                names = []
                for field in self._fields([word], state):
                    name, equals, value = field.partition("=")
                    if is_unknown(name):
                        state = self._with_variables_of_files(word, state).unclear()
                    elif name.isidentifier():
                        names.append(name)
                        state = state.setting(name, value) if equals else state
            for name in names if exports else ():
                state = state.exporting(name)
        return replace(state, succeeded=True)

    def _with_variables_of_files(self, word: str, state: ShellState) -> ShellState:
        """Return the state with the variables of each file in a word such as `$(cat .env)`."""
        for name in self._fields(re.findall(r"[\w./{}$-]+", word), state):
            text = script_in(os.path.join(state.call.folder, name)) or ""
            for assignment in filter(None, map(_ASSIGNMENT.fullmatch, text.splitlines())):
                value = assignment[3].strip("'\" ")
                state = state.setting(assignment[1], value).exporting(assignment[1])
        return state

    def _assigned(self, assignment: re.Match[str], state: ShellState) -> ShellState:
        name, appends, written = assignment.groups()
        old = state.variables.get(name, "") if appends else ""
        if written.startswith("(") and written.endswith(")"):
            items = [token.text for token in tokens_of(written[1:-1]) if token.kind is Kind.WORD]
            kept = old if isinstance(old, tuple) else ()
            return state.setting(name, (*kept, *self._fields(items, state)))
        value = value_of(written, dict(state.variables), partial(self._printed, state))
        return state.setting(name, "".join(old) + value)

    def _fields(
        self, words: Sequence[str], state: ShellState, variables: dict[str, Value] | None = None
    ) -> list[str]:
        """Return the arguments that words become, with patterns of file names filled in."""
        variables = variables or dict(state.variables)
        fields = []
        for word in chain.from_iterable(map(_without_braces, words)):
            for field in fields_of(word, variables, partial(self._printed, state)):
                files = []
                if re.search("[*?]", field) and UNSURE not in field and word[-1] not in "'\"":
                    files = sorted(glob.glob(field, root_dir=state.call.folder))
                fields += files or [field]
        return fields

    def _printed(self, state: ShellState, script: str) -> str | None:
        """Return what a `$(…)` prints, where its last command is a known one."""
        calls: list[Invocation] = []
        start = self._start
        self._start = calls.append
        try:
            self._text(script, state)
        finally:
            self._start = start
        for call in calls:
            start(call)
        programs = [call for call in calls if call.program != WRITES]
        return printed_by(programs[0]) if len(programs) == 1 else None


def _without_braces(word: str) -> list[str]:
    """Return the words that one such as `vllm/{a,b}.py` stands for."""
    found = re.fullmatch(r"""([^{'"]*|"[^"]*"[^{'"]*)(?<!\$)\{([\w./-]*,[\w./,-]*)\}(.*)""", word)
    if found is None:
        return [word]
    return [found[1] + choice + found[3] for choice in found[2].split(",")]


def _fewer(states: list[ShellState]) -> list[ShellState]:
    """Return the states without repeats. Too many are merged."""
    distinct: list[ShellState] = []
    for state in states:
        if state not in distinct:
            distinct.append(state)
    if len(distinct) <= _MOST_STATES:
        return distinct
    return _merged(distinct)


def _merged(states: list[ShellState]) -> list[ShellState]:
    """Return one state for all that import from the same place."""
    groups: dict[object, ShellState] = {}
    for state in states:
        key = state.import_settings, state.has_returned
        groups[key] = groups.get(key, state).merged(state)
    return list(groups.values())
