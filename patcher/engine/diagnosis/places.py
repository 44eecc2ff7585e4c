"""Where an anchor may have gone: the files worth parsing, and the scopes worth a look."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace
from heapq import nlargest
from pathlib import PurePosixPath
from typing import Any

from patcher.engine.diagnosis import likeness
from patcher.engine.diagnosis.corpus import Corpus
from patcher.engine.match import Place, definitions
from patcher.engine.source import Source, is_python
from patcher.engine.survey import survey
from patcher.registry.patch import Shape

_FILES_PARSED = 5
_NAMESAKE = 0.55
"""A scope whose name is this much alike is searched for changed code too."""


def files_holding(corpus: Corpus, file: str, scope: str, phrases: Collection[str]) -> list[str]:
    """The likeliest of the other files that have all the phrases."""
    return _likeliest(corpus, file, scope, corpus.holding(file, phrases)) if phrases else []


def files_defining(corpus: Corpus, file: str, scope: str) -> list[str]:
    """The likeliest of the other files that may define the scope; for a module, its namesakes."""
    if scope:
        names = scope.split(".")
        found = [
            p for p in corpus.holding(file, names) if all(_defines(corpus, p, n) for n in names)
        ]
    else:
        found = [path for path in corpus.holding(file, ()) if stem(path) == stem(file)]
    return _likeliest(corpus, file, scope, found)


def stem(path: str) -> str:
    """A file's name, which stays when a module becomes a package."""
    return PurePosixPath(path.removesuffix("/__init__.py")).stem


def _likeliest(corpus: Corpus, file: str, scope: str, paths: list[str]) -> list[str]:
    def promise(path: str) -> float:
        defined = sum(_defines(corpus, path, name) for name in scope.split(".") if name)
        return defined + likeness.of_paths(file, path)

    return nlargest(_FILES_PARSED, (path for path in paths if path != file), key=promise)


def _defines(corpus: Corpus, path: str, name: str) -> bool:
    return any(
        corpus.has(path, form.format(name)) for form in ("def {}(", "class {}(", "class {}:")
    )


def scopes_with_sites(source: Source, shape: Shape) -> Iterator[str]:
    """The scopes of a file that have the anchor as it is, of the same kind as the shape's."""
    anywhere, _ = survey("", replace(shape, scope="", count=None, action=None, fixed=()), source)
    if anywhere.rows and not shape.scope:
        yield ""
    elif anywhere.rows:
        for scope, node in _scopes(source):
            has_site = any(row in rows_of(source, node) for row in anywhere.rows)
            if has_site and isinstance(node, ast.ClassDef) == _reads_as_class(shape.scope):
                yield scope


def namesakes(source: Source, scope: str) -> Iterator[str]:
    """The scopes of a file with that name, or with nearly that name."""
    if not scope:
        yield ""
        return
    (owner, _, name), alike = scope.rpartition("."), {}
    for other, _ in _scopes(source):
        other_owner, _, other_name = other.rpartition(".")
        if owner == other_owner or name == other_name:
            alike[other] = likeness.of_names(scope, other)
    yield from (
        other for other in nlargest(3, alike, key=alike.__getitem__) if alike[other] >= _NAMESAKE
    )


def rows_of(source: Source, node: Any) -> range:
    if isinstance(node, ast.Module):
        return range(len(source.lines))
    return range(source.row(source.top(node)), node.end_lineno)


def _reads_as_class(scope: str) -> bool:
    name = scope.rpartition(".")[2].lstrip("_")
    return name[:1].isupper()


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
