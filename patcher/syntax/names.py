"""Check new code: each name that is read is still bound there; and list what it imports."""

import ast
import builtins
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from patcher.syntax.bindings import (
    COMPREHENSIONS,
    Bindings,
    bindings,
    bound_in,
    imported_module,
    is_type_checking,
)
from patcher.syntax.match import DEFINITIONS
from patcher.syntax.source import Source

# The target's Python may be newer than the one that runs this.
_ALWAYS_BOUND = frozenset({*dir(builtins), "BaseExceptionGroup", "ExceptionGroup"})
_IMPLICIT = re.compile(
    r"__(annotations|builtins|cached|class|file|module|path|qualname|conditional_annotations)__"
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

Position = tuple[int, int]


@dataclass(frozen=True)
class Unbound:
    patch: str
    message: str
    row: int
    module: str = ""
    """The name, where the new code uses it as a module of the standard library."""


@dataclass(frozen=True)
class Import:
    patch: str
    file: str
    module: str
    name: str | None


@dataclass(frozen=True)
class _Context:
    scopes: tuple[Any, ...]
    loop: Any = None
    """The outermost loop in the scope: a name bound further down in it may be bound in time."""
    not_taken: tuple[Any, ...] = ()
    """Each `if` whose `else` this is in."""
    caught: frozenset[str] = frozenset()


def check_names(
    old: Source, new: Source, removed: Mapping[int, str], added: Mapping[int, str]
) -> tuple[list[Unbound], list[Import]]:
    """`removed` and `added` give the patch of each changed row, of the old and the new source."""
    lost: dict[str, str] = {}
    with suppress(SyntaxError):  # a diff may mend a file that did not parse
        lost = bound_in(old, removed, partial(bindings, old)) if removed else {}
    new_bindings = cache(partial(bindings, new))
    gained = bound_in(new, added, new_bindings)
    lost = {name: patch for name, patch in lost.items() if name not in gained}
    checker = _Checker(new, added, lost, {*lost, *gained}, new_bindings)
    checker.run()
    first: dict[tuple[str, str], Unbound] = {}
    for found in sorted(checker.unbound, key=lambda found: found.row):
        first.setdefault((found.patch, found.message), found)
    return list(first.values()), checker.imports


def _start(node: Any) -> Position:
    return node.lineno, node.col_offset


def _end(node: Any) -> Position:
    return node.end_lineno, node.end_col_offset


class _Checker:
    def __init__(
        self,
        source: Source,
        owners: Mapping[int, str],
        lost: Mapping[str, str],
        moved: set[str],
        bindings_of: Callable[[Any], Bindings],
    ) -> None:
        """`moved` are the names whose bindings the changed rows add or remove."""
        self.source, self.owners, self.lost, self.moved = source, owners, lost, moved
        self.unbound: list[Unbound] = []
        self.imports: list[Import] = []
        self.bindings = bindings_of
        self.lazy_annotations = any(
            isinstance(node, ast.ImportFrom) and node.module == "__future__"
            and any(alias.name == "annotations" for alias in node.names)
            for node in source.tree.body
        )  # fmt: skip

    def run(self) -> None:
        stack: list[tuple[Any, _Context]] = [(self.source.tree, _Context((self.source.tree,)))]
        while stack:
            node, context = stack.pop()
            if isinstance(node, ast.Name):
                if not isinstance(node.ctx, ast.Store):
                    self.read(node, context)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                if not context.caught & {"ImportError", "ModuleNotFoundError"}:
                    self.note_import(node)
            elif self.matters(node, context):
                if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                    self.read(node.target, context)
                stack += self.children(node, context)

    def matters(self, node: Any, context: _Context) -> bool:
        """New code, and old code that names something whose binding has changed."""
        if not isinstance(node, ast.stmt) or not self.owners.keys().isdisjoint(
            self.source.rows(node)
        ):
            return True
        is_local = isinstance(context.scopes[-1], _FUNCTIONS) and not isinstance(node, DEFINITIONS)
        return any(
            self.source.mentions(node, name) for name in (self.moved if is_local else self.lost)
        )

    def children(self, node: Any, context: _Context) -> list[tuple[Any, _Context]]:
        inner = context
        if isinstance(node, _FUNCTIONS):  # runs later, outside any loop or `try` around it
            inner = _Context((*context.scopes, node))
        elif isinstance(node, (ast.ClassDef, *COMPREHENSIONS)):
            inner = replace(context, scopes=(*context.scopes, node))
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            inner = replace(context, loop=context.loop or node)
        elif hasattr(node, "handlers") or isinstance(node, ast.With):
            inner = replace(context, caught=context.caught | _caught(node))

        found = []
        for field, value in ast.iter_fields(node):
            where = (
                inner
                if field == "body" or isinstance(node, (*COMPREHENSIONS, ast.While))
                else context
            )
            if isinstance(node, ast.If) and field == "orelse":
                where = replace(context, not_taken=(*context.not_taken, node))
            if not self.is_evaluated(node, field, context):
                continue
            children = value if isinstance(value, list) else [value]
            found += [(child, where) for child in children if isinstance(child, ast.AST)]
        return found

    def is_evaluated(self, node: Any, field: str, context: _Context) -> bool:
        if field in ("annotation", "returns"):
            is_local = isinstance(node, ast.AnnAssign) and isinstance(
                context.scopes[-1], _FUNCTIONS
            )
            return not (self.lazy_annotations or is_local)
        return field not in ("ctx", "type_params") and not (
            field == "body" and is_type_checking(node)
        )

    def read(self, node: ast.Name, context: _Context) -> None:
        name, row, scope = node.id, node.lineno - 1, context.scopes[-1]
        places = self.bindings(scope).places.get(name, ()) if isinstance(scope, _FUNCTIONS) else ()
        shadowing = (self.owners.get(place.lineno - 1) for place in places)
        if patch := self.owners.get(row):
            message = f"the new code reads `{name}`, which is not bound there"
        elif patch := next(filter(None, shadowing), None):
            message = f"the new code makes `{name}` a local, which is read before it is bound"
        elif patch := self.lost.get(name):
            message = f"it removes `{name}`, which other code still reads"
        else:
            return
        if "NameError" not in context.caught and not self.is_bound(node, context):
            is_dotted = self.source.text.startswith(".", self.source.end(node))
            is_module = row in self.owners and is_dotted and name in sys.stdlib_module_names
            self.unbound.append(Unbound(patch, message, row, name if is_module else ""))

    def is_bound(self, node: ast.Name, context: _Context) -> bool:
        name, runs_later, sees_class = node.id, False, True
        for scope in reversed(context.scopes):
            found = self.bindings(scope)
            is_visible = sees_class or not isinstance(scope, ast.ClassDef)
            places = found.places.get(name, ()) if is_visible else ()
            if places and (name in found.outer or runs_later or isinstance(scope, COMPREHENSIONS)):
                return True
            if found.stars or any(_binds_in_time(place, node, context) for place in places):
                return True
            if places and isinstance(scope, _FUNCTIONS):
                return False
            runs_later |= isinstance(scope, (*_FUNCTIONS, ast.GeneratorExp))
            sees_class &= isinstance(scope, COMPREHENSIONS)
        return bool(
            name in _ALWAYS_BOUND
            or _IMPLICIT.fullmatch(name)
            or re.search(rf"\bglobal\s[\w, ]*\b{name}\b", self.source.masked)
            or self.is_type_parameter(name)
        )

    def is_type_parameter(self, name: str) -> bool:
        nodes = ast.walk(self.source.tree)
        return any(p.name == name for node in nodes for p in getattr(node, "type_params", ()))

    def note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        path = self.source.path
        for alias in node.names:
            patch = self.owners.get(alias.lineno - 1) or self.owners.get(node.lineno - 1)
            if patch and isinstance(node, ast.Import):
                self.imports.append(Import(patch, path, alias.name, None))
            elif patch and isinstance(node, ast.ImportFrom):
                module = imported_module(path, node)
                self.imports.append(Import(patch, path, module, alias.name.strip("*") or None))


def _binds_in_time(place: Any, read: ast.Name, context: _Context) -> bool:
    if isinstance(place, ast.AugAssign):  # needs the name bound already
        return False
    if context.loop and _start(context.loop) <= _start(place) <= _end(context.loop):
        return True
    if isinstance(place, ast.NamedExpr):  # may run before a read to its left, as in a comprehension
        return True
    on_other_branch = any(
        _start(branch.body[0]) <= _start(place) <= _end(branch.body[-1])
        for branch in context.not_taken
    )
    return _end(place) <= _start(read) and not on_other_branch


def _caught(node: Any) -> frozenset[str]:
    """The errors that a `try` or a `with suppress(…)` catches, of those that matter here."""
    kinds = [h.type or ast.Name("Exception", ast.Load()) for h in getattr(node, "handlers", ())]
    for call in (item.context_expr for item in getattr(node, "items", ())):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("suppress"):
            kinds += call.args
    names = {name.id for kind in kinds for name in ast.walk(kind) if isinstance(name, ast.Name)}
    return frozenset(names | ({"ImportError"} if names & {"Exception", "BaseException"} else set()))
