"""A file as text: its encoding, its lines, and which characters are strings and comments."""

import codecs
import io
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass

Lines = Sequence[str]
"""The lines of a text. Each has its line end, the last one too."""

STRING = '"'
COMMENT = "#"

# Not `tokenize`: that is far slower, differs between Python versions, and gives up on a file that
# someone has broken, where blocks must still be found.
_STRING_OR_COMMENT = re.compile(
    r"#[^\r\n]*"
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''"
    r'|"[^"\\\r\n]*(?:\\(?:\r\n|.)[^"\\\r\n]*)*"'
    r"|'[^'\\\r\n]*(?:\\(?:\r\n|.)[^'\\\r\n]*)*'",
    re.DOTALL,
)


@dataclass(frozen=True)
class Codec:
    """All that is needed to turn a file's lines back into the very same bytes."""

    encoding: str = "utf-8"
    final_newline: bool = True

    def encode(self, lines: Lines) -> bytes:
        """Return the file's bytes. Raise UnicodeError for text that its encoding lacks."""
        text = "".join(lines)
        if not self.final_newline:
            text = text.removesuffix("\n").removesuffix("\r")
        return text.encode(self.encoding, "surrogateescape")


def decode(path: str, data: bytes) -> tuple[Lines, Codec]:
    """Return the lines of a target's file, as Python would read them, and their codec."""
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        declared = encoding
        if is_python(path):
            declared, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        text = data.decode(declared, "surrogateescape")
        encoding = declared
    except (SyntaxError, LookupError, UnicodeError):
        # Python cannot read this file, but `revert` must still find the blocks in it.
        text = data.decode(encoding, "surrogateescape")
    lines = split_lines(text)
    final_newline = not text or text.endswith(("\n", "\r"))
    if not final_newline:
        lines[-1] += newline_of(lines)
    return lines, Codec(encoding, final_newline)


def is_python(path: str) -> bool:
    return path.endswith(".py")


def mask(text: str) -> str:
    """Return the text with each character of a string as `STRING`, of a comment as `COMMENT`."""
    # A string opens with one of two quotes, and a comment with `#`.
    filler = {"'": STRING, '"': STRING, "#": COMMENT}
    return _STRING_OR_COMMENT.sub(lambda found: filler[found[0][0]] * len(found[0]), text)


def split_lines(text: str) -> list[str]:
    """Split at line ends and keep them. `str.splitlines` would also split at a form feed."""
    return io.StringIO(text, newline="").readlines()


def without_ends(lines: Lines) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]


def newline_of(lines: Lines) -> str:
    """Return the line end that the first line has."""
    if lines and lines[0].endswith("\r\n"):
        return "\r\n"
    return "\n"


def with_newlines(text: str, newline: str = "\n") -> str:
    """Return the text with every line end as `newline`."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n", newline)


def first_filled(lines: Lines) -> str:
    """Return the first line that is not blank, or "" if there is none."""
    return next(filter(str.strip, lines), "")


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def reindent(text: str, old: str, new: str) -> str:
    """Swap the indentation of every line but the first, except inside strings."""
    if old == new:
        return text
    masked = mask(text)
    result = ""
    offset = 0
    for line in split_lines(text):
        if offset > 0 and masked[offset - 1] != STRING and line.strip():
            result += new + line.removeprefix(old)
        else:
            result += line
        offset += len(line)
    return result
