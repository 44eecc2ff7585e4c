"""Expand a shell's word: take off its quotes, and fill in its variables."""

import posixpath
import re
from collections.abc import Callable, Iterator, MutableMapping

from patcher.syntax.shell_tokens import end_of_piece

UNSURE = "\ue000"
"""This stands in front of text that is only a guess, or that could not be expanded."""

Variables = MutableMapping[str, str | tuple[str, ...]]
"""An array is a tuple. The script's arguments are the array `@`, and its name is `0`."""

Substitute = Callable[[str], str | None]
"""A function that returns what a script in `$(…)` prints, or None if that is not known."""

_BARE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_BRACED = re.compile(r"\$\{(\w+|[@*])(?:\[([@*0])\])?(?:(:?[-=+?]|:(?=\d+\}$)|%/\*)(.*))?\}", re.S)
_ARRAY_IN_QUOTES = re.compile(r'"\$(@|\{@(:.*)?\}|\{\w+\[@\].*\})"')
_BREAK = "\ue001"
"""This stands where a word falls apart into fields."""
_QUOTED = "\ue002"
"""This keeps a field that is empty."""


def fields_of(word: str, variables: Variables, substitute: Substitute | None = None) -> list[str]:
    """Return the arguments that a word becomes. Patterns such as `*.py` stay as they are."""
    text = _Expansion(variables, substitute).of(word)
    return [field.replace(_QUOTED, "") for field in text.split(_BREAK) if field]


def value_of(word: str, variables: Variables, substitute: Substitute | None = None) -> str:
    """Return the one value that a word has in an assignment."""
    text = _Expansion(variables, substitute, splits=False).of(word)
    return text.replace(_BREAK, " ").replace(_QUOTED, "")


def is_unknown(text: str) -> bool:
    """Return whether a text has a part that could not be expanded at all."""
    return bool(re.search(f"{UNSURE}[$`<>]", text))


def best_guess(text: str) -> str:
    """Return a text without its marks."""
    return text.replace(UNSURE, "")


class _Expansion:
    def __init__(
        self, variables: Variables, substitute: Substitute | None, splits: bool = True
    ) -> None:
        self._variables = variables
        self._substitute = substitute or (lambda _: None)
        self._splits = splits

    def of(self, word: str, in_quotes: bool = False) -> str:
        if not in_quotes:
            word = re.sub(r"^~(?![^/:])", "${HOME}", word)
        return "".join(self._piece(piece, in_quotes) for piece in _pieces(word, in_quotes))

    def _piece(self, piece: str, in_quotes: bool) -> str:
        if piece.isspace() and self._splits and not in_quotes:
            return _BREAK
        if len(piece) == 1:
            return piece
        if piece[0] == "\\":
            if piece[1] == "\n":
                return ""
            return piece if in_quotes and piece[1] not in '$`"\\' else piece[1]
        if piece.startswith(("'", "$'")):
            return _QUOTED + piece.removeprefix("$")[1:-1]
        if piece[0] == '"':
            text = self.of(piece[1:-1], in_quotes=True)
            return text if _ARRAY_IN_QUOTES.fullmatch(piece) else _QUOTED + text
        if piece[0] == "(":
            return piece
        operand = self._chosen_operand(piece)
        if operand is not None and in_quotes:
            return value_of(operand, self._variables, self._substitute)
        if operand is not None:
            return self.of(operand)
        value = self._value(piece)
        if value is None:
            return UNSURE + piece
        if isinstance(value, tuple) and in_quotes:
            return _BREAK.join(_QUOTED + item for item in value)
        if isinstance(value, tuple):
            value = " ".join(value)
        if in_quotes or not self._splits or is_unknown(value):
            return value
        return re.sub(r"\s+", _BREAK + UNSURE * (UNSURE in value), value)

    def _value(self, piece: str) -> str | tuple[str, ...] | None:
        """Return the value of a variable or a substitution, or None if it is not known."""
        if piece[0] == "`":
            return self._substitute(piece[1:-1])
        if piece.startswith("$(("):
            return None
        if piece[1] == "(":
            return self._substitute(piece[2:-1])
        if bare := _BARE.fullmatch(piece):
            return None if bare[1] in "#?$!-" else self._variable(bare[1]) or ""
        if braced := _BRACED.fullmatch(piece):
            return self._braced(*braced.groups(""))
        return None

    def _variable(self, name: str, index: str = "") -> str | tuple[str, ...] | None:
        """Return a variable's value, or None if it is not set."""
        arguments = tuple(self._variables.get("@", ()))
        if name.isdecimal() and name != "0":
            return dict(enumerate(arguments, start=1)).get(int(name[:9]))
        value = arguments if name in ("@", "*") else self._variables.get(name)
        if not isinstance(value, tuple) or "@" in (name, index):
            return value
        return " ".join(value if "*" in (name, index) else value[:1])

    def _braced(
        self, name: str, index: str, operator: str, operand: str
    ) -> str | tuple[str, ...] | None:
        value = self._variable(name, index)
        if operator == ":":
            return value[int(operand[:9]) - 1 :] if name == "@" and value is not None else None
        if operator == "%/*":
            return posixpath.dirname(value) if isinstance(value, str) and not operand else None
        return value or ""

    def _chosen_operand(self, piece: str) -> str | None:
        """Return the word that takes the place of `${NAME:-word}` or its kin, if one does."""
        braced = _BRACED.fullmatch(piece)
        if braced is None:
            return None
        name, index, operator, operand = braced.groups("")
        value = self._variable(name, index)
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return operand if is_set else ""
        if is_set or not operator.endswith(("-", "=")):
            return None
        if operator.endswith("="):
            self._variables[name] = value_of(operand, self._variables, self._substitute)
        return operand


def _pieces(word: str, in_quotes: bool) -> Iterator[str]:
    start = 0
    while start < len(word):
        bare = _BARE.match(word, start)
        end = bare.end() if bare else end_of_piece(word, start, in_quotes=in_quotes)
        yield word[start:end]
        start = end
