"""Where an anchor may have gone: the files worth parsing, and the scopes worth a look."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from heapq import nlargest
from typing import Any

from patcher.drift import likeness
from patcher.drift.corpus import Corpus
from patcher.engine.match import match_shape
from patcher.registry.patch import Shape
from patcher.syntax.sites import Place, definitions
from patcher.syntax.source import Source
from patcher.syntax.text import is_python

_CODE = re.compile(r"\w")
_NEARBY = 8
_FILES_PARSED = 5
_NAMESAKE = 0.55
"""A scope whose name is this much alike is searched for changed code too."""


def defining(corpus: Corpus, file: str, scope: str) -> list[str]:
    """The files that may define the scope; for a module, those of its name."""
    if not scope:
        return [path for path in corpus.holding(file, ()) if stem(path) == stem(file)]
    names = scope.split(".")
    return [p for p in corpus.holding(file, names) if all(_defines(corpus, p, n) for n in names)]


def stem(path: str) -> str:
    """A file's name, which stays when a module becomes a package."""
    return path.removesuffix("/__init__.py").removesuffix(".py").rpartition("/")[2]


def likeliest(
    corpus: Corpus, file: str, scope: str, paths: list[str], clues: Collection[str] = ()
) -> list[str]:
    """The few other files that are worth parsing. `clues` are lines that stood near the site."""

    def promise(path: str) -> float:
        defined = sum(_defines(corpus, path, name) for name in scope.split(".") if name)
        held = sum(corpus.has(path, clue) for clue in clues)
        return defined + held / 2 + likeness.of_paths(file, path)

    return nlargest(_FILES_PARSED, (path for path in paths if path != file), key=promise)


def _defines(corpus: Corpus, path: str, name: str) -> bool:
    return any(
        corpus.has(path, form.format(name)) for form in ("def {}(", "class {}(", "class {}:")
    )


def scopes_with_sites(source: Source, shape: Shape) -> Iterator[str]:
    """The scopes of a file that have the anchor as it is, of the same kind as the shape's."""
    if shape.count == 0:
        return
    anywhere, _ = match_shape(
        "", replace(shape, scope="", count=None, action=None, fixed=()), source
    )
    if anywhere.rows and not shape.scope:
        yield ""
    elif anywhere.rows:
        for scope, node in _scopes_like(source, shape.scope):
            if any(row in rows_of(source, node) for row in anywhere.rows):
                yield scope


def namesakes(source: Source, scope: str) -> Iterator[str]:
    """The scopes of a file with that name, or with nearly that name."""
    if not scope:
        yield ""
        return
    (owner, _, name), alike = scope.rpartition("."), {}
    for other, _ in _scopes_like(source, scope):
        other_owner, _, other_name = other.rpartition(".")
        if owner == other_owner or name == other_name:
            alike[other] = likeness.of_names(scope, other)
    yield from (
        other for other in nlargest(3, alike, key=alike.__getitem__) if alike[other] >= _NAMESAKE
    )


def surroundings(source: Source, row: int) -> frozenset[str]:
    """The lines of code of the outermost function around a row, or else of the rows nearby."""
    spans = (rows_of(source, n) for _, n in _scopes(source) if not isinstance(n, ast.ClassDef))
    nearby = range(max(row - _NEARBY, 0), row + _NEARBY)
    rows = max((span for span in spans if row in span), key=len, default=nearby)
    starts = source.starts
    return frozenset(
        source.lines[at].strip()
        for at in rows[: len(source.lines) - rows.start]
        if _CODE.search(source.masked, starts[at], starts[at + 1])
    )


def first_row(source: Source, scope: str) -> int:
    return next((node.lineno - 1 for name, node in _scopes(source) if name == scope), 0)


def rows_of(source: Source, node: Any) -> range:
    if isinstance(node, ast.Module):
        return range(len(source.lines))
    return range(source.row(source.top(node)), node.end_lineno)


def _scopes_like(source: Source, scope: str) -> Iterator[tuple[str, Any]]:
    """The classes, if the scope's name reads as a class's; else the functions."""
    is_class = scope.rpartition(".")[2].lstrip("_")[:1].isupper()
    for name, node in _scopes(source):
        if name == scope or isinstance(node, ast.ClassDef) == is_class:
            yield name, node


def _scopes(source: Source) -> Iterator[tuple[str, Any]]:
    """Each class and function that can be named."""
    try:
        stack = [("", Place(source.tree))] if is_python(source.path) else []
    except SyntaxError:
        return
    while stack:
        prefix, place = stack.pop()
        for inner in definitions(place):
            yield prefix + inner.node.name, inner.node
            stack.append((f"{prefix}{inner.node.name}.", inner))
