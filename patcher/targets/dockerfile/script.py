"""Follow the shell script of a RUN: its variables, its working folder and its branches.

A command is taken to succeed, unless the script tests whether it did.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from patcher.syntax.shell import Choice, Command, Loop, Node, Script, Subshell, parse
from patcher.syntax.shell_tokens import ShellError, tokens_of
from patcher.syntax.shell_words import UNSURE, best_guess, fields_of, value_of
from patcher.targets.dockerfile.call import Call, Run
from patcher.targets.dockerfile.patterns import has_wildcard, matching
from patcher.targets.dockerfile.programs import follow, unwrapped
from patcher.targets.dockerfile.variables import MAX_VALUE_LENGTH

MAX_COMMANDS = 5000

Status = bool | None
"""Whether a command succeeds, or None if that is not known."""

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_DECLARATIONS = ("export", "local", "readonly", "declare")
_SETS_ONLY_VARIABLES = re.compile(r"/etc/[\w-]+-release|.*/(\.cargo|\.local/bin)/env")
_QUESTIONS = re.compile(r"e?grep|which|command|type|cmp|diff|ls|id|getent|python[\d.]*|pip[\d.]*")
_NOT_KNOWN = f"{UNSURE}$_"
_SET_ELSEWHERE = """
    BASH_VERSION DISTRIB_CODENAME DISTRIB_RELEASE EUID HOSTNAME HOSTTYPE HTTPS_PROXY HTTP_PROXY ID
    ID_LIKE MACHTYPE OLDPWD OSTYPE RANDOM UBUNTU_CODENAME UID VERSION_CODENAME
    VERSION_ID http_proxy https_proxy
    """.split()  # noqa: SIM905
"""Variables that a shell, a builder or /etc/os-release may set. Any other starts empty."""


def follow_command(run: Run, words: Sequence[str], variables: dict[str, str], folder: str) -> None:
    """Record what the command of a RUN does."""
    for mount in run.step.values_of("--mount"):
        variables = variables | dict.fromkeys(re.findall(r"\benv=(\w+)", mount), _NOT_KNOWN)
    _Shell(run, dict(variables), folder).call(Call(run, words, variables, folder), is_last=True)


@dataclass
class _Shell:
    run: Run
    variables: dict[str, str]
    folder: str
    may_not_run: bool = False
    may_fail: bool = False
    has_ended: bool = False

    def script(self, text: str, *, is_last: bool) -> Status:
        try:
            nodes = parse(text)
        except ShellError as error:
            self._call_of(["sh"]).doubt("", f"has a script that cannot be read, since {error}")
            return None
        # What is in the background may not end in time, and what it sets does not last.
        count = _count_up_to_background(text, nodes)
        if count:
            self._maybe(nodes[:count], ())
        return self._sequence(nodes[count:], is_last=is_last)

    def call(self, call: Call, *, is_last: bool = False) -> Status:
        """Follow a program that the shell starts."""
        call = unwrapped(call)
        if not call.words:
            return None
        inner = replace(self, variables=dict(call.variables), folder=call.folder)
        if call.program == "bash":
            inner._follow_bash_env(call)
        if call.program in _SHELLS and (text := _inline_script(call)) is not None:
            return inner.script(text, is_last=is_last)
        follow(call)
        is_question = _QUESTIONS.fullmatch(call.program) and "install" not in call.words
        return None if is_question or call.may_fail else True

    def _follow_bash_env(self, call: Call) -> None:
        """Follow the file that bash runs before its script. The base's own is trusted."""
        name = call.variables.get("BASH_ENV")
        if not name or self._follow_built_in(call.of(["source", name])):
            return
        path = call.path(name)
        if name != self.run.base_variables.get("BASH_ENV") or call.files.is_touched_by_build(path):
            reason = f"runs {best_guess(name)}, which BASH_ENV names"
            call.of(["source", name]).doubt("", reason, reads=[path])

    def _sequence(self, nodes: Script, *, is_last: bool = False) -> Status:
        """Follow nodes in turn. With `is_last`, the build fails if the last of them does."""
        status: Status = True
        may_fail = self.may_fail
        for index, (node, is_tested) in enumerate(zip(nodes, _tested(nodes), strict=True)):
            if self.has_ended:
                break
            self.may_fail = may_fail or is_tested
            status = self._node(node, status, is_last and index == len(nodes) - 1)
        self.may_fail = may_fail
        return status

    def _node(self, node: Node, status: Status, is_last: bool) -> Status:
        self.run.commands += 1
        if self.run.commands > MAX_COMMANDS:
            raise self.run.step.error(
                f"the limit is {MAX_COMMANDS:,} commands in a RUN. Move them into a script."
            )
        if isinstance(node, Command):
            return self._command(node, status, is_last)
        if isinstance(node, Subshell):
            inner = replace(self, variables=dict(self.variables))
            inner._sequence(node.body, is_last=is_last)
            return None
        if isinstance(node, Loop):
            self._loop(node)
        elif isinstance(node, Choice) and node.links:
            return self._chain(node.links, status, is_last)
        elif isinstance(node, Choice) and node.keyword == "if" and status is not None:
            return self._sequence(node.branches[not status], is_last=is_last)
        elif isinstance(node, Choice):
            self._maybe(*node.branches)
        return True  # A function is followed nowhere: its call is that of an unknown program.

    def _chain(self, links: Sequence[tuple[str, Script]], status: Status, is_last: bool) -> Status:
        """Follow the pipelines after `&&` and `||`."""
        may_fail = self.may_fail
        operators = [operator for operator, _ in links]
        index = 0
        while index < len(links) and not self.has_ended:
            operator, pipeline = links[index]
            index += 1
            is_rescued = "||" in operators[index:]
            self.may_fail = may_fail or is_rescued
            if status is None and operator == "&&" and is_last and not self.may_fail:
                status = True  # Otherwise there would be no image.
            if status is not None:
                if status == (operator == "&&"):
                    status = self._sequence(pipeline, is_last=is_last and not is_rescued)
                continue
            while operator == "&&" and operators[index : index + 1] == ["&&"]:
                pipeline += links[index][1]
                index += 1
            succeeds = self._maybe(pipeline, ())
            status = succeeds if operator == "||" else None
        self.may_fail = may_fail
        return status

    def _maybe(self, *branches: Script) -> Status:
        """Follow branches of which one runs. What they leave different is no longer known."""
        ends = []
        statuses = set()
        for branch in branches:
            inner = replace(self, variables=dict(self.variables), may_not_run=True)
            statuses.add(inner._sequence(branch))
            ends.append(inner)
        for name in {name for end in ends for name in end.variables}:
            values = {end.variables.get(name, "") for end in ends}
            self.variables[name] = values.pop() if len(values) == 1 else _NOT_KNOWN
        if any(end.folder != self.folder for end in ends):
            self.folder = _NOT_KNOWN
        self.may_not_run |= any(end.has_ended for end in ends)
        return True if statuses == {True} else None

    def _loop(self, loop: Loop) -> None:
        for value in self._fields(loop.values):
            call = self._call_of([value])
            values = [value]
            if has_wildcard(value) and not call.files.makers_of(call.absolute(value)):
                values = matching(call.absolute(value), call.files.disk) or values
            for each in values:
                self.variables[loop.name] = each
                self._maybe(loop.body)

    def _command(self, command: Command, status: Status, is_last: bool) -> Status:
        if command.words == ("!",):
            return None if status is None else not status
        words = list(command.words)
        own: dict[str, str] = {}
        while words and _ASSIGNMENT.fullmatch(words[0]):
            own |= self._assigned(words.pop(0))
        if words and words[0] in _DECLARATIONS:
            for word in filter(_ASSIGNMENT.fullmatch, words[1:]):
                self.variables |= self._assigned(word)
            return True
        call = self._call_of(self._fields(words) or [":"])
        call = replace(call, variables=self.variables | own)
        for redirection in command.redirections:
            if redirection.writes:
                call.may_write(self._fields([redirection.target]))
            elif redirection.operator.endswith(("<<", "<<-")) and redirection.document:
                call = replace(call, stdin=redirection.document)
        if not words:
            self.variables |= own
        if call.words[0] in ("[", "[[", "test"):
            return _test([word for word in call.words[1:] if word not in ("]", "]]")])
        if call.words[0] in ("true", ":", "false"):
            return call.words[0] != "false"
        if self._follow_built_in(call):
            return True
        return self.call(call, is_last=is_last)

    def _follow_built_in(self, call: Call) -> bool:
        """Follow a command that changes the shell itself, and return whether it is one."""
        name = call.words[0]
        operands = [word for word in call.words[1:] if not word.startswith("-")]
        if name in ("cd", "pushd", "popd"):
            self.folder = call.inside(operands[0]).folder if operands else _NOT_KNOWN
        elif name == "exit":
            # Any other code ends the build, and so there is no image to be wrong about.
            self.has_ended = operands in ([], ["0"])
        elif name in ("break", "continue"):
            self.may_not_run = True
        elif name in ("read", "unset"):
            self.variables |= dict.fromkeys(operands, _NOT_KNOWN if name == "read" else "")
        elif name in (".", "source") and operands and operands[0].endswith("/bin/activate"):
            venv = call.absolute(operands[0]).removesuffix("/bin/activate")
            path = f"{venv}/bin:{self.variables.get('PATH', '')}"
            self.variables |= {"VIRTUAL_ENV": venv, "PATH": path}
        elif name in (".", "source") and operands:
            return bool(_SETS_ONLY_VARIABLES.fullmatch(operands[0]))
        else:
            return False
        return True

    def _assigned(self, word: str) -> dict[str, str]:
        assignment = _ASSIGNMENT.fullmatch(word)
        assert assignment is not None
        name, appends, text = assignment.groups()
        value = value_of(text, self._scope(), self._substitute)
        if appends:
            value = self.variables.get(name, "") + value
        if text.startswith("(") or len(value) > MAX_VALUE_LENGTH:
            value = _NOT_KNOWN
        return {name: value}

    def _fields(self, words: Sequence[str]) -> list[str]:
        fields = []
        for word in words:
            if word.startswith(("<(", ">(")):
                self._substitute(word[2:-1])
            fields += fields_of(word, self._scope(), self._substitute)
        return fields

    def _scope(self) -> dict[str, str | tuple[str, ...]]:
        scope: dict[str, str | tuple[str, ...]] = dict.fromkeys(_SET_ELSEWHERE, _NOT_KNOWN)
        scope |= {"HOME": "/root", "@": (_NOT_KNOWN,) * 9}
        return scope | self.variables | {"PWD": self.folder or "/"}

    def _substitute(self, text: str) -> str | None:
        """Follow a `$(…)`, and return what it prints if that is known."""
        if text.strip() == "pwd":
            return self.folder or "/"
        if re.fullmatch(r"\s*mktemp( -\w+)*\s*", text):
            return f"/tmp/tmp.{self.run.step.line}.{self.run.commands}"
        replace(self, variables=dict(self.variables), may_fail=True).script(text, is_last=False)
        return None

    def _call_of(self, words: Sequence[str]) -> Call:
        variables = dict(self.variables)
        return Call(self.run, words, variables, self.folder, None, self.may_not_run, self.may_fail)


def _count_up_to_background(text: str, nodes: Script) -> int:
    """Return how many of a script's nodes come before its last `&`, which the tree lacks."""
    ends = [token.end for token in tokens_of(text) if token.text == "&"]
    if not ends:
        return 0
    try:
        return len(parse(text[: ends[-1]]))
    except ShellError:  # The `&` is inside a block.
        return len(nodes)


def _tested(nodes: Script) -> list[bool]:
    """Return, for each node, whether the script goes on another way if it fails."""
    tested = [False] * len(nodes)
    for index in reversed(range(len(nodes) - 1)):
        after = nodes[index + 1]
        if isinstance(after, Command):
            tested[index] = after.words == ("!",)
        elif isinstance(after, Choice) and after.links:
            tested[index] = tested[index + 1] or "||" in dict(after.links)
        elif isinstance(after, Choice):
            tested[index] = after.keyword in ("if", "while")
    return tested


def _inline_script(call: Call) -> str | None:
    """Return the script that a shell gets after `-c`, or as a here-document."""
    words = list(call.words[1:])
    has_script = False
    while words and words[0].startswith(("-", "+")):
        option = words.pop(0)
        has_script |= not option.startswith("--") and "c" in option
        if not option.startswith("--") and option.endswith("o"):
            del words[:1]
    if has_script:
        return words[0] if words and not words[0].startswith(UNSURE) else None
    return None if words else call.stdin


def _test(words: Sequence[str]) -> Status:
    """Return the result of a test that compares known texts."""
    if any(UNSURE in word or has_wildcard(word) for word in words):
        return None
    if len(words) == 2 and words[0] in ("-n", "-z"):
        return bool(words[1]) == (words[0] == "-n")
    if len(words) == 3 and words[1] in ("=", "==", "!="):
        return (words[0] == words[2]) == (words[1] != "!=")
    return None
