"""Replace the variables in an instruction, as BuildKit does. A RUN is left to its shell."""

import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from patcher.targets.dockerfile.instructions import Instruction
from patcher.targets.image.manifest import own_platform, parse_platform

MAX_VALUE_LENGTH = 2**17
"""Linux starts no program with a longer variable."""
MAX_SEARCHED_LENGTH = 256
"""The limit on a value, and on a pattern with wildcards that is looked for in it."""

_NAME = re.compile(r"\d+|\w+")
_OPERATOR = re.compile(r":?[-+?]|##?|%%?|//?|\}")


def expand(word: str, variables: Mapping[str, str], step: Instruction) -> str:
    """Return a word without its quotes, and with its variables replaced."""
    return _Expansion(word, variables, step).until("")


def expand_document(text: str, variables: Mapping[str, str], step: Instruction) -> str:
    """Return a here-document with its variables replaced. Its quotes stay."""
    return _Expansion(text, variables, step).until("", has_quotes=False)


def build_arguments(settings: Sequence[str]) -> dict[str, str]:
    """Return the values of `--build-arg`. As for Docker, a bare name takes the variable's."""
    given = {}
    for setting in settings:
        name, has_value, value = setting.partition("=")
        if has_value:
            given[name] = value
        elif name in os.environ:
            given[name] = os.environ[name]
    return given


def platform_variables(wanted: str | None) -> dict[str, str]:
    """Return the ARGs that a builder sets by itself, such as TARGETARCH."""
    own = own_platform()
    variables = {}
    for role, platform in ("BUILD", own), ("TARGET", parse_platform(wanted or str(own))):
        variables[f"{role}PLATFORM"] = str(platform)
        variables[f"{role}OS"] = platform.os
        variables[f"{role}ARCH"] = platform.architecture
        variables[f"{role}VARIANT"] = platform.variant or ""
    return variables


class _Expansion:
    def __init__(self, text: str, variables: Mapping[str, str], step: Instruction) -> None:
        self._text = text
        self._position = 0
        self._variables = variables
        self._step = step

    def until(self, closer: str, *, has_quotes: bool = True) -> str:
        """Return the expanded text up to a closing character, or with none up to the end."""
        parts = []
        growth = 0
        while (character := self._take()) != closer:
            if not character:
                raise self._step.error(f"a {closer} is missing.")
            if character == "$":
                parts.append(self._variable())
                growth += len(parts[-1])
                self._check_length(growth, MAX_VALUE_LENGTH)
            elif character == self._step.escape:
                parts.append(self._escaped(in_quotes=closer == '"'))
            elif character == '"' and has_quotes:
                parts.append(self.until('"', has_quotes=False))
                growth += len(parts[-1])
                self._check_length(growth, MAX_VALUE_LENGTH)
            elif character == "'" and has_quotes:
                parts.append(self._literal())
            else:
                parts.append(character)
        return "".join(parts)

    def _take(self) -> str:
        self._position += 1
        return self._text[self._position - 1 : self._position]

    def _escaped(self, in_quotes: bool) -> str:
        character = self._take()
        if in_quotes and character not in ('"', "$", self._step.escape):
            return self._step.escape + character
        return character

    def _literal(self) -> str:
        start, end = self._position, self._text.find("'", self._position)
        if end < 0:
            raise self._step.error("a ' is missing.")
        self._position = end + 1
        return self._text[start:end]

    def _accept(self, pattern: re.Pattern[str]) -> str:
        """Take what a pattern matches here, which may be nothing."""
        found = pattern.match(self._text, self._position)
        if found is None:
            return ""
        self._position = found.end()
        return found[0]

    def _variable(self) -> str:
        if name := self._accept(_NAME):
            return self._variables.get(name, "")
        if not self._text.startswith("{", self._position):
            return "$"
        self._take()
        name, operator = self._accept(_NAME), self._accept(_OPERATOR)
        if not name or not operator:
            raise self._step.error(
                "this ${…} is none that Docker reads. After the name may come "
                ":- :+ :? - + ? # ## % %% / or //."
            )
        value = self._variables.get(name, "")
        if operator == "}":
            return value
        if operator.startswith("/"):
            pattern = self.until("/")
            return self._replaced(value, pattern, self.until("}"), everywhere=operator == "//")
        operand = self.until("}")
        if operator[0] in "#%":
            return self._trimmed(value, operator, operand)
        is_set = bool(value) if operator.startswith(":") else name in self._variables
        if operator.endswith("+"):
            return operand if is_set else ""
        if operator.endswith("?") and not is_set:
            raise self._step.error(f"{name} has no value. Give --build-arg {name}=VALUE.")
        return value if is_set else operand

    def _trimmed(self, value: str, operator: str, pattern: str) -> str:
        """Return a value without its start (`#`) or its end (`%`). Two marks take the most."""
        self._check_length(max(len(value), len(pattern)), MAX_SEARCHED_LENGTH)
        lengths = range(len(value) + 1)
        for length in reversed(lengths) if len(operator) == 2 else lengths:
            rest = len(value) - length
            if operator[0] == "#" and _matches(value[:length], pattern):
                return value[length:]
            if operator[0] == "%" and _matches(value[rest:], pattern):
                return value[:rest]
        return value

    def _replaced(self, value: str, pattern: str, new: str, everywhere: bool) -> str:
        self._check_length(max(len(value), len(pattern)), MAX_SEARCHED_LENGTH)
        for start in range(len(value)):
            if not _matches(value[start:], f"{pattern}*"):
                continue
            for end in range(len(value), start, -1):
                if _matches(value[start:end], pattern):
                    rest = value[end:]
                    if everywhere:
                        rest = self._replaced(rest, pattern, new, everywhere)
                    return value[:start] + new + rest
        return value

    def _check_length(self, length: int, limit: int) -> None:
        if length > limit:
            raise self._step.error(
                f"a value is over the limit of {limit:,} characters. "
                "Build the image, and give --target that."
            )


def _matches(text: str, pattern: str) -> bool:
    """Return whether a pattern with `*` and `?` matches. For BuildKit, a bracket is plain text."""
    return fnmatchcase(text, pattern.replace("[", "[[]"))
