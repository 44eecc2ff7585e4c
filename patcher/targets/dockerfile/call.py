"""One command of a RUN, and what it can do to the stage's files."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from patcher.syntax.shell_words import UNSURE
from patcher.targets.dockerfile.changes import Change, Files, Unknown
from patcher.targets.dockerfile.inputs import Inputs
from patcher.targets.dockerfile.instructions import Instruction
from patcher.targets.image.layer import rooted
from patcher.targets.target import ExportedFile, TargetOptions

_UNKNOWN_PART = re.compile(rf"{UNSURE}.*|\{{[^{{}}]*,.*", re.DOTALL)
"""What a shell would work out: a value that is not known, or a list in braces."""


@dataclass(frozen=True)
class Patching:
    """A `patcher apply` in the build, and the stage as it is at that moment."""

    step: Instruction
    files: Files
    variables: Mapping[str, str]
    folder: str
    """The folder that holds the install, if the command says which."""
    is_certain: bool
    exported: ExportedFile | None
    """The file that patches in the place of patcher."""


@dataclass
class Run:
    """What the commands of one RUN share."""

    step: Instruction
    files: Files
    options: TargetOptions
    patching: Patching | None
    base_variables: Mapping[str, str]
    """The variables of the image that the stage starts from."""
    commands: int = 0
    inputs: dict[str, Inputs] = field(default_factory=dict)
    """What the step's whole text depends on, by working folder."""


@dataclass(frozen=True)
class Arguments:
    """A command's words, sorted into options and operands."""

    operands: list[str] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def value(self, *names: str) -> str:
        return ["", *self.values(*names)][-1]


def arguments_of(words: Sequence[str], with_value: Collection[str] = ()) -> Arguments:
    """Sort words as getopt does. `with_value` are the options that take one."""
    arguments = Arguments()
    rest = iter(words)
    for word in rest:
        if word == "--":
            arguments.operands.extend(rest)
        elif word.startswith("--"):
            name, has_value, value = word.partition("=")
            if name in with_value and not has_value:
                value = next(rest, "")
            arguments.options.append((name, value))
        elif word.startswith("-") and word != "-":
            for position, letter in enumerate(word[1:], 2):
                if f"-{letter}" in with_value:
                    arguments.options.append((f"-{letter}", word[position:] or next(rest, "")))
                    break
                arguments.options.append((f"-{letter}", ""))
        else:
            arguments.operands.append(word)
    return arguments


@dataclass(frozen=True)
class Call:
    """A command whose words have been expanded. A part that is not known starts with UNSURE."""

    run: Run
    words: Sequence[str]
    variables: Mapping[str, str]
    folder: str
    """The working folder."""
    stdin: str | None = None
    """The command's here-document."""
    may_not_run: bool = False
    may_fail: bool = False
    """Whether the build goes on if the command fails."""

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])

    @property
    def prefix(self) -> str:
        """Return the folder above the `bin` that the command names, such as a venv's."""
        if "/" not in self.words[0]:
            return ""
        return posixpath.dirname(posixpath.dirname(self.absolute(self.words[0]))).rstrip("/")

    @property
    def files(self) -> Files:
        return self.run.files

    def of(self, words: Sequence[str]) -> "Call":
        """Return the call of another command, which this one starts."""
        return replace(self, words=words)

    def inside(self, folder: str) -> "Call":
        """Return this call in the folder that an option such as `-C` names."""
        return replace(self, folder=self._joined(folder)) if folder else self

    def is_known(self, word: str) -> bool:
        return not _UNKNOWN_PART.search(self._joined(word))

    def is_certain(self, words: Iterable[str] = ()) -> bool:
        """Return whether the command surely has its effect, and these paths are known."""
        return not self.may_not_run and not self.may_fail and all(map(self.is_known, words))

    def absolute(self, word: str) -> str:
        """Return the path that a word names. What is not known of it becomes a wildcard."""
        path = self._joined(word)
        if not path.startswith("/"):
            return ""
        return rooted(_UNKNOWN_PART.sub("*", path))

    def path(self, word: str) -> str:
        """Return the path that a word names, with no link in it."""
        return self.files.resolved(self.absolute(word))

    def change(self, change: Change) -> None:
        self.run.files = self.files.after(change)

    def doubt(self, path: str, reason: str, origin: str = "", reads: Sequence[str] = ()) -> None:
        """Record that the command may change a path. `reads` are folders that it works from."""
        folder, run = self.absolute("."), self.run
        if folder not in run.inputs:
            run.inputs[folder] = Inputs(run.step.body, self.files, folder, self.variables)
        of_step = run.inputs[folder]
        own = Inputs(" ".join(self.words), self.files, folder, self.variables, reads)
        self.change(Unknown(run.step, path, reason, lambda: of_step.found | own.found, origin))

    def may_write(self, words: Iterable[str], origin: str = "") -> None:
        """Record that the command changes some paths in a way that is not followed."""
        for word in words:
            if not word.startswith("/dev/"):
                reason = f"changes files with `{self.program}`"
                self.doubt(self.path(word), reason, origin)

    def _joined(self, word: str) -> str:
        return word if word.startswith(("/", UNSURE)) else f"{self.folder}/{word}"
