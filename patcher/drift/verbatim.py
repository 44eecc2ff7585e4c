"""Find the very same code elsewhere, however it is wrapped, quoted or commented.

The code comes from a hunk or a pattern, so it may be a part of a statement, or not be Python.
"""

import re
from collections.abc import Iterator
from functools import cached_property

from patcher.syntax.brackets import depths
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, STRING, indentation, is_python, split_lines

_TOKEN = re.compile(r"""\w+|[^\s(),\\'"]""")
_LAYOUT = r"""[\s(),\\'"]*"""
_HOLE = re.compile(r"\$+\w*")
_CLAUSE = re.compile(r"\s*(else|elif|except|finally)\b")
_WHOLE_LINES = r"""(?:^|[:;])[ \t('"]*%s(?:[\s(),'"]*[)'"])?[ \t,;]*\r?$"""
_ANYWHERE = r"(?<![\w.])%s"


class Verbatim:
    """A source without its comments, to be searched."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @cached_property
    def _text(self) -> str:
        return _uncommented(self._source)

    def copies(self, code: str, rows: range, *, whole_lines: bool = True) -> Iterator[range]:
        """Yield the rows of each copy of some code that lies within `rows`.

        Of code with holes, the longest stretch between them is looked for.
        """
        source = self._source
        stretches = [_uncommented(snippet(source.path, code))]
        if is_python(source.path) and "$" in snippet(source.path, code).masked:
            stretches, whole_lines = _HOLE.split(stretches[0]), False
        tokens = _TOKEN.findall(max(stretches, key=len))
        start, end = source.starts[rows.start], source.starts[rows.stop]
        if not tokens or any(source.text.find(token, start, end) < 0 for token in set(tokens)):
            return
        spelled = _LAYOUT.join(map(_regex_of, tokens))
        regex = re.compile((_WHOLE_LINES if whole_lines else _ANYWHERE) % spelled, re.MULTILINE)
        for found in regex.finditer(self._text, start, end):
            yield range(source.row(found.start()), source.row(found.end() - 1) + 1)


def snippet(path: str, code: str) -> Source:
    """Return some code as a source in the language of the file at `path`."""
    return Source(path, split_lines(code.removesuffix("\n") + "\n"))


def statements_of(path: str, code: str) -> list[str]:
    """Return the outermost statements of some lines, each with its decorators and its clauses."""
    source = snippet(path, code)
    statements: list[str] = []
    depth = 0
    is_continued = False
    for row, line in enumerate(split_lines(_uncommented(source))):
        masked = source.masked_line(row)
        if not line.strip():
            continue
        is_inside = statements and len(indentation(line)) > len(indentation(statements[-1]))
        if statements and (is_continued or is_inside or _CLAUSE.match(line)):
            statements[-1] += line
        else:
            statements.append(line)
        is_decorator = statements[-1].lstrip().startswith("@") and ":\n" not in statements[-1]
        *_, change = depths(masked)
        depth = max(depth + change, 0)
        is_continued = depth > 0 or is_decorator or masked.endswith((STRING, "\\\n"))
    return statements


def is_inside_statement(source: Source, row: int) -> bool:
    """Say whether a row of Python starts between brackets, or in a string."""
    above = source.masked[: source.starts[row]] if is_python(source.path) else ""
    depth = sum(map(above.count, "([{")) - sum(map(above.count, ")]}"))
    return depth > 0 or above.endswith(STRING)


def _regex_of(token: str) -> str:
    if token[0].isalnum() or token[0] == "_":
        return rf"{token}\b"
    return re.escape(token)


def _uncommented(source: Source) -> str:
    """Return a source's text with spaces in the place of its comments, if it is Python."""
    if not is_python(source.path):
        return source.text
    pieces = []
    end = 0
    for comment in re.finditer(f"{COMMENT}+", source.masked):
        pieces += [source.text[end : comment.start()], " " * len(comment[0])]
        end = comment.end()
    return "".join([*pieces, source.text[end:]])
