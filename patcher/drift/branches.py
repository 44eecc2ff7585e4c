"""Find the headers that a line is under, and tell whether two releases have it in one branch.

It goes by indentation, since the lines of a diff need not be whole statements.
"""

import re
from collections import Counter
from dataclasses import dataclass

from patcher.drift.scopes import defined
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, indentation

CLAUSE = re.compile(r"\s*(elif|else|except|finally)\b")
DEFINITION = re.compile(r"\s*(?:async )?(?:def|class) (\w+)")
_COMPOUND = re.compile(r"\s*(?:async |el(?=if))?(if|else|for|while|with|try|except|finally|case)\b")
_SAME_BODY = 0.5
"""A reworded header is still the same one if it keeps this share of the lines under it."""


@dataclass(frozen=True)
class Header:
    """The first line of a branch, such as an `if`, a `for` or an `except`."""

    row: int
    keyword: str
    words: frozenset[str]
    """What follows its keyword. An `else` or a `finally` has that of each clause above it."""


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
                counts[_words(self.source, row)] += 1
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
        # If the old header is still there, or the new one was there already, these are two.
        had, has = old.words_in_scope(), new.words_in_scope()
        if not (was.words.issubset(had - has) and now.words.issubset(has - had)):
            return False
        old_body, new_body = _body(old.source, was), _body(new.source, now)
        if len(old_body & new_body) < _SAME_BODY * len(old_body):
            return False
    return True


def code_on(source: Source, row: int) -> str:
    """Return a row with its strings blotted out, or nothing if it starts with no code."""
    line = source.masked[source.starts[row] : source.starts[row + 1]].rstrip()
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
        return Header(row, keyword, frozenset([_words(source, row)]))
    depth = len(indentation(source.lines[row]))
    words = set()
    for at in reversed(range(row)):
        line = _opening_on(source, at)
        if line and len(indentation(line)) <= depth:
            words.add(_words(source, at))
            if not CLAUSE.match(line):
                break
    return Header(row, keyword, frozenset(words))


def _words(source: Source, row: int) -> str:
    """Return what follows the keyword of a header, without what a formatter may change."""
    text = ""
    depth = 0
    for at in range(row, len(source.lines)):
        code = source.masked[source.starts[at] : source.starts[at + 1]].partition(COMMENT)[0]
        text += source.lines[at][: len(code)]
        depth += len(re.findall(r"[(\[{]", code)) - len(re.findall(r"[)\]}]", code))
        if depth <= 0 and not code.rstrip().endswith("\\"):
            break
    if keyword := _COMPOUND.match(text):
        text = text[keyword.end() :]
    return re.sub(r"[\s(),\\]", "", text)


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
