"""Line up two versions of some code: which statement became which, and where they part."""

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from patcher.syntax.source import Source
from patcher.syntax.tree import DEFINITIONS, SUITES, same

Pair = tuple[Any, Any]
_Likeness = Callable[[Source, Any], Hashable]


def counterparts(
    old: Source, olds: Sequence[Any], new: Source, news: Sequence[Any]
) -> Iterator[tuple[int, int]]:
    """The indexes of each statement that is in both suites, even if changed, in order."""

    def match(left: range, right: range, ways: Sequence[_Likeness]) -> Iterator[tuple[int, int]]:
        if not (left and right):
            return
        if not ways:
            if [_kind(olds[i]) for i in left] == [_kind(news[j]) for j in right]:
                yield from zip(left, right, strict=True)
            return
        keys = [ways[0](old, olds[i]) for i in left], [ways[0](new, news[j]) for j in right]
        for tag, a, b, c, d in SequenceMatcher(None, *keys, autojunk=False).get_opcodes():
            if tag == "equal":
                yield from zip(left[a:b], right[c:d], strict=True)
            else:
                yield from match(left[a:b], right[c:d], ways[1:])

    return match(range(len(olds)), range(len(news)), (_spelling, _subject))


def _kind(node: Any) -> Hashable:
    return type(node).__name__, getattr(node, "name", None)


def _spelling(source: Source, node: Any) -> Hashable:
    if isinstance(node, DEFINITIONS):
        return _kind(node)
    return "".join(source.text[source.start(node) : source.end(node)].split())


def _subject(_: Source, node: Any) -> Hashable:
    """What a statement assigns, calls, tests or imports from."""
    inner = node.value if isinstance(node, ast.Expr) else node
    parts = (getattr(inner, name, None) for name in ("targets", "target", "func", "test", "items"))
    subject: Any = next(filter(None, parts), [])
    nodes = subject if isinstance(subject, list) else [subject]
    return _kind(node), getattr(node, "module", None), *map(ast.dump, nodes)


def has_same_head(old: Any, new: Any) -> bool:
    """Whether two statements are the same code, but for the statements in them."""
    return all(same(a, b) for a, b in _fields(old, new))


def narrowing(old: Any, new: Any) -> list[Pair]:
    """The nodes that hold all the difference between two heads, from the statements inwards."""
    path = [(old, new)]
    while type(old) is type(new) and not isinstance(old, ast.JoinedStr):
        differing = [(a, b) for a, b in _fields(old, new) if not same(a, b)]
        if len(differing) != 1 or not all(isinstance(part, ast.AST) for part in differing[0]):
            break
        old, new = differing[0]
        path.append((old, new))
    return path


def _fields(old: Any, new: Any) -> Iterator[Pair]:
    is_block = isinstance(old, (ast.stmt, ast.ExceptHandler))
    for name in old._fields:
        a, b = getattr(old, name, None), getattr(new, name, None)
        if is_block and name in SUITES:
            continue
        if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
            yield from zip(a, b, strict=True)
        else:
            yield a, b
