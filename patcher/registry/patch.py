"""A loaded patch and its parts, as the engine plans with them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, TypeVar

from patcher.registry.values import Parameter
from patcher.syntax.pattern import Pattern, Value

Action = Literal["replace", "before", "after", "append"]


@dataclass(frozen=True)
class Binding:
    """An anchor for every place that binds a name, however it is spelled."""

    name: str


Anchor = Pattern | Binding | str
"""A string is exact text."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Shape:
    """One way to look for an edit or a need: one of its variants, in one of its files."""

    file: str
    scope: str = ""
    anchor: Anchor | None = None
    count: int | None = 1
    """The number of sites. None stands for one or more."""
    under: tuple[Pattern, ...] = ()
    fixed: tuple[Pattern | str, ...] = ()
    variant: int | None = None
    """The index of the `variant` table that this comes from."""

    @property
    def needs_tree(self) -> bool:
        """Whether matching it takes the file's syntax tree, and not only its text."""
        searched = filter(None, (self.anchor, *self.fixed))
        return bool(self.scope) or not all(isinstance(anchor, str) for anchor in searched)

    @property
    def patterns(self) -> list[Pattern]:
        """Every pattern in it."""
        fields = (self.anchor, *self.under, *self.fixed)
        return [value for value in fields if isinstance(value, Pattern)]

    def allows(self, sites: int) -> bool:
        """Say whether a number of sites is the expected one."""
        if self.count is None:
            return sites > 0
        return sites == self.count

    def bind(self, values: Mapping[str, Value]) -> "Shape":
        """Return the shape with each parameter as a literal."""
        under = tuple(header.bind(values) for header in self.under)
        fixed = tuple(_bound(fix, values) for fix in self.fixed)
        return replace(self, anchor=_bound(self.anchor, values), under=under, fixed=fixed)


class NeedShape(Shape):
    """What a need looks for. With no anchor, the file and the scope must exist."""


class FixedShape(Shape):
    """A variant of an edit that needs no change, and is known by its `fixed` alone."""


@dataclass(frozen=True, eq=False, kw_only=True)
class EditShape(Shape):
    """A variant of an edit that puts new code at its sites."""

    action: Action
    code: Pattern | str
    imports: tuple[Pattern, ...] = ()

    @property
    def deletes(self) -> bool:
        return not self.code


@dataclass(frozen=True, eq=False, kw_only=True)
class PatternEdit(EditShape):
    anchor: Pattern
    code: Pattern

    @property
    def deletes(self) -> bool:
        return not self.code.nodes

    @property
    def replaces_expression_by_statements(self) -> bool:
        kinds = (self.anchor.kind, self.code.kind)
        return self.action == "replace" and kinds == ("expression", "statements")

    @property
    def patterns(self) -> list[Pattern]:
        return [*super().patterns, self.code]

    def bind(self, values: Mapping[str, Value]) -> Shape:
        return Shape.bind(replace(self, code=self.code.bind(values)), values)


@dataclass(frozen=True, eq=False, kw_only=True)
class TextEdit(EditShape):
    anchor: str
    code: str

    @property
    def result(self) -> str:
        """The text that a site has once the edit is made."""
        if self.action == "before":
            return self.code + self.anchor
        if self.action == "after":
            return self.anchor + self.code
        return self.code


@dataclass(frozen=True, eq=False, kw_only=True)
class AppendEdit(EditShape):
    """New code for the end of a scope. It is exact text in a file that is not Python."""

    action: Action = "append"

    @property
    def needs_tree(self) -> bool:
        return isinstance(self.code, Pattern)

    @property
    def patterns(self) -> list[Pattern]:
        if isinstance(self.code, Pattern):
            return [*super().patterns, self.code]
        return []

    def bind(self, values: Mapping[str, Value]) -> Shape:
        return Shape.bind(replace(self, code=_bound(self.code, values)), values)


_Field = TypeVar("_Field")


def _bound(anchor: _Field, values: Mapping[str, Value]) -> _Field | Pattern:
    if isinstance(anchor, Pattern):
        return anchor.bind(values)
    return anchor


@dataclass(frozen=True, eq=False)
class Edit:
    name: str
    shapes: tuple[Shape, ...]
    only_with: str | None = None
    optional: bool = False


@dataclass(frozen=True, eq=False)
class Need:
    name: ClassVar[str] = "need"
    why: str
    shapes: tuple[Shape, ...]
    only_with: str | None = None


@dataclass(frozen=True, eq=False)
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
    heading: str = ""
    """The text after its `@@`, which often names the function or class above it."""
    line: int = field(default=1, compare=False)
    """The line of its `@@` in the diff's own file."""
    missing: int = field(default=0, compare=False)
    """How many of its last lines the diff lacks. They are taken to be blank."""

    @property
    def old(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def new(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "-"]

    @property
    def has_context(self) -> bool:
        return any(sign == " " for sign, _ in self.lines)


Ending = Literal["closed", "open", "mid-line"]
"""Whether text follows a file's last hunk, or the diff ends there, or inside its last line."""


@dataclass(frozen=True, eq=False)
class FileDiff:
    """One file's part of a unified diff. A rename is a `copy` and a `drop`."""

    file: str
    kind: Literal["change", "add", "delete", "copy", "drop"]
    hunks: tuple[Hunk, ...] = ()
    origin: str = ""
    """The file that a `copy` starts from or, until it is placed, the old name in a `change`."""
    blobs: tuple[str, str] = ("", "")
    """Git's abbreviated hashes of the file before and after, where the diff has them."""
    final_newline: bool = True
    """Whether a file that is added ends in a newline. Any other file keeps its own end."""
    ending: Ending = "closed"
    refusal: str = ""
    """Why it cannot be applied. That is an error only if the file turns out to be installed."""

    @property
    def creates_file(self) -> bool:
        """Whether it can make a file from nothing, as a lone `@@ -0,0` hunk can too."""
        if self.kind == "change" and len(self.hunks) == 1:
            return self.hunks[0].row == 0 and not self.hunks[0].old
        return self.kind == "add"


Part = Edit | Need | Tripwire | WholeFile | FileDiff


@dataclass(frozen=True)
class Answer:
    """What a person has said to one doubt. Only its key decides where it holds."""

    key: str
    patch: str
    doubt: str
    code: tuple[str, ...] = ()
    """The names of the definitions that the doubt is about."""
    target: str = ""
    """The package and the version on which it was given."""
    upstream: bool = False
    """Whether it says that the code has the fix. Any other answer lets the patch go on."""
    why: str = ""


@dataclass(frozen=True, eq=False)
class Patch:
    id: str
    path: Path
    """Its `patch.toml`, or the bare diff."""
    summary: str = ""
    built_in: bool = False
    opt_in: bool = False
    unaffected: str = ""
    merged: str = ""
    """The first release that has the fix upstream, if the author has named one."""
    origin: str = ""
    type_check: bool = True
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    values: Mapping[str, Value] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    files: tuple[WholeFile, ...] = ()
    diffs: tuple[FileDiff, ...] = ()
    diff_path: Path | None = None
    older: Mapping[str, "Patch"] = field(default_factory=dict)
    """The older texts of its diff, by their labels. Each holds nothing but that diff."""
    outside: tuple[FileDiff, ...] = ()
    """The parts of the diff that seem not to be installed, until a target has settled that."""
    root: str | None = None
    """The folder that the diff's paths are relative to, if the patch states it."""
    inferred_roots: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """What its diff asks for and patcher does not do, such as a file's mode."""
    skipped: tuple[str, ...] = ()
    """Paths of the diff that are not installed, or are excluded."""
    helpers: Mapping[str, bytes] = field(default_factory=dict)
    needs: tuple[Need, ...] = ()
    tripwires: tuple[Tripwire, ...] = ()
    vet: Path | None = None
    test: Path | None = None
    """The script that `patcher test` runs. It is no part of the patch's text."""
    requires: frozenset[str] = frozenset()
    follows: frozenset[str] = frozenset()
    precedes: frozenset[str] = frozenset()
    series: tuple[str, ...] = ()
    """The IDs of the series that it has a place in, in their order."""
    conflicts: frozenset[str] = frozenset()
    toml: str = ""
    """The text of its `patch.toml`, if it has one."""
    answers: tuple[Answer, ...] = ()

    @cached_property
    def shapes_by_file(self) -> Mapping[str, list[tuple[Edit | Need, Shape]]]:
        """Each shape with its edit or need, by the file in which it is looked for."""
        by_file = defaultdict(list)
        parts: tuple[Edit | Need, ...] = (*self.edits, *self.needs)
        for part in parts:
            for shape in part.shapes:
                by_file[shape.file].append((part, shape))
        return dict(by_file)

    @property
    def paths(self) -> set[str]:
        """The files of a target that its edits, needs, whole files and diffs name."""
        paths = set(self.shapes_by_file)
        paths.update(whole.file for whole in self.files)
        paths.update(diff.file for diff in self.diffs)
        return paths

    def bind(self, values: Mapping[str, Value]) -> "Patch":
        """Return the patch with a value, which has been checked, for every parameter."""
        if not self.parameters:
            return self

        def bound(shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
            return tuple(shape.bind(values) for shape in shapes)

        edits = tuple(replace(edit, shapes=bound(edit.shapes)) for edit in self.edits)
        needs = tuple(replace(need, shapes=bound(need.shapes)) for need in self.needs)
        return replace(self, values=values, edits=edits, needs=needs)


@dataclass(frozen=True)
class Selection:
    selected: tuple[Patch, ...] = ()
    """The patches to bring into place, with their parameters bound."""
    unwanted: frozenset[str] = frozenset()
    """The IDs of the patches to take out, if they are in place."""
    others: tuple[Patch, ...] = ()
    """The rest of the registry, whose `conflicts` still hold where they are in place."""
    strict: bool = False
    """Whether a warning fails the run."""
    type_check: bool = True
    companions: frozenset[str] = frozenset()
    """The IDs of the selected patches that nobody chose. They go in only where they fit."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """For each default built-in patch that is not selected, the reason."""
