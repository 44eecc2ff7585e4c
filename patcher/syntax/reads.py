"""Walk the names that code reads and the imports that it makes, and tell whether each is bound."""

import ast
import builtins
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from patcher.syntax.bindings import COMPREHENSIONS, FUNCTIONS, bindings, is_type_checking
from patcher.syntax.source import Located, Source, row_below

LATER_BUILTINS = {"BaseExceptionGroup", "ExceptionGroup", "PythonFinalizationError"}
"""These came after Python 3.10. The type check knows whether the target's Python has them."""
_ALWAYS_BOUND = frozenset({*dir(builtins), *LATER_BUILTINS})
_IMPLICIT = re.compile(
    r"__(annotations|builtins|cached|class|file|module|path|qualname|conditional_annotations)__"
)


@dataclass(frozen=True)
class Context:
    """What is around a node, as far as it decides which names are bound there."""

    scopes: tuple[ast.AST, ...]
    loop: Located | None = None
    """The outermost loop in the scope. A name bound further down in it may be bound in time."""
    not_taken: tuple[ast.If, ...] = ()
    """Each `if` whose `else` the node is in."""
    caught: frozenset[str] = frozenset()
    """The names of the errors that a `try` or a `suppress` around the node catches."""

    @property
    def in_function(self) -> bool:
        return isinstance(self.scopes[-1], FUNCTIONS)

    @property
    def catches_import_error(self) -> bool:
        catching = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
        return not catching.isdisjoint(self.caught)


class Reads:
    """The code of one source that runs, with the bindings of its scopes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.bindings = cache(partial(bindings, source))

    def walk(
        self, enters: Callable[[ast.stmt, Context], bool]
    ) -> Iterator[tuple[ast.AST, Context]]:
        """Yield each node that is evaluated, in the statements for which `enters` is true."""
        tree = self.source.tree
        stack: list[tuple[ast.AST, Context]] = [(tree, Context((tree,)))]
        while stack:
            node, context = stack.pop()
            if isinstance(node, ast.stmt) and not enters(node, context):
                continue
            yield node, context
            if not isinstance(node, ast.Name):
                stack += self._children(node, context)

    def is_bound(self, node: ast.Name, context: Context) -> bool:
        """Say whether some path through the code binds a name before it is read here."""
        name = node.id
        runs_later = False
        sees_class = True
        for scope in reversed(context.scopes):
            found = self.bindings(scope)
            places = found.places.get(name, [])
            if isinstance(scope, ast.ClassDef) and not sees_class:
                places = []
            if places and (name in found.outer or runs_later or isinstance(scope, COMPREHENSIONS)):
                return True
            if found.stars or any(_binds_in_time(place, node, context) for place in places):
                return True
            if places and isinstance(scope, FUNCTIONS):
                return False
            runs_later |= isinstance(scope, (*FUNCTIONS, ast.GeneratorExp))
            sees_class &= isinstance(scope, COMPREHENSIONS)
        if name in _ALWAYS_BOUND or _IMPLICIT.fullmatch(name):
            return True
        is_global = re.search(rf"\bglobal\s[\w, ]*\b{name}\b", self.source.masked)
        return bool(is_global) or name in self._type_parameters

    @cached_property
    def _type_parameters(self) -> set[str]:
        names: set[str] = set()
        for node in ast.walk(self.source.tree):
            names.update(parameter.name for parameter in getattr(node, "type_params", ()))
        return names

    @cached_property
    def _has_lazy_annotations(self) -> bool:
        for node in self.source.tree.body:
            is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
            if is_future and "annotations" in ast.unparse(node):
                return True
        return False

    def _children(self, node: ast.AST, context: Context) -> Iterator[tuple[ast.AST, Context]]:
        inside = _inside(node, context)
        for field, value in ast.iter_fields(node):
            if not self._is_evaluated(node, field, context):
                continue
            where = context
            if field == "body" or isinstance(node, (*COMPREHENSIONS, ast.While)):
                where = inside
            elif isinstance(node, ast.If) and field == "orelse":
                where = replace(context, not_taken=(*context.not_taken, node))
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield child, where

    def _is_evaluated(self, node: ast.AST, field: str, context: Context) -> bool:
        if field in ("annotation", "returns"):
            is_of_local = isinstance(node, ast.AnnAssign) and context.in_function
            return not (self._has_lazy_annotations or is_of_local)
        if field == "body":
            return not is_type_checking(node)
        return field not in ("ctx", "type_params")


def _inside(node: ast.AST, context: Context) -> Context:
    """Return the context of a node's body."""
    if isinstance(node, FUNCTIONS):  # it runs later, outside any loop or `try` around it
        return Context((*context.scopes, node))
    if isinstance(node, (ast.ClassDef, *COMPREHENSIONS)):
        return replace(context, scopes=(*context.scopes, node))
    if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
        return replace(context, loop=context.loop or node)
    if hasattr(node, "handlers") or isinstance(node, ast.With):
        return replace(context, caught=context.caught.union(caught_by(node)))
    return context


def caught_by(node: ast.AST) -> Iterator[str]:
    """Yield the names of the errors that a `try` or a `with suppress(…)` catches."""
    errors = []
    for handler in getattr(node, "handlers", ()):
        errors.append(handler.type or ast.Name("Exception", ast.Load()))
    for item in getattr(node, "items", ()):
        call = item.context_expr
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("suppress"):
            errors += call.args
    for error in errors:
        yield from (part.id for part in ast.walk(error) if isinstance(part, ast.Name))


def _binds_in_time(place: Located, read: ast.Name, context: Context) -> bool:
    if isinstance(place, ast.AugAssign):  # it needs the name to be bound already
        return False
    if context.loop and _start(context.loop) <= _start(place) <= _end(context.loop):
        return True
    if isinstance(place, ast.NamedExpr):  # it may run before a read to its left
        return True
    for branch in context.not_taken:
        if _start(branch.body[0]) <= _start(place) <= _end(branch.body[-1]):
            return False
    return _end(place) <= _start(read)


def _start(node: Located) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: Located) -> tuple[int, int]:
    return row_below(node), node.end_col_offset or 0
