"""Find the headers and brackets around a line, and tell whether two releases have it in one branch.

It goes by indentation, since the lines of a diff need not be whole statements.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import product, starmap

from patcher.drift.scopes import defined
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, indentation

CLAUSE = re.compile(r"\s*(elif|else|except|finally)\b")
DEFINITION = re.compile(r"\s*(?:async )?(?:def|class) (\w+)")
_COMPOUND = re.compile(r"\s*(?:async |el(?=if))?(if|else|for|while|with|try|except|finally|case)\b")
_BRACKET = re.compile(r"[()\[\]{}]")
_SENSE = re.compile(r"\bnot\b|!=|<|>")
_SAME_BODY = 0.5
"""A reworded header is still the same one if it keeps this share of the lines under it."""


@dataclass(frozen=True)
class Header:
    """The first line of a branch, such as an `if`, a `for` or an `except`."""

    row: int
    keyword: str
    tests: tuple[str, ...]
    """What follows its keyword. An `else` or a `finally` has that of each clause above it."""

    @property
    def words(self) -> frozenset[str]:
        return frozenset(map(_words, self.tests))


@dataclass(frozen=True)
class Branch:
    """A place in a file, known by its scope and by the headers above it, the innermost first."""

    source: Source
    scope: str
    headers: tuple[Header, ...]

    @property
    def scope_rows(self) -> range:
        rows = range(len(self.source.lines))
        for node in defined(self.source, self.scope):
            rows = self.source.rows(node)
        return rows

    def words_in_scope(self) -> Counter[str]:
        """Return how many headers of the scope have which words."""
        counts = Counter[str]()
        for row in self.scope_rows:
            if _COMPOUND.match(code_on(self.source, row)):
                counts[_words(_test_on(self.source, row))] += 1
        return counts


def branch_at(source: Source, row: int, depth: int) -> Branch:
    """Return the branch that code of some depth would be in at a row."""
    names: list[str] = []
    headers = []
    for at in reversed(range(row)):
        line = _opening_on(source, at)
        if not line or len(indentation(line)) >= depth:
            continue
        depth = len(indentation(line))
        if definition := DEFINITION.match(line):
            names.insert(0, definition[1])
        elif compound := _COMPOUND.match(line):
            headers.append(_header(source, at, compound[1]))
    return Branch(source, ".".join(names), tuple(headers))


def is_same_branch(old: Branch, new: Branch) -> bool:
    """Return whether two places are under the same chain of headers, which may be reworded."""
    if [header.keyword for header in old.headers] != [header.keyword for header in new.headers]:
        return False
    for was, now in zip(old.headers, new.headers, strict=True):
        if was.words & now.words:
            continue
        if any(starmap(_is_turned_round, product(was.tests, now.tests))):
            return False
        # If the old header is still there, or the new one was there already, these are two.
        had, has = old.words_in_scope(), new.words_in_scope()
        if not (was.words.issubset(had - has) and now.words.issubset(has - had)):
            return False
        old_body, new_body = _body(old.source, was), _body(new.source, now)
        if len(old_body & new_body) < _SAME_BODY * len(old_body):
            return False
    return True


def is_in_same_brackets(old: Branch, old_row: int, new: Branch, new_row: int) -> bool:
    """Return whether two rows lie in the same open brackets, whose first lines may be reworded."""
    was = {_bare(old.source, row) for row in _openings(old, old_row)}
    now = {_bare(new.source, row) for row in _openings(new, new_row)}
    if was == now:
        return True
    had = Counter(_bare(old.source, row) for row in old.scope_rows)
    has = Counter(_bare(new.source, row) for row in new.scope_rows)
    # If an old first line is still there, or a new one was there already, it was not reworded.
    return (was - now).issubset(had - has) and (now - was).issubset(has - had)


def _openings(branch: Branch, row: int) -> list[int]:
    """Return the row on which each bracket opens that is still open at a row."""
    source = branch.source
    openings: list[int] = []
    for at in range(branch.scope_rows.start, row):
        for bracket in _BRACKET.findall(source.masked_line(at)):
            if bracket in "([{":
                openings.append(at)
            elif openings:
                openings.pop()
    return openings


def _bare(source: Source, row: int) -> str:
    return "".join(source.lines[row].split())


def code_on(source: Source, row: int) -> str:
    """Return a row with its strings blotted out, or nothing if it starts with no code."""
    line = source.masked_line(row).rstrip()
    if line.lstrip()[:1] in ("", "#", '"'):
        return ""
    return line


def _opening_on(source: Source, row: int) -> str:
    """Return a row's code, or nothing if it starts by closing the bracket of an earlier row."""
    line = code_on(source, row)
    if line.lstrip().startswith((")", "]", "}")):
        return ""
    return line


def _header(source: Source, row: int, keyword: str) -> Header:
    if keyword not in ("else", "finally"):
        return Header(row, keyword, (_test_on(source, row),))
    depth = len(indentation(source.lines[row]))
    tests = []
    for at in reversed(range(row)):
        line = _opening_on(source, at)
        if line and len(indentation(line)) <= depth:
            tests.append(_test_on(source, at))
            if not CLAUSE.match(line):
                break
    return Header(row, keyword, tuple(tests))


def _test_on(source: Source, row: int) -> str:
    """Return what follows the keyword of a header, without its comments."""
    text = ""
    depth = 0
    for at in range(row, len(source.lines)):
        code = source.masked_line(at).partition(COMMENT)[0]
        text += source.uncommented(at)
        depth += len(re.findall(r"[(\[{]", code)) - len(re.findall(r"[)\]}]", code))
        if depth <= 0 and not code.rstrip().endswith("\\"):
            break
    if keyword := _COMPOUND.match(text):
        text = text[keyword.end() :]
    return text


def _words(code: str) -> str:
    """Return code without what a formatter may change."""
    return re.sub(r"[\s(),\\]", "", code)


def _is_turned_round(old: str, new: str) -> bool:
    """Return whether two tests have the same operands, and differ in a `not` or a comparison."""
    old_operands, new_operands = (set(re.findall(r"\w+", test)) - {"not"} for test in (old, new))
    return old_operands == new_operands and _SENSE.findall(old) != _SENSE.findall(new)


def _body(source: Source, header: Header) -> set[str]:
    """Return the stripped lines of code under a header."""
    depth = len(indentation(source.lines[header.row]))
    lines = set()
    for row in range(header.row + 1, len(source.lines)):
        line = _opening_on(source, row)
        if not line:
            continue
        if len(indentation(line)) <= depth:
            break
        lines.add(source.lines[row].strip())
    return lines
