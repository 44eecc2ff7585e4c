"""The names that a scope binds at run time, and where."""

import ast
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from patcher.syntax.match import DEFINITIONS
from patcher.syntax.source import Source

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr)


@dataclass
class Bindings:
    places: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """For each name, the nodes at whose end it is bound."""
    outer: set[str] = field(default_factory=set)
    """Declared `global` or `nonlocal`."""
    stars: list[ast.ImportFrom] = field(default_factory=list)
    """The `*` imports, which may bind any name."""


def is_type_checking(node: ast.AST) -> bool:
    test = node.test if isinstance(node, ast.If) else None
    return "TYPE_CHECKING" in (getattr(test, "id", None), getattr(test, "attr", None))


def bindings(source: Source, scope: Any) -> Bindings:
    found = Bindings()
    if isinstance(scope, COMPREHENSIONS):
        roots: list[Any] = [generator.target for generator in scope.generators]
    else:
        roots = list(scope.body) if isinstance(scope.body, list) else [scope.body]
        if arguments := getattr(scope, "args", None):
            named = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
            for argument in filter(None, (*named, arguments.vararg, arguments.kwarg)):
                found.places[argument.arg].append(argument)

    # Most of a tree is expressions that are only read, and those bind by `:=` alone.
    has_walrus = source.mentions(scope, ":=")
    stack: list[tuple[Any, Any]] = [(root, None) for root in roots]
    while stack:
        node, assignment = stack.pop()
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                found.places[node.id].append(assignment or node)
        elif isinstance(node, DEFINITIONS):
            found.places[node.name].append(node)
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            found.stars.append(node)
        elif isinstance(node, ast.alias):
            found.places[node.asname or node.name.partition(".")[0]].append(node)
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            found.outer.update(node.names)
        else:
            for name in (getattr(node, "name", None), getattr(node, "rest", None)):
                if isinstance(name, str):  # `except … as`, and the captures of a `case`
                    found.places[name].append(getattr(node, "type", node))
            holder = node if isinstance(node, _ASSIGNMENTS) else assignment
            stack += [
                (child, holder)
                for child in _children(node)
                if not _is_read(child) or (has_walrus and source.mentions(child, ":="))
            ]
    return found


def bound_in(
    source: Source, rows: Mapping[int, str], bindings_of: Callable[[Any], Bindings]
) -> dict[str, str]:
    """The names that `rows` bind for the code around them, each with its row's patch."""
    names, scopes = {}, list[Any]([source.tree])
    for scope in scopes:
        for name, places in bindings_of(scope).places.items():
            for place in places:
                spanned = range(place.lineno - 1, place.end_lineno)
                if rows.keys().isdisjoint(spanned):
                    continue
                inside = [rows[row] for row in spanned if row in rows]
                if isinstance(place, DEFINITIONS) and len(inside) < len(spanned):
                    scopes.append(place)
                if spanned[0] in rows:
                    names[name] = inside[0]
    return names


def imported_module(path: str, node: ast.ImportFrom) -> str:
    """The absolute name of what a file imports from."""
    above = path.split("/")[: -node.level] if node.level else []
    return ".".join([*above, *filter(None, [node.module])])


def _is_read(node: Any) -> bool:
    return isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store)


def _children(node: Any) -> list[Any]:
    if is_type_checking(node):
        return list(node.orelse)
    if isinstance(node, ast.Lambda) or (isinstance(node, ast.AnnAssign) and not node.value):
        return []
    if isinstance(node, ast.comprehension):  # its target is the comprehension's own
        return [node.iter, *node.ifs]
    return list(ast.iter_child_nodes(node))
