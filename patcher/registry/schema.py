"""The keys of `patch.toml`, as the tables that pydantic checks a file against."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from patcher.registry.paths import check_path
from patcher.registry.textfile import Scalar, Table
from patcher.registry.values import Parameter, TypeName

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
"""The form of a patch's ID and of an edit's name. Both are written into markers."""


def _matching(regex: str, wanted: str) -> AfterValidator:
    """Return a validator that refuses a string unless the whole of it matches."""

    def check(text: str) -> str:
        if not re.fullmatch(regex, text):
            raise ValueError(f"{text!r} is not {wanted}")
        return text

    return AfterValidator(check)


def _listed(value: object) -> object:
    """Let one string stand for a list of one."""
    if isinstance(value, str):
        return [value]
    return value


def _count(value: object) -> object:
    if value != "all" and (type(value) is not int or value < 1):
        raise ValueError(f'expected a number from 1 up, or "all", got {value!r}')
    return value


Count = Annotated[Annotated[int, Field(ge=1)] | Literal["all"], BeforeValidator(_count)]
Name = Annotated[str, _matching(NAME, "a name of letters, digits, `-`, `_` and `.`")]
TargetPath = Annotated[str, AfterValidator(check_path)]
Text = Annotated[str, Field(min_length=1)]
Strings = Annotated[list[Text], BeforeValidator(_listed)]
Scope = Annotated[str, _matching(r"(\w+(\.\w+)*)?", "a dotted name such as `Worker.init_device`")]
Root = Annotated[
    str, _matching(r"\.|[A-Za-z_]\w*(/[\w-][\w.-]*)*/?", "a folder such as `vllm`, or `.`")
]
Package = Annotated[str, _matching(r"[A-Za-z_]\w*", "the name that Python imports a package by")]
Module = Annotated[str, _matching(r"[A-Za-z_]\w*\.py", "the name of a Python module's file")]
ParameterName = Annotated[
    str, _matching(r"(?!enabled$)[a-z]\w*", "a lower-case name other than `enabled`")
]


class PlaceTable(Table):
    """The keys that say where to look for an anchor."""

    file: Annotated[list[TargetPath], BeforeValidator(_listed)] = Field(
        default=[], description="A path that starts with its package, or a list of candidates."
    )
    scope: Scope = Field(
        default="", description="Dotted classes and functions. Default: the module."
    )
    find: Text | None = Field(default=None, description="The anchor: Python with $X and $$$X.")
    find_text: Text | None = Field(default=None, description="The anchor as exact text.")
    under: Strings = Field(default=[], description="Block headers that a site must sit under.")


class VariantTable(PlaceTable):
    """One shape that upstream has had. Inherits from its edit the keys that it leaves out."""

    count: Count = Field(default=1, description='The exact number of sites, or "all".')
    replace: str | None = Field(default=None, description="New code in place of the site.")
    before: Text | None = Field(default=None, description="New code above the site.")
    after: Text | None = Field(default=None, description="New code below the site.")
    append: Text | None = Field(
        default=None, description="New code at the end of the scope, with no anchor."
    )
    imports: Strings = Field(default=[], description="Import statements for the top of the module.")
    fixed: Strings = Field(
        default=[], description="Patterns that all match once upstream has the fix."
    )


class EditTable(VariantTable):
    """A change at an anchor."""

    name: Name | None = None
    optional: bool = Field(default=False, description="Where it does not fit, only warn.")
    only_with: Text | None = Field(
        default=None, description="Not needed where no file has this text."
    )
    variant: list[VariantTable] = Field(default=[])


class NeedVariantTable(PlaceTable):
    """One way in which a need may hold. Inherits the keys that it leaves out."""

    count: int | None = Field(default=None, ge=0, description="Exact. Default: one or more.")
    binds: Annotated[str, _matching(r"\w[\w.-]*", "a name")] | None = Field(
        default=None, description="The anchor: each place that binds this name."
    )


class NeedTable(NeedVariantTable):
    """Something that the new code relies on elsewhere."""

    why: str = ""
    only_with: Text | None = Field(
        default=None, description="Not needed where no file has this text."
    )
    variant: list[NeedVariantTable] = Field(default=[])


class FileTable(Table):
    """A file to add, or to lay over the one that it was made from."""

    path: TargetPath
    source: Text = Field(description="The file in the patch's folder.")
    base: Annotated[str, _matching(r"[0-9a-f]{64}", "the output of `sha256sum`")] | None = None


class TripwireTable(Table):
    """A text that no other file of the package may hold."""

    why: str = ""
    text: Text
    package: Package | None = None
    allow: dict[TargetPath, int] = Field(
        default={}, description="The most that each file may hold."
    )


class ParameterTable(Table):
    """A value that the user chooses, and that new code gets as a literal."""

    type: TypeName
    help: str = ""
    default: Scalar | None = Field(default=None, description="Without one, the patch is opt-in.")
    min: float | None = None
    max: float | None = None
    multiple_of: int | None = Field(default=None, gt=0)
    choices: list[Scalar] | None = None

    def as_parameter(self) -> Parameter:
        return Parameter(**dict(self))

    @model_validator(mode="after")
    def _check_limits_and_default(self) -> "ParameterTable":
        limits = (self.min, self.max, self.multiple_of)
        if self.type in ("str", "switch") and limits != (None, None, None):
            raise ValueError("`min`, `max` and `multiple_of` are for numbers")
        if self.default is not None:
            self.as_parameter().check(self.default)
        return self


class PatchTable(Table):
    """A patch for an installed vLLM."""

    format: Literal[1]
    summary: str = ""
    opt_in: bool = Field(default=False, description="Select it only when named or enabled.")
    unaffected: str = Field(default="", description='Versions free of the fault, such as "<0.25".')
    merged: str = Field(default="", description='The first release with the fix, as in "0.28.0".')
    origin: str = Field(default="", description="The address that the patch came from.")
    type_check: bool = Field(default=True, description="Whether its new code is type-checked.")
    refuse_copies: bool = Field(
        default=False, description="Stored patches have this key. It has no effect."
    )
    helpers: Annotated[list[Module], BeforeValidator(_listed)] = Field(
        default=[], description="Python files to copy to vllm/_patcher/."
    )
    vet: Module | None = Field(
        default=None, description="A Python file with rules for `patcher run`."
    )
    diff: Text | None = Field(default=None, description="A unified diff in the patch's folder.")
    exclude: Strings = Field(
        default=[], description="Glob patterns for paths of the diff to leave out."
    )
    root: Root | None = Field(
        default=None,
        description="The installed folder that the diff's paths start in. Default: inferred.",
    )
    requires: Strings = Field(default=[])
    follows: Strings = Field(default=[])
    precedes: Strings = Field(default=[])
    conflicts: Strings = Field(default=[])
    variables: dict[str, str] = Field(default={}, description="Variables that the new code reads.")
    param: dict[ParameterName, ParameterTable] = Field(default={})
    edit: list[EditTable] = Field(default=[])
    file: list[FileTable] = Field(default=[])
    need: list[NeedTable] = Field(default=[])
    tripwire: list[TripwireTable] = Field(default=[])
