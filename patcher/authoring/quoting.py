"""Quote code as a pattern: in full, in outline, or with a list's unchanged items as `$$$`."""

import ast
import copy
import re
from collections.abc import Sequence
from typing import cast

from patcher.syntax.source import Located, Source
from patcher.syntax.spreads import item_span
from patcher.syntax.text import COMMENT, indentation, reindent
from patcher.syntax.tree import DEFINITIONS, SUITES, Node, same, view

Statement = ast.stmt | ast.ExceptHandler
Item = Node | Located
"""A parameter, an argument, an entry or an imported name."""
Cut = tuple[int, int, str]
"""The start and the end of a stretch of source, and what stands for it in a pattern."""

_SHORT = 70
_COLLECTIONS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
_COMMA_AND_COMMENT = re.compile(rf",[ \t]*{COMMENT}+")
_KEYWORDS = {ast.ClassDef: "class", ast.FunctionDef: "def", ast.AsyncFunctionDef: "async def"}


def is_short(text: str) -> bool:
    return len(text) <= _SHORT and "\n" not in text


def bulk(pattern: str) -> int:
    """Return a number to sort anchors by. It is 0 for every short one."""
    if is_short(pattern):
        return 0
    return len(pattern)


def quote(source: Source, start: int, end: int, cuts: Sequence[Cut] = ()) -> str:
    """Return a stretch of source without its indentation, making the cuts that lie inside it."""
    text = source.text[start:end]
    for first, last, stand_in in sorted(cuts, reverse=True):
        if start <= first and last <= end:
            text = text[: first - start] + stand_in + text[last - start :]
    line = _on_one_line(text)
    if cuts and is_short(line):
        return line
    return reindent(text, source.indent(start), "")


def _on_one_line(text: str) -> str:
    """Join the lines of bracketed code, unless a comment, a string or a decorator needs them."""
    if re.search("[#@\\\\]|\"\"\"|'''", text):
        return text
    text = re.sub(r"(?<=[(\[{])\n\s*|,?\n\s*(?=[)\]}])", "", text)
    return re.sub(r"\n\s*", " ", text)


def statements(source: Source, nodes: Sequence[Located]) -> str:
    """Quote the code from the first node to the last."""
    if not nodes:
        return ""
    return quote(source, source.top(nodes[0]), source.end(nodes[-1]))


def header(source: Source, node: Statement) -> str:
    """Quote the line that opens a compound statement. Of a definition, quote only the name."""
    if isinstance(node, DEFINITIONS):
        return f"{_KEYWORDS[type(node)]} {node.name}($$$):"
    return quote(source, source.start(node), header_end(source, node))


def header_end(source: Source, node: Statement) -> int:
    """Return the offset after the colon of a node that has a header."""
    assert hasattr(node, "body")
    return source.header_end(node.body[0])


def has_header(node: ast.AST) -> bool:
    """Return whether a pattern can be the node's header alone."""
    return hasattr(node, "body") and not hasattr(node, "handlers") and hasattr(node, "lineno")


def landmarks(source: Source, node: Statement) -> list[str]:
    """Return patterns for a statement that new code goes next to, the most readable first."""
    if isinstance(node, DEFINITIONS):
        return [f"{header(source, node)} $$$"]
    patterns = [statements(source, [node]), ast.unparse(_outline(node))]
    return sorted(patterns, key=bulk)


def _outline(node: ast.AST) -> ast.AST:
    """Return a copy of a statement with holes for its value, its arguments or its bodies."""
    node = copy.copy(node)
    anything = ast.Name("$$$", ast.Load())
    if isinstance(node, ast.ImportFrom):
        node.names = [ast.alias(anything.id)]
    elif isinstance(node, ast.Expr):
        if isinstance(node.value, ast.Call):
            node.value = ast.Call(node.value.func, [anything], [])
    elif hasattr(node, "value") and node.value:
        node.value = ast.Name("$_", ast.Load())
    for field in SUITES:
        suite = getattr(node, field, None)
        if suite and field in ("handlers", "cases"):
            setattr(node, field, list(map(_outline, suite)))
        elif suite:
            setattr(node, field, [ast.Expr(anything)])
    return node


def elisions(
    old: Source, new: Source, path: Sequence[tuple[ast.AST, ast.AST]]
) -> tuple[list[Cut], list[Cut]]:
    """Return the cuts, in the old source and in the new, that drop long lists' unchanged items.

    `path` pairs the old and the new nodes from a statement down to its change.
    """
    old_cuts: list[Cut] = []
    new_cuts: list[Cut] = []
    for old_node, new_node in path:
        olds, news = _items(old_node), _items(new_node)
        if not (olds and news and type(old_node) is type(new_node)):
            continue
        if is_short(old.text[old.start(cast(Located, old_node)) : item_span(old, olds[-1])[1]]):
            continue
        head = _common_start(olds, news)
        tail = _common_start(olds[head:][::-1], news[head:][::-1])
        # An insertion keeps a neighbour to say where, unless it is at an end of something named.
        is_insertion = head + tail == len(olds)
        if is_insertion and ((head and tail) or isinstance(old_node, _COLLECTIONS)):
            if head:
                head -= 1
            else:
                tail -= 1
        number = len(old_cuts) or ""
        for source, items, cuts in ((old, olds, old_cuts), (new, news, new_cuts)):
            if head > 1:
                cuts.append(_cut(source, items[:head], f"$$$BEFORE{number}"))
            if tail > 1:
                cuts.append(_cut(source, items[-tail:], f"$$$AFTER{number}"))
    return old_cuts, new_cuts


def _common_start(olds: Sequence[Item], news: Sequence[Item]) -> int:
    """Return how many items at the start of two lists are the same."""
    count = 0
    while count < min(len(olds), len(news)) and same(olds[count], news[count]):
        count += 1
    return count


def _items(node: ast.AST) -> Sequence[Item]:
    """Return a node's parameters, arguments, entries or imported names."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        node = node.args
    elif not isinstance(node, (ast.expr, ast.ClassDef, ast.ImportFrom)):
        return []
    parts = view(node).parts
    return parts.get("items") or parts.get("elts") or parts.get("names") or []


def _cut(source: Source, items: Sequence[Item], hole: str) -> Cut:
    """Return the cut of some items, with the comments that a `$$$` hole takes along."""
    start, _ = item_span(source, items[0])
    _, end = item_span(source, items[-1])
    if source.opens_line(start):
        row = source.comments_above(source.row(start))
        start = source.starts[row] + len(indentation(source.lines[row]))
    comment = _COMMA_AND_COMMENT.match(source.masked, end)
    if comment:
        return start, comment.end(), f"{hole},"
    return start, end, hole
