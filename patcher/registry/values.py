"""Typed values, as parameters and settings take them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from patcher.syntax.pattern import Value

TypeName = Literal["int", "float", "str", "switch"]

TYPE_NAMES: dict[type, TypeName] = {bool: "switch", int: "int", float: "float", str: "str"}
_IN_WORDS = {"int": "a whole number", "float": "a number", "str": "a string", "switch": "a switch"}
_INT = re.compile(r"[+-]?[0-9]{1,40}")
_FLOAT = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def parse_value(text: str, kind: TypeName) -> Value:
    """Return the value that a variable or `--set` spells. Raise ValueError if it is not one."""
    if kind == "str":
        return text
    if kind == "switch":
        if text not in ("0", "1"):
            raise ValueError(f"expected 0 or 1, got {text!r}")
        return text == "1"
    if kind == "int" and _INT.fullmatch(text.strip()):
        return int(text)
    if kind == "float" and _FLOAT.fullmatch(text.strip()):
        return typed(float(text), kind)
    raise ValueError(f"expected {_IN_WORDS[kind]}, got {text!r}")


def typed(value: Value, kind: TypeName) -> Value:
    """Return a literal as the given type. Raise ValueError if it has another."""
    if kind == "float" and type(value) is int:
        value = float(value)
    is_finite = not isinstance(value, float) or math.isfinite(value)
    if TYPE_NAMES[type(value)] == kind and is_finite:
        return value
    wanted = _IN_WORDS[kind]
    if kind == "switch":
        wanted = "true or false"
    message = f"expected {wanted}, got {value!r}"
    if str(value).startswith("$"):
        message += '. To read a variable, write `{ env = "NAME" }`'
    raise ValueError(message)


@dataclass(frozen=True)
class Parameter:
    """A value that the user chooses, and that new code gets as a literal."""

    type: TypeName
    help: str = ""
    default: Value | None = None
    min: float | None = None
    max: float | None = None
    multiple_of: int | None = None
    choices: Sequence[Value] | None = None

    def check(self, value: Value) -> Value:
        """Return the value if it has the type and is within the limits, else raise ValueError."""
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
        """Return the allowed values in words, such as "a number, at least 0"."""
        if self.choices is not None:
            return "one of " + ", ".join(map(repr, self.choices))
        rule = _IN_WORDS[self.type]
        if self.multiple_of:
            rule = f"a multiple of {self.multiple_of}"
        if self.min is not None:
            rule += f", at least {self.min:.15g}"
        if self.max is not None:
            rule += f", at most {self.max:.15g}"
        return rule
