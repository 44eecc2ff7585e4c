"""Files cut down to the code that a check is about, since parsing and inferring the rest is slow.

An excerpt has each line of code at the row and the column where its file has it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from patcher.checks.types.classes import closure
from patcher.checks.types.none_tests import fields_that_hide_none, open_tests_for_none
from patcher.checks.types.outline import Function, Outline
from patcher.checks.types.reach import names_taken_from
from patcher.syntax.source import Source


class Excerpt:
    """The functions at some rows of a file, with all that is outside its functions."""

    def __init__(self, outline: Outline, rows: Iterable[int] = ()) -> None:
        self.outline = outline
        self.file = outline.source
        self.rows = frozenset(rows)
        self.functions = {
            function for function in outline.functions if not self.rows.isdisjoint(function.rows)
        }
        self.others = [function for function in outline.functions if function not in self.functions]

    @cached_property
    def lines(self) -> list[str]:
        """The file's lines, where each other function has its signature and no more."""
        lines = list(self.file.lines)
        for function in self.others:
            _cut_body(function, lines)
        return lines

    @cached_property
    def source(self) -> Source:
        """The source to parse. It is the whole file if an odd layout has spoiled the lines."""
        source = Source(self.file.path, self.lines)
        if source.parses:
            return source
        return self.file

    def has(self, row: int) -> bool:
        return not any(row in function.rows for function in self.others)

    def code(self) -> str:
        """Return the code that is to be checked: the rows, and the functions around them."""
        rows = self.rows.union(*(function.rows for function in self.functions))
        return "".join(self.file.lines[row] for row in rows)


def texts_for_ty(excerpts: Collection[Excerpt], sources: Mapping[str, bytes]) -> dict[str, str]:
    """Return the text that stands in for each file, with what gives the excerpts their types."""
    code = "".join(excerpt.code() for excerpt in excerpts)
    attributes = set(re.findall(r"\.\s*(\w+)", code))
    attributes = _sources_of(attributes, excerpts)
    cut = {excerpt: _without_unused_functions(excerpt, attributes) for excerpt in excerpts}

    # ty reads each module that a checked file imports from, even for a name that nothing uses.
    words: set[str] = set()
    for excerpt, lines in cut.items():
        rest = list(lines)
        for statement in excerpt.outline.imports:
            _replace(rest, statement.rows, "\n")
        words.update(re.findall(r"\w+", "".join(rest)))
    words |= names_taken_from([excerpt.file.path for excerpt in excerpts], sources)
    fields = fields_that_hide_none(sources)
    texts = {}
    for excerpt, lines in cut.items():
        if not excerpt.file.path.endswith("/__init__.py"):  # its imports are for other files
            _cut_unused_imports(excerpt, words, lines)
        for function in excerpt.functions:
            open_tests_for_none(function, lines, fields)
        texts[excerpt.file.path] = "".join(lines)
    return texts


def _sources_of(attributes: set[str], excerpts: Collection[Excerpt]) -> set[str]:
    """Return the attributes from which some others get their types, as `b` in `self.a = self.b`."""
    sources: dict[str, set[str]] = defaultdict(set)
    for excerpt in excerpts:
        for name, value in re.findall(r"self\.(\w+) = (\(\s*.*|.*)", excerpt.file.masked):
            sources[name].update(re.findall(r"\.(\w+)", value))
            # The value may start with a local name, which stands for another attribute.
            sources[name].update(re.findall(r"^\w+", value))
        for local, value in re.findall(r"\n[ \t]+(\w+) = (self\..*)", excerpt.file.masked):
            sources[local].update(re.findall(r"\.(\w+)", value))
    return closure(attributes, sources)


def _without_unused_functions(excerpt: Excerpt, attributes: set[str]) -> list[str]:
    """Return a file's lines, with what is needed to know the types of some attributes."""
    lines = list(excerpt.file.lines)
    needed = {
        function
        for function in excerpt.others
        if function.attributes & attributes or "global " in function.body
    }
    used = attributes.union(*(re.findall(r"self\.(\w+)", function.body) for function in needed))
    for function in set(excerpt.others) - needed:
        _cut_body(function, lines)
        is_special = function.name.endswith("__")
        if function.owner and not is_special and function.name not in used:
            header = f"{function.indent}def {function.name}(*args, **kwargs):\n"
            _replace(lines, range(function.rows.start, function.body_row), header)
    return lines


def _cut_unused_imports(excerpt: Excerpt, words: set[str], lines: list[str]) -> None:
    for statement in excerpt.outline.imports:
        is_used = statement.module == "__future__" or statement.names & words
        is_cut = lines[statement.rows.start] != excerpt.file.lines[statement.rows.start]
        if not (is_used or is_cut) and excerpt.rows.isdisjoint(statement.rows):
            _replace(lines, statement.rows, f"{statement.indent}pass\n")


def _cut_body(function: Function, lines: list[str]) -> None:
    """Give a function a body of one line, from which ty infers nothing."""
    keyword = "yield" if re.search(r"yield\b", function.body) else "return"
    body = range(function.body_row, function.rows.stop)
    _replace(lines, body, f"{function.indent} {keyword} _patcher_unknown\n")


def _replace(lines: list[str], rows: range, line: str) -> None:
    lines[rows.start : rows.stop] = [line] + ["\n"] * (len(rows) - 1)
