"""Split a shell script into its words and operators, each as it is written."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

_BLANK = re.compile(r"(?:[ \t\r]|\\\r?\n)*(?:#.*)?")
_REDIRECTION = re.compile(r"(?![<>]\()(?:\d*(?:<<<|<<-?|>>|[<>]&|<>|>\||[<>])|&>>?)")
_OPERATOR = re.compile(r"(?!\(\()(?:;;&?|;&|&&|\|[|&]?|[;&()\n])")
_OPENER = re.compile(r"""\$\{|[$<>]\(|(?<=[=@])\(|\(\(|\$?'|["`]""")
_OPENER_IN_QUOTES = re.compile(r"\$[({]|`")
_ENDS_A_WORD = " \t\r\n;&|()<>"


class ShellError(ValueError):
    """A text is not a shell script that can be read here."""


class Kind(Enum):
    WORD = auto()
    OPERATOR = auto()
    REDIRECTION = auto()


@dataclass(frozen=True)
class Token:
    kind: Kind
    text: str
    start: int
    document: str = ""
    """This is the here-document of a `<<`."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens_of(script: str) -> list[Token]:
    """Return a script's tokens. Comments and here-documents lie in the gaps between them."""
    tokens: list[Token] = []
    first_of_line = 0
    position = _after_blank(script, 0)
    while position < len(script):
        token = _token_at(script, position)
        tokens.append(token)
        position = token.end
        if token.text == "\n":
            for index in range(first_of_line, len(tokens) - 1):
                if tokens[index].kind is Kind.REDIRECTION and _opens_document(tokens[index]):
                    document, position = _document(script, position, tokens[index + 1].text)
                    tokens[index] = replace(tokens[index], document=document)
            first_of_line = len(tokens)
        position = _after_blank(script, position)
    return tokens


def end_of_piece(text: str, start: int, *, in_quotes: bool = False) -> int:
    """Return where the piece at `start` ends: a character, a quotation, or a `$(…)` or `${…}`."""
    if text[start] == "\\":
        return min(start + 2, len(text))
    opener = (_OPENER_IN_QUOTES if in_quotes else _OPENER).match(text, start)
    if opener is None:
        return start + 1
    last = opener[0][-1]
    closer = {"(": ")", "{": "}"}.get(last, last)
    depth = 2 if opener[0] == "((" else 1
    position = opener.end()
    while position < len(text):
        character = text[position]
        if character == closer:
            depth -= 1
            if depth == 0:
                return position + 1
            position += 1
        elif character == "(" and closer == ")":
            depth += 1
            position += 1
        elif character == "#" and closer == ")" and text[position - 1] in " \t\n":
            position = _after_blank(text, position)
        elif closer in "'`":
            is_escape = character == "\\" and opener[0] != "'"
            position += 2 if is_escape else 1
        else:
            position = end_of_piece(text, position, in_quotes=closer == '"')
    raise ShellError(f"a {opener[0]} is not closed")


def _token_at(script: str, start: int) -> Token:
    if redirection := _REDIRECTION.match(script, start):
        return Token(Kind.REDIRECTION, redirection[0], start)
    if operator := _OPERATOR.match(script, start):
        return Token(Kind.OPERATOR, operator[0], start)
    end = start
    try:
        while end < len(script):
            if script[end] in _ENDS_A_WORD and not _OPENER.match(script, end):
                break
            end = end_of_piece(script, end)
    except RecursionError:
        raise ShellError("a word is nested too deeply") from None
    return Token(Kind.WORD, script[start:end], start)


def _after_blank(script: str, start: int) -> int:
    """Return the position after any spaces, continued lines and comment."""
    blank = _BLANK.match(script, start)
    assert blank is not None
    return blank.end()


def _opens_document(redirection: Token) -> bool:
    return redirection.text.lstrip("0123456789") in ("<<", "<<-")


def _document(script: str, start: int, delimiter: str) -> tuple[str, int]:
    """Return the here-document that starts at `start`, and the position after its last line."""
    bare = re.escape(re.sub(r"""["'\\]""", "", delimiter))
    last_line = re.compile(rf"^\t*{bare}\r?$\n?", re.MULTILINE).search(script, start)
    if last_line is None:
        return script[start:], len(script)
    return script[start : last_line.start()], last_line.end()
