"""The names that a scope binds at run time, and where it binds them."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from patcher.syntax.source import Located, Source
from patcher.syntax.tree import DEFINITIONS

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr)


@dataclass
class Bindings:
    places: dict[str, list[Located]] = field(default_factory=lambda: defaultdict(list))
    """For each name, the nodes at whose end it is bound."""
    outer: set[str] = field(default_factory=set)
    """The names that are declared `global` or `nonlocal`."""
    stars: list[ast.ImportFrom] = field(default_factory=list)
    """The `*` imports, which may bind any name."""


def bindings(source: Source, scope: Any) -> Bindings:
    """Return what a module, a class, a function or a comprehension binds."""
    found = Bindings()
    for parameter in parameters_of(scope):
        found.places[parameter.arg].append(parameter)
    if isinstance(scope, COMPREHENSIONS):
        roots: list[ast.AST] = [generator.target for generator in scope.generators]
    elif isinstance(scope, ast.Lambda):
        roots = [scope.body]
    else:
        roots = scope.body

    # Most of a tree is expressions that are only read, and those bind by `:=` alone.
    has_walrus = source.mentions(scope, ":=")
    stack: list[tuple[Any, Located | None]] = [(root, None) for root in roots]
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
            found.places[name_bound_by(node)].append(node)
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            found.outer.update(node.names)
        else:
            for name in (getattr(node, "name", None), getattr(node, "rest", None)):
                if isinstance(name, str):  # `except … as`, and the captures of a `case`
                    found.places[name].append(getattr(node, "type", node))
            if isinstance(node, _ASSIGNMENTS):
                assignment = node
            for child in _children_that_run(node):
                is_read = isinstance(child, ast.expr) and not _is_store(child)
                if not is_read or (has_walrus and _has_walrus(source, child)):
                    stack.append((child, assignment))
    return found


def parameters_of(scope: ast.AST) -> Iterator[ast.arg]:
    """Yield the parameters of a function. Any other scope has none."""
    if isinstance(scope, FUNCTIONS):
        args = scope.args
        yield from (*args.posonlyargs, *args.args, *args.kwonlyargs)
        yield from filter(None, (args.vararg, args.kwarg))


def name_bound_by(alias: ast.alias) -> str:
    """Return the name that an import binds: `a` for `import a.b`."""
    return alias.asname or alias.name.partition(".")[0]


def imported_module(path: str, node: ast.ImportFrom) -> str:
    """Return the absolute name of the module that the file at `path` imports from."""
    steps = []
    if node.level:
        steps = path.split("/")[: -node.level]
    if node.module:
        steps.append(node.module)
    return ".".join(steps)


def is_type_checking(node: ast.AST) -> bool:
    """Say whether a node is `if TYPE_CHECKING:`, whose body never runs."""
    if not isinstance(node, ast.If):
        return False
    return "TYPE_CHECKING" in (getattr(node.test, "id", None), getattr(node.test, "attr", None))


def _is_store(node: ast.expr) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _has_walrus(source: Source, node: ast.AST) -> bool:
    return isinstance(node, ast.expr) and source.mentions(node, ":=")


def _children_that_run(node: ast.AST) -> list[ast.AST]:
    """Return the children that run in the node's own scope."""
    if isinstance(node, ast.If) and is_type_checking(node):
        return list(node.orelse)
    if isinstance(node, ast.Lambda) or (isinstance(node, ast.AnnAssign) and not node.value):
        return []
    if isinstance(node, ast.comprehension):  # its target is the comprehension's own
        return [node.iter, *node.ifs]
    return list(ast.iter_child_nodes(node))
