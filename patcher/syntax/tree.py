"""Syntax trees as patterns see them: no positions, and every bracketed list as one list."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from patcher.syntax.pattern import HOLE, run_name

Captures = Mapping[str, Any]
"""By the mangled name: an expression for a hole, a list for a run."""

_IGNORED = frozenset({"ctx", "kind", "type_comment", "type_ignores"})


@dataclass(frozen=True)
class Node:
    """A view of an `ast` node, or a node that `ast` lacks: a parameter, a dict's entry."""

    kind: str
    parts: Mapping[str, Any]
    written: Sequence[Any] = ()
    """For the latter, the `ast` nodes that it is written with, or else beside."""

    def having(self, **parts: Any) -> "Node":
        return Node(self.kind, {**self.parts, **parts})


def is_node(value: object) -> bool:
    return isinstance(value, (ast.AST, Node))


def view(node: Any) -> Node:
    if isinstance(node, Node):
        return node
    if isinstance(node, ast.Set):
        return Node("Braces", {"items": node.elts})
    if isinstance(node, ast.Dict):
        return Node("Braces", {"items": list(map(_entry, node.keys, node.values))})
    if isinstance(node, ast.arguments):
        return Node("arguments", {"items": list(_parameters(node))})
    parts: dict[str, Any] = {
        name: getattr(node, name, None) for name in node._fields if name not in _IGNORED
    }
    if isinstance(node, (ast.Call, ast.ClassDef)):
        items = parts.pop("args" if isinstance(node, ast.Call) else "bases") + parts.pop("keywords")
        parts["items"] = sorted(items, key=lambda item: (item.lineno, item.col_offset))
    return Node(type(node).__name__, parts)


def _entry(key: ast.expr | None, value: ast.expr) -> Any:
    if run_name(key):
        return key
    parts = {"star": "" if key else "**", "key": key, "value": value}
    return Node("Entry", parts, (key or value, value))


def _parameters(node: ast.arguments) -> Iterator[Any]:
    def parameter(arg: ast.arg, default: ast.expr | None, star: str = "") -> Any:
        parts = {"star": star, "name": arg.arg, "annotation": arg.annotation, "default": default}
        return arg if run_name(arg) else Node("Parameter", parts, (arg, default or arg))

    positional = node.posonlyargs + node.args
    defaults = [None] * (len(positional) - len(node.defaults)) + node.defaults
    for number, (arg, default) in enumerate(zip(positional, defaults, strict=True), 1):
        yield parameter(arg, default)
        if number == len(node.posonlyargs):
            yield Node("Slash", {}, (default or arg,))
    if node.vararg:
        yield parameter(node.vararg, None, "*")
    elif node.kwonlyargs:
        yield Node("Star", {}, (node.kwonlyargs[0],))
    yield from map(parameter, node.kwonlyargs, node.kw_defaults)
    if node.kwarg:
        yield parameter(node.kwarg, None, "**")


def same(one: Any, other: Any) -> bool:
    """Whether two trees, or lists of them, are the same code."""
    if is_node(one) and is_node(other):
        a, b = view(one), view(other)
        return a.kind == b.kind and all(same(part, b.parts[name]) for name, part in a.parts.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return type(one) is type(other) and one == other  # keeps 1, 1.0 and True apart


def hole_name(value: object) -> str | None:
    """The hole that an expression or an identifier of a pattern stands for, if any."""
    name = value.id if isinstance(value, ast.Name) else value
    return name if isinstance(name, str) and name.startswith(HOLE) else None


def fill(template: Any, captures: Captures) -> Any:
    """The tree that new code means, with what the anchor captured in its holes."""
    if hole := hole_name(template):
        captured = captures[hole]
        return getattr(captured, "id", captured) if isinstance(template, str) else captured
    if isinstance(template, (list, tuple)):
        runs = ((run_name(item), item) for item in template)
        return [n for run, item in runs for n in (captures[run] if run else [fill(item, captures)])]
    if not is_node(template) or isinstance(template, ast.Constant):
        return template
    node = view(template)
    return Node(node.kind, {name: fill(part, captures) for name, part in node.parts.items()})
