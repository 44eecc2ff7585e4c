"""Quote code as a pattern: in full, in outline, or with a list's unchanged items as `$$$`."""

import ast
import copy
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from patcher.authoring.alignment import Pair
from patcher.syntax.source import Source
from patcher.syntax.spreads import item_span
from patcher.syntax.text import COMMENT, indentation, reindent
from patcher.syntax.tree import DEFINITIONS, SUITES, same, view

Cut = tuple[int, int, str]
"""A span of a source, and what stands for it in a pattern."""

_SHORT = 70
_COLLECTIONS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
_COMMA_AND_COMMENT = re.compile(rf",[ \t]*{COMMENT}+")


def is_short(text: str) -> bool:
    return len(text) <= _SHORT and "\n" not in text


def quote(source: Source, start: int, end: int, cuts: Sequence[Cut] = ()) -> str:
    """A span without its indentation, and with those of the cuts that lie in it."""
    text = source.text[start:end]
    for first, last, stand_in in sorted(cuts, reverse=True):
        if start <= first and last <= end:
            text = text[: first - start] + stand_in + text[last - start :]
    if cuts and is_short(line := _on_one_line(text)):
        return line
    return reindent(text, source.indent(start), "")


def _on_one_line(text: str) -> str:
    """Bracketed code without its line breaks, where no comment, string or decorator needs them."""
    if any(mark in text for mark in ("#", "@", "\\", '"""', "'''")):
        return text
    text = re.sub(r"(?<=[(\[{])\n\s*|,?\n\s*(?=[)\]}])", "", text)
    return re.sub(r"\n\s*", " ", text)


def statements(source: Source, nodes: Sequence[Any]) -> str:
    return quote(source, source.top(nodes[0]), source.end(nodes[-1])) if nodes else ""


def header(source: Source, node: Any) -> str:
    """What opens a block; for a definition, no more than its name."""
    if isinstance(node, DEFINITIONS):
        keywords = {ast.ClassDef: "class", ast.FunctionDef: "def"}
        return f"{keywords.get(type(node), 'async def')} {node.name}($$$):"
    return quote(source, source.start(node), source.header_end(node))


def has_header(node: Any) -> bool:
    """Whether a pattern can be the node's header alone."""
    return hasattr(node, "body") and not hasattr(node, "handlers") and hasattr(node, "lineno")


def landmarks(source: Source, node: Any) -> list[str]:
    """Patterns for a statement that new code goes next to, the most readable first."""
    if isinstance(node, DEFINITIONS):
        return [f"{header(source, node)} $$$"]
    whole = statements(source, [node])
    return sorted([whole, ast.unparse(_outline(node))], key=lambda text: not is_short(text))


def _outline(node: Any) -> Any:
    """The statement with holes for its value, its arguments or its bodies."""
    node, run = copy.copy(node), ast.Name("$$$", ast.Load())
    value = getattr(node, "value", None)
    if isinstance(node, ast.ImportFrom):
        node.names = [ast.alias(run.id)]
    elif isinstance(value, ast.Call) and isinstance(node, ast.Expr):
        node.value = ast.Call(value.func, [run], [])
    elif value and not isinstance(node, ast.Expr):
        node.value = ast.Name("$_", ast.Load())
    for field in SUITES:
        if suite := getattr(node, field, None):
            has_clauses = field in ("handlers", "cases")
            setattr(node, field, list(map(_outline, suite)) if has_clauses else [ast.Expr(run)])
    return node


def elisions(old: Source, new: Source, path: Sequence[Pair]) -> tuple[list[Cut], list[Cut]]:
    """For each long list on the way to a change, the unchanged items around it, on both sides."""
    old_cuts, new_cuts = list[Cut](), list[Cut]()
    for one, other in path:
        items, others = _items(one), _items(other)
        if not (items and others and type(one) is type(other)):
            continue
        if is_short(old.text[old.start(one) : item_span(old, items[-1])[1]]):
            continue
        head = _shared(items, others)
        tail = _shared(items[head:][::-1], others[head:][::-1])
        # An insertion keeps a neighbour to say where, unless it is at an end of something named.
        if head + tail == len(items) and ((head and tail) or isinstance(one, _COLLECTIONS)):
            head, tail = (head - 1, tail) if head else (head, tail - 1)
        number = len(old_cuts) or ""
        for source, listed, cuts in ((old, items, old_cuts), (new, others, new_cuts)):
            runs = {"BEFORE": listed[:head], "AFTER": listed[len(listed) - tail :]}
            cuts += (_cut(source, run, f"$$${n}{number}") for n, run in runs.items() if run[1:])
    return old_cuts, new_cuts


def _shared(items: Sequence[Any], others: Sequence[Any]) -> int:
    return len(list(takewhile(bool, map(same, items, others))))


def _items(node: Any) -> list[Any]:
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    if not (is_function or isinstance(node, (ast.expr, ast.ClassDef, ast.ImportFrom))):
        return []
    parts = view(node.args if is_function else node).parts
    return next((parts[name] for name in ("items", "elts", "names") if name in parts), [])


def _cut(source: Source, items: Sequence[Any], run: str) -> Cut:
    """A run carries the comments above its first item and after its last, so they are cut too."""
    start, end = item_span(source, items[0])[0], item_span(source, items[-1])[1]
    if source.opens_line(start):
        row = source.comments_above(source.row(start))
        start = source.starts[row] + len(indentation(source.lines[row]))
    comment = _COMMA_AND_COMMENT.match(source.masked, end)
    return (start, comment.end(), f"{run},") if comment else (start, end, run)
