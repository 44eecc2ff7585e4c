"""A file's functions and imports, found by their layout, since parsing large files is slow."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from patcher.syntax.source import Source

_DEFINITION = re.compile(r"\n([ \t]*)(def|async def|class)[ \t]+(\w+)")
_COLON_AT_LINE_END = re.compile(r":[ \t#]*\r?\n")
_SET_ATTRIBUTE = re.compile(
    r"(?:self|cls)\.(\w+)(?= *[:=](?!=)"
    r"|\s*[,)\]][\w.,*\s()\[\]]*?(?<=[ )\]])=\s|,[\w.,]*=(?!=)"  # one of several targets
    r"|[\w., ]* in .*:)"  # the variable of a loop
)
"""This matches too much at times, which only keeps a function that is not needed."""
_BOUND_BY_WITH = re.compile(r"as \(?(?:self|cls)\.(\w+)")
_IMPORT = re.compile(
    r"\n([ \t]*)(?:from ([\w.]+) import (\([^)]*\)|[\w, ]+)|import ([\w.]+) as (\w+))"
    r"(?=[ \t#]*\r?\n)"
)


@dataclass(frozen=True, eq=False)
class Function:
    """A function or a method. One that is inside another function is part of that."""

    name: str
    owner: str
    """The name of its class, or "" if it has none."""
    indent: str
    rows: range
    """Its rows, from its `def` to the next statement."""
    body_row: int
    body: str
    """The text of its body, with strings and comments blotted out."""

    @cached_property
    def attributes(self) -> set[str]:
        """The names that it sets on `self` or `cls`."""
        return {*_SET_ATTRIBUTE.findall(self.body), *_BOUND_BY_WITH.findall(self.body)}


@dataclass(frozen=True)
class ImportStatement:
    """A `from` import or an `import … as`, with no other statement on its rows."""

    module: str
    names: frozenset[str]
    indent: str
    rows: range


class Outline:
    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def _masked(self) -> str:
        """With a line end put first, each offset here is that of the source's next character."""
        return f"\n{self.source.masked}"

    @cached_property
    def functions(self) -> list[Function]:
        return list(self._find_functions())

    @cached_property
    def imports(self) -> list[ImportStatement]:
        imports = []
        for found in _IMPORT.finditer(self._masked):
            names = frozenset(re.findall(r"\w+", found[3] or found[5]))
            rows = range(self.source.row(found.start()), self.source.row(found.end() - 1) + 1)
            imports.append(ImportStatement(found[2] or found[4], names, found[1], rows))
        return imports

    def rows_with(self, patterns: Iterable[str]) -> set[int]:
        """Return the rows on which one of some regular expressions matches."""
        rows = set()
        for pattern in patterns:
            for found in re.finditer(pattern, self.source.text):
                rows.add(self.source.row(found.start()))
        return rows

    def _find_functions(self) -> Iterator[Function]:
        """Yield each function whose body starts on a line of its own."""
        classes: list[tuple[str, int]] = []  # the name and the end of each that is open
        offset = 0
        while found := _DEFINITION.search(self._masked, offset):
            indent, keyword, name = found.groups()
            end = self._end_of_block(found.end(), len(indent))
            while classes and classes[-1][1] <= found.start():
                classes.pop()
            if keyword == "class":
                classes.append((name, end))
                offset = found.end()
                continue
            offset = end
            body = self._start_of_body(found.end(), end)
            if body < end:
                owner = classes[-1][0] if classes else ""
                rows = range(self.source.row(found.start()), self.source.row(end))
                body_row = self.source.row(body)
                yield Function(name, owner, indent, rows, body_row, self._masked[body:end])

    def _end_of_block(self, start: int, indent: int) -> int:
        """Return the offset of the line end above the next statement that is no deeper."""
        next_statement = re.compile(rf"\n[ \t]{{0,{indent}}}[^\s#)\]}}]")
        if found := next_statement.search(self._masked, start):
            return found.start()
        return len(self._masked) - 1

    def _start_of_body(self, start: int, end: int) -> int:
        """Return the offset of the line end after a function's header, or `end` if it has none."""
        for colon in _COLON_AT_LINE_END.finditer(self._masked, start, end):
            header = self._masked[start : colon.start()]
            if sum(map(header.count, "([{")) == sum(map(header.count, ")]}")):
                return colon.end() - 1
        return end


def whole_word(word: str) -> str:
    """Return a regular expression for a word. It starts with the word, which makes it quick."""
    return rf"{re.escape(word)}(?<!\w{re.escape(word)})(?!\w)"
