"""A file's text with its syntax tree, and the way from a node to its text.

A row is a line's index, counted from 0. An offset is a character's index in the text.
"""

import ast
import re
import sys
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Protocol

from patcher.syntax.text import (
    COMMENT,
    STRING,
    Lines,
    indentation,
    is_python,
    mask,
    newline_of,
    with_newlines,
)

_WORD = re.compile(r"[^\0-/:-@\[-^`{-\x7f]+")
"""`\\w` would split a name at a combining mark."""
_TREE_BYTES_A_CHARACTER = 1000
"""More than the parser was seen to need, even for dense code."""


class Located(Protocol):
    """A node of `ast` that knows where it is written."""

    lineno: int
    col_offset: int
    end_lineno: int | None
    end_col_offset: int | None


def parse_python(code: str) -> ast.Module:
    """Parse code without warning of old escapes. Every fault of the code is a SyntaxError."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(with_newlines(code))
    except RecursionError:
        raise SyntaxError("nested too deeply") from None
    except MemoryError:
        # Python's parser reports its own limit on nesting in this way too. If there is room for
        # the tree, that limit was the cause. If there is none, this raises MemoryError again.
        bytes(len(code) * _TREE_BYTES_A_CHARACTER)
        raise SyntaxError("nested too deeply") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None


_shared_tree = lru_cache(maxsize=2)(parse_python)
"""What one layer has written, the next layer or a check reads. So nothing may change a tree."""


def row_below(node: Located) -> int:
    """Return the first row that a node does not reach."""
    return node.end_lineno or node.lineno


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
        """The syntax tree. Asking for it raises SyntaxError if the text does not parse."""
        return _shared_tree(self.text)

    @property
    def parses(self) -> bool:
        try:
            _ = self.tree
        except SyntaxError:
            return False
        return True

    @cached_property
    def starts(self) -> list[int]:
        """The offset of each row, and last that of the end."""
        return [0, *accumulate(map(len, self.lines))]

    def masked_line(self, row: int) -> str:
        return self.masked[self.starts[row] : self.starts[row + 1]]

    def uncommented(self, row: int) -> str:
        """Return a line up to its comment."""
        before_comment = self.masked_line(row).partition(COMMENT)[0]
        return self.lines[row][: len(before_comment)]

    def has_code(self, row: int) -> bool:
        """Say whether a row holds more than a comment and white space."""
        return bool(self.masked_line(row).partition(COMMENT)[0].strip())

    def row(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1

    def start(self, node: Located) -> int:
        return self._offset(node.lineno - 1, node.col_offset)

    def end(self, node: Located) -> int:
        return self._offset(row_below(node) - 1, node.end_col_offset or 0)

    def top(self, node: Located) -> int:
        """Return the offset of a node's first decorator or, if it has none, of the node."""
        if decorators := getattr(node, "decorator_list", None):
            return self.masked.rindex("@", 0, self.start(decorators[0]))
        return self.start(node)

    def rows(self, node: Located | ast.Module) -> range:
        """Return the rows that a node and its decorators stand on."""
        if isinstance(node, ast.Module):
            return range(len(self.lines))
        if decorators := getattr(node, "decorator_list", None):
            return range(decorators[0].lineno - 1, row_below(node))
        return range(node.lineno - 1, row_below(node))

    def extent(self, node: Located | ast.Module) -> tuple[int, int]:
        """Return the offsets at which a node's rows start and end."""
        rows = self.rows(node)
        return self.starts[rows.start], self.starts[rows.stop]

    def mentions(self, node: Located | ast.Module, *texts: str) -> bool:
        """Say whether each text is on a node's rows. This is far cheaper than walking the node."""
        start, end = self.extent(node)
        code = self.text[start:end]
        return all(map(code.__contains__, texts))

    def words(self, node: Located) -> list[str]:
        """Return the names on a node's rows, with the words of its strings and comments."""
        return _WORD.findall(self.text, *self.extent(node))

    def header_end(self, first_of_body: Located) -> int:
        """Return the offset after the colon that opens a body, given its first statement."""
        return self.masked.rindex(":", 0, self.top(first_of_body)) + 1

    def indent(self, offset: int) -> str:
        """Return the indentation of the line that holds `offset`."""
        return indentation(self.lines[self.row(offset)])

    def opens_line(self, offset: int) -> bool:
        """Say whether only white space stands before `offset` on its line."""
        return not self.text[self.starts[self.row(offset)] : offset].strip()

    def comments_above(self, row: int) -> int:
        """Return the first of the comment lines right above `row`, or `row` if there is none."""
        while row and self.masked_line(row - 1).lstrip().startswith(COMMENT):
            row -= 1
        return row

    def is_elif(self, node: ast.AST) -> bool:
        return isinstance(node, ast.If) and self.text.startswith("elif", self.start(node))

    def elifs(self, node: ast.If) -> Iterator[ast.If]:
        """Yield each `elif` that follows an `if`."""
        while node.orelse and self.is_elif(below := node.orelse[0]):
            assert isinstance(below, ast.If)
            yield below
            node = below

    def takes_marker(self, row: int) -> bool:
        """Say whether a comment line can go above `row` and change nothing."""
        if not is_python(self.path) or not 0 < row < len(self.lines):
            return True
        above = self.masked_line(row - 1)
        return above[-1] != STRING and not above.rstrip("\r\n").endswith("\\")

    def _offset(self, row: int, column: int) -> int:
        line = self.lines[row]
        if not line.isascii():  # `ast` counts bytes
            column = len(line.encode()[:column].decode(errors="ignore"))
        return self.starts[row] + column


def unparsable(source: Source, error: SyntaxError) -> str:
    """Return the message for a source that does not parse."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"{source.path}:{error.lineno or 1} does not parse under Python {python}: {error.msg}"
