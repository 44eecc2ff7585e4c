"""Typed values: a patch's parameters, and settings that come from the environment."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from patcher.syntax.pattern import Value

TypeName = Literal["int", "float", "str", "switch"]

_TYPE_NAMES: dict[type, TypeName] = {bool: "switch", int: "int", float: "float", str: "str"}
_WANTED = {"int": "a whole number", "float": "a number", "str": "a string", "switch": "a switch"}
_INT = re.compile(r"[+-]?[0-9]{1,40}")
_FLOAT = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def _scalar(value: Any) -> Any:
    if type(value) not in _TYPE_NAMES:
        raise ValueError("expected a number, a string, true or false")
    return value


Scalar = Annotated[Value, BeforeValidator(_scalar)]


class Table(BaseModel):
    """A TOML table that takes no key but its own, and converts no value."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def parse(text: str, kind: TypeName) -> Value:
    """The value of a variable or of `--set`. Raises ValueError."""
    if kind == "str":
        return text
    if kind == "switch":
        if text not in ("0", "1"):
            raise ValueError(f"expected 0 or 1, got {text!r}")
        return text == "1"
    if not (_INT if kind == "int" else _FLOAT).fullmatch(text.strip()):
        raise ValueError(f"expected {_WANTED[kind]}, got {text!r}")
    return typed(int(text) if kind == "int" else float(text), kind)


def typed(value: Value, kind: TypeName) -> Value:
    """A literal, checked against a type. Raises ValueError."""
    if kind == "float" and type(value) is int:
        value = float(value)
    if _TYPE_NAMES[type(value)] != kind or (isinstance(value, float) and not math.isfinite(value)):
        wanted = "true or false" if kind == "switch" else _WANTED[kind]
        hint = '. To read a variable, write `{ env = "NAME" }`' if str(value)[:1] == "$" else ""
        raise ValueError(f"expected {wanted}, got {value!r}{hint}")
    return value


class Parameter(Table):
    """A value that the user chooses, and that new code gets as a literal."""

    type: TypeName
    help: str = ""
    default: Scalar | None = Field(default=None, description="Without one, the patch is opt-in.")
    min: float | None = None
    max: float | None = None
    multiple_of: int | None = Field(default=None, gt=0)
    choices: list[Scalar] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> "Parameter":
        limits = (self.min, self.max, self.multiple_of)
        if self.type in ("str", "switch") and limits != (None, None, None):
            raise ValueError("`min`, `max` and `multiple_of` are for numbers")
        if self.default is not None:
            self.check(self.default)
        return self

    def check(self, value: Value) -> Value:
        """The value, if it is of the type and within the limits. Raises ValueError."""
        value = typed(value, self.type)
        fits = self.choices is None or value in self.choices
        if not isinstance(value, str):
            fits &= self.min is None or value >= self.min
            fits &= self.max is None or value <= self.max
            fits &= self.multiple_of is None or value % self.multiple_of == 0
        if not fits:
            raise ValueError(f"expected {self.rule}, got {value!r}")
        return value

    @property
    def rule(self) -> str:
        if self.choices is not None:
            return "one of " + ", ".join(map(repr, self.choices))
        limits = [
            f"a multiple of {self.multiple_of}" if self.multiple_of else _WANTED[self.type],
            f"at least {self.min:.15g}" if self.min is not None else "",
            f"at most {self.max:.15g}" if self.max is not None else "",
        ]
        return ", ".join(filter(None, limits))


class Setting(Table):
    """A value in `patcher.toml`: from a variable, with a default. A literal is a bare default."""

    env: str | None = Field(
        default=None, description="The variable to read. Empty counts as unset."
    )
    default: Scalar | None = None
    type: TypeName | None = Field(
        default=None, description="Unless given, the default's or parameter's."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_literal(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {"default": _scalar(value)}
        if "env" not in value and value.keys() <= {"default", "type"}:
            raise ValueError("a table needs `env`; write a fixed value as a literal")
        if not re.fullmatch(r"[A-Za-z_]\w*", name := str(value.get("env", "_"))):
            raise ValueError(
                f'{name!r} is not a variable\'s name; write it bare, as in `env = "CTX"`'
            )
        return value

    def resolve(self, environ: Mapping[str, str], kind: TypeName | None = None) -> Value | None:
        """The value, or None where it is unset. Raises ValueError, naming the variable."""
        implied = "str" if self.default is None else _TYPE_NAMES[type(self.default)]
        kind = self.type or kind or implied
        default = None if self.default is None else typed(self.default, kind)
        if not (text := environ.get(self.env or "")):
            return default
        try:
            return parse(text, kind)
        except ValueError as error:
            raise ValueError(f"{self.env}: {error}") from None
