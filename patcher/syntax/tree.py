"""Syntax trees as patterns see them: without positions, and each bracketed list as one list.

The functions here take any part of a tree alike, be it a node, a list, a name or a literal.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from patcher.syntax.pattern import hole_name, spread_name
from patcher.syntax.source import Located

Captures = Mapping[str, Any]
"""What a site has in the pattern's holes (an expression each) and spreads (a list each)."""

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SUITES = ("body", "orelse", "handlers", "finalbody", "cases")
"""The fields of a node that hold statements."""

_IGNORED = frozenset({"ctx", "kind", "type_comment", "type_ignores"})


@dataclass(frozen=True)
class Node:
    """A view of an `ast` node, or a node that `ast` lacks, such as a parameter or an entry."""

    kind: str
    parts: Mapping[str, Any]
    written: Sequence[Located] = ()
    """For a node that `ast` lacks, the nodes that show where it is written."""

    def having(self, **parts: object) -> "Node":
        return Node(self.kind, {**self.parts, **parts})


def is_node(value: object) -> bool:
    return isinstance(value, (ast.AST, Node))


def view(node: ast.AST | Node) -> Node:
    """Return a node as patterns see it. Its children are left as they are."""
    if isinstance(node, Node):
        return node
    if isinstance(node, ast.Set):
        return Node("Braces", {"items": node.elts})
    if isinstance(node, ast.Dict):
        return Node("Braces", {"items": list(map(_entry, node.keys, node.values))})
    if isinstance(node, ast.arguments):
        return Node("arguments", {"items": list(_parameters(node))})
    parts = {name: getattr(node, name, []) for name in node._fields if name not in _IGNORED}
    if isinstance(node, (ast.Call, ast.ClassDef)):
        items = parts.pop("args", []) + parts.pop("bases", []) + parts.pop("keywords")
        parts["items"] = sorted(items, key=lambda item: (item.lineno, item.col_offset))
    return Node(type(node).__name__, parts)


def _entry(key: ast.expr | None, value: ast.expr) -> ast.expr | Node:
    if key is None:
        return Node("Entry", {"star": "**", "key": None, "value": value}, (value,))
    if spread_name(key):
        return key
    return Node("Entry", {"star": "", "key": key, "value": value}, (key, value))


def _parameters(node: ast.arguments) -> Iterator[ast.arg | Node]:
    positional = node.posonlyargs + node.args
    defaults = [None] * (len(positional) - len(node.defaults)) + node.defaults
    for number, (arg, default) in enumerate(zip(positional, defaults, strict=True), 1):
        yield _parameter(arg, default)
        if number == len(node.posonlyargs):
            yield Node("Slash", {}, (default or arg,))
    if node.vararg:
        yield _parameter(node.vararg, None, "*")
    elif node.kwonlyargs:
        yield Node("Star", {}, (node.kwonlyargs[0],))
    yield from map(_parameter, node.kwonlyargs, node.kw_defaults)
    if node.kwarg:
        yield _parameter(node.kwarg, None, "**")


def _parameter(arg: ast.arg, default: ast.expr | None, star: str = "") -> ast.arg | Node:
    if spread_name(arg):
        return arg
    parts = {"star": star, "name": arg.arg, "annotation": arg.annotation, "default": default}
    return Node("Parameter", parts, (arg, default or arg))


def same(one: object, other: object) -> bool:
    """Say whether two trees, or two lists of them, are the same code."""
    if isinstance(one, (ast.AST, Node)) and isinstance(other, (ast.AST, Node)):
        first, second = view(one), view(other)
        if first.kind != second.kind:
            return False
        return all(same(part, second.parts[name]) for name, part in first.parts.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return type(one) is type(other) and one == other  # keeps 1, 1.0 and True apart


def fill(template: object, captures: Captures) -> Any:
    """Return the tree of new code, with what the anchor captured in its holes and spreads."""
    if hole := hole_name(template):
        if isinstance(template, str):  # the hole is a name, such as an attribute's
            return getattr(captures[hole], "id", captures[hole])
        return captures[hole]
    if isinstance(template, (list, tuple)):
        items = []
        for item in template:
            if spread := spread_name(item):
                items += captures[spread]
            else:
                items.append(fill(item, captures))
        return items
    if not isinstance(template, (ast.AST, Node)) or isinstance(template, ast.Constant):
        return template
    node = view(template)
    return Node(node.kind, {name: fill(part, captures) for name, part in node.parts.items()})
