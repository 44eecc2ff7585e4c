"""A loaded patch: what the engine plans with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from patcher.registry.values import Parameter
from patcher.syntax.pattern import Pattern, Value

Action = Literal["replace", "before", "after"]


@dataclass(frozen=True)
class Binding:
    """An anchor for every place that binds a name, however it is spelled."""

    name: str


@dataclass(frozen=True, eq=False)
class Shape:
    """One place where an edit or a need may be: a variant, in one of its candidate files."""

    file: str
    scope: str = ""
    anchor: Pattern | Binding | str | None = None
    """A string is exact text, and then so is `code`."""
    action: Action | None = None
    code: Pattern | str | None = None
    count: int | None = 1
    """None: one or more."""
    under: tuple[Pattern, ...] = ()
    imports: tuple[Pattern, ...] = ()
    fixed: tuple[Pattern | str, ...] = ()
    variant: int | None = None
    """The index of the `variant` table that this comes from."""

    def bind(self, values: Mapping[str, Value]) -> "Shape":
        return replace(
            self,
            anchor=self.anchor.bind(values) if isinstance(self.anchor, Pattern) else self.anchor,
            code=self.code.bind(values) if isinstance(self.code, Pattern) else self.code,
            under=tuple(header.bind(values) for header in self.under),
            fixed=tuple(p.bind(values) if isinstance(p, Pattern) else p for p in self.fixed),
        )


@dataclass(frozen=True, eq=False)
class Edit:
    name: str
    shapes: tuple[Shape, ...]
    only_with: str | None = None


@dataclass(frozen=True, eq=False)
class Need:
    why: str
    shapes: tuple[Shape, ...]
    only_with: str | None = None


@dataclass(frozen=True)
class Tripwire:
    why: str
    text: str
    package: str | None
    allow: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class WholeFile:
    """A file to add or, given the SHA-256 of its `base`, to overlay."""

    file: str
    content: bytes
    base: str | None = None


@dataclass(frozen=True)
class Hunk:
    row: int
    """Where it starts in the file that the diff was made from, counting from 0."""
    lines: tuple[tuple[str, str], ...]
    """Each line's sign (space, `-` or `+`) and its text, without the line end."""

    @property
    def old(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def new(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "-"]


@dataclass(frozen=True, eq=False)
class FileDiff:
    """One file's part of a unified diff. A rename is a `copy` and a `drop`."""

    file: str
    kind: Literal["change", "add", "delete", "copy", "drop"]
    hunks: tuple[Hunk, ...] = ()
    origin: str = ""
    """The file that a `copy` starts from."""
    blobs: tuple[str, str] = ("", "")
    """Git's abbreviated hashes of the file before and after, where the diff has them."""
    final_newline: bool = True
    """Of a file that is added. Any other keeps its own."""


@dataclass(frozen=True, eq=False)
class Patch:
    id: str
    path: Path
    """Its `patch.toml`, or the bare diff."""
    summary: str = ""
    built_in: bool = False
    opt_in: bool = False
    unaffected: str = ""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    values: Mapping[str, Value] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    files: tuple[WholeFile, ...] = ()
    diffs: tuple[FileDiff, ...] = ()
    skipped: tuple[str, ...] = ()
    """Paths of the diff that are not installed, or are excluded."""
    helpers: Mapping[str, bytes] = field(default_factory=dict)
    needs: tuple[Need, ...] = ()
    tripwires: tuple[Tripwire, ...] = ()
    vet: Path | None = None
    requires: frozenset[str] = frozenset()
    follows: frozenset[str] = frozenset()
    precedes: frozenset[str] = frozenset()
    conflicts: frozenset[str] = frozenset()

    def bind(self, values: Mapping[str, Value]) -> "Patch":
        """The patch with a value, already checked, for every parameter."""
        if not self.parameters:
            return self
        return replace(
            self,
            values=values,
            edits=tuple(
                replace(edit, shapes=tuple(shape.bind(values) for shape in edit.shapes))
                for edit in self.edits
            ),
            needs=tuple(
                replace(need, shapes=tuple(shape.bind(values) for shape in need.shapes))
                for need in self.needs
            ),
        )


@dataclass(frozen=True)
class Selection:
    selected: tuple[Patch, ...] = ()
    """To bring into place, with their parameters bound."""
    unwanted: frozenset[str] = frozenset()
    """To take out, if they are in place."""
    others: tuple[Patch, ...] = ()
    """The rest of the registry, whose `conflicts` still hold where they are in place."""
