"""Python as text: its lines, and which characters are strings and comments."""

import io
import re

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


def is_python(path: str) -> bool:
    return path.endswith(".py")


def mask(text: str) -> str:
    """The text with every character of a string as `STRING`, and of a comment as `COMMENT`."""
    return _STRING_OR_COMMENT.sub(
        lambda found: (COMMENT if found[0][0] == "#" else STRING) * len(found[0]), text
    )


def split_lines(text: str) -> list[str]:
    """Lines with their ends. `str.splitlines` would also split at a form feed or U+2028."""
    return io.StringIO(text, newline="").readlines()


def with_newlines(text: str, newline: str = "\n") -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if newline == "\n" else text.replace("\n", newline)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def reindent(text: str, old: str, new: str) -> str:
    """Swap the indentation of every line but the first, except inside strings."""
    if old == new:
        return text
    masked, lines, offset = mask(text), [], 0
    for line in split_lines(text):
        movable = offset > 0 and masked[offset - 1] != STRING and line.strip()
        lines.append(new + line.removeprefix(old) if movable else line)
        offset += len(line)
    return "".join(lines)
