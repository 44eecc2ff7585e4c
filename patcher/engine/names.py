"""Check new code: each name that it reads is bound there; and list what it imports."""

import ast
import builtins
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from patcher.engine.bindings import COMPREHENSIONS, bindings, is_type_checking
from patcher.engine.match import DEFINITIONS
from patcher.engine.source import Source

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
    name: str
    row: int
    shadowed: bool = False
    """Old code reads it, and the new code makes it a local that is not bound yet."""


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


def check_names(source: Source, owners: Mapping[int, str]) -> tuple[list[Unbound], list[Import]]:
    """`owners` gives the patch of each row of new code."""
    checker = _Checker(source, owners)
    checker.run()
    return sorted(checker.unbound, key=lambda found: found.row), checker.imports


def _start(node: Any) -> Position:
    return node.lineno, node.col_offset


def _end(node: Any) -> Position:
    return node.end_lineno, node.end_col_offset


class _Checker:
    def __init__(self, source: Source, owners: Mapping[int, str]) -> None:
        self.source, self.owners = source, owners
        self.unbound: list[Unbound] = []
        self.imports: list[Import] = []
        self.bindings = cache(bindings)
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
                if isinstance(node.ctx, ast.Load) and not context.caught & {"NameError"}:
                    self.read(node, context)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                if not context.caught & {"ImportError", "ModuleNotFoundError"}:
                    self.note_import(node)
            elif self.matters(node, context):
                stack += self.children(node, context)

    def matters(self, node: Any, context: _Context) -> bool:
        """New code, and the rest of each function that has some."""
        in_function = isinstance(context.scopes[-1], _FUNCTIONS)
        if not isinstance(node, ast.stmt) or (in_function and not isinstance(node, DEFINITIONS)):
            return True
        first = (getattr(node, "decorator_list", None) or [node])[0]
        return not self.owners.keys().isdisjoint(range(first.lineno - 1, node.end_lineno or 0))

    def children(self, node: Any, context: _Context) -> list[tuple[Any, _Context]]:
        inner = context
        if isinstance(node, (*DEFINITIONS, ast.Lambda, *COMPREHENSIONS)):
            inner = replace(context, scopes=(*context.scopes, node))
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            inner = replace(context, loop=context.loop or node)
        elif hasattr(node, "handlers"):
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
        row = node.lineno - 1
        if patch := self.owners.get(row):
            if not self.is_bound(node, context):
                self.unbound.append(Unbound(patch, node.id, row))
        elif isinstance(scope := context.scopes[-1], _FUNCTIONS):
            for place in self.bindings(scope).places.get(node.id, ()):
                patch = self.owners.get(place.lineno - 1)
                if patch and not self.is_bound(node, context):
                    self.unbound.append(Unbound(patch, node.id, row, shadowed=True))

    def is_bound(self, node: ast.Name, context: _Context) -> bool:
        name, runs_later, sees_class = node.id, False, True
        for scope in reversed(context.scopes):
            found = self.bindings(scope)
            is_visible = sees_class or not isinstance(scope, ast.ClassDef)
            places = found.places.get(name, ()) if is_visible else ()
            if places and (name in found.outer or runs_later or isinstance(scope, COMPREHENSIONS)):
                return True
            if found.is_open or any(_binds_in_time(place, node, context) for place in places):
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
                above = path.split("/")[: -node.level] if node.level else []
                module = ".".join([*above, *filter(None, [node.module])])
                self.imports.append(Import(patch, path, module, alias.name.strip("*") or None))


def _binds_in_time(place: Any, read: ast.Name, context: _Context) -> bool:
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
    """The errors that a `try` catches, of those that matter here."""
    names = {
        name.id
        for handler in node.handlers
        for name in ast.walk(handler.type or ast.Name("Exception", ast.Load()))
        if isinstance(name, ast.Name)
    }
    return frozenset(names | ({"ImportError"} if names & {"Exception", "BaseException"} else set()))
