"""A file's text, with its rows, offsets and syntax tree. Rows count from 0."""

import ast
import sys
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

from patcher.syntax.pattern import parse_python
from patcher.syntax.text import COMMENT, STRING, indentation, is_python, mask

Lines = Sequence[str]
"""Each with its line end, the last one too."""


def newline_of(lines: Lines) -> str:
    return "\r\n" if lines and lines[0].endswith("\r\n") else "\n"


class Source:
    def __init__(self, path: str, lines: Lines) -> None:
        self.path = path
        self.lines = lines
        self.newline = newline_of(lines)

    @cached_property
    def text(self) -> str:
        return "".join(self.lines)

    @cached_property
    def masked(self) -> str:
        """The text with its strings and comments blotted out."""
        return mask(self.text)

    @cached_property
    def tree(self) -> ast.Module:
        """Raises SyntaxError."""
        return parse_python(self.text)

    @cached_property
    def starts(self) -> list[int]:
        """The offset of each row, and of the end."""
        return [0, *accumulate(map(len, self.lines))]

    def row(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1

    def start(self, node: Any) -> int:
        return self._offset(node.lineno - 1, node.col_offset)

    def end(self, node: Any) -> int:
        return self._offset(node.end_lineno - 1, node.end_col_offset)

    def top(self, node: Any) -> int:
        """Where a node starts, decorators and all."""
        if decorators := getattr(node, "decorator_list", None):
            return self.masked.rindex("@", 0, self.start(decorators[0]))
        return self.start(node)

    def rows(self, node: Any) -> range:
        """The rows that a node stands on, decorators and all."""
        if isinstance(node, ast.Module):
            return range(len(self.lines))
        first = (getattr(node, "decorator_list", None) or [node])[0]
        return range(first.lineno - 1, node.end_lineno)

    def extent(self, node: Any) -> tuple[int, int]:
        rows = self.rows(node)
        return self.starts[rows.start], self.starts[rows.stop]

    def mentions(self, node: Any, text: str) -> bool:
        """Whether a text is on a node's rows: far cheaper than walking the node."""
        return self.text.find(text, *self.extent(node)) >= 0

    def header_end(self, node: Any) -> int:
        """Just after the colon that opens a node's body."""
        return self.masked.rindex(":", 0, self.top(node.body[0])) + 1

    def indent(self, offset: int) -> str:
        """The indentation of the line that holds `offset`."""
        return indentation(self.lines[self.row(offset)])

    def opens_line(self, offset: int) -> bool:
        return not self.text[self.starts[self.row(offset)] : offset].strip()

    def comments_above(self, row: int) -> int:
        """The first of the comment lines that stand right above `row`, else `row`."""
        while row and self._masked_line(row - 1).lstrip().startswith(COMMENT):
            row -= 1
        return row

    def is_elif(self, node: ast.AST) -> bool:
        return isinstance(node, ast.If) and self.text.startswith("elif", self.start(node))

    def takes_marker(self, row: int) -> bool:
        """Whether a comment line can go above `row` and change nothing."""
        if not is_python(self.path) or not 0 < row < len(self.lines):
            return True
        above = self._masked_line(row - 1)
        return above[-1] != STRING and not above.rstrip("\r\n").endswith("\\")

    def _masked_line(self, row: int) -> str:
        return self.masked[self.starts[row] : self.starts[row + 1]]

    def _offset(self, row: int, column: int) -> int:
        line = self.lines[row]
        if not line.isascii():  # `ast` counts bytes
            column = len(line.encode()[:column].decode(errors="ignore"))
        return self.starts[row] + column


def unparsable(source: Source, error: SyntaxError) -> str:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"{source.path}:{error.lineno or 1} does not parse under Python {python}: {error.msg}"
