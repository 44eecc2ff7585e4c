"""The statements that bind names in a module or a class, and those that bind them anew."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from patcher.syntax.bindings import FUNCTIONS, imported_module, name_bound_by
from patcher.syntax.flow import branch_taken, suites_of
from patcher.syntax.source import Source
from patcher.syntax.tree import DEFINITIONS


def names_bound_by(statement: ast.stmt) -> list[str]:
    """Return the names that a definition, an import or a plain assignment binds."""
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [name_bound_by(alias) for alias in statement.names if alias.name != "*"]
    targets: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        for target in statement.targets:
            targets += getattr(target, "elts", [target])
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        targets = [statement.target]
    return [target.id for target in targets if isinstance(target, ast.Name)]


@dataclass(frozen=True)
class _Below:
    """The statements of a suite from one on, and then those that follow the suite."""

    suite: Sequence[ast.stmt]
    start: int
    after: Iterable[ast.stmt]

    def __iter__(self) -> Iterator[ast.stmt]:
        return chain(self.suite[self.start :], self.after)


def scope_statements(
    suite: Sequence[ast.stmt], after: Iterable[ast.stmt] = ()
) -> Iterator[tuple[ast.stmt, Iterable[ast.stmt]]]:
    """Yield each statement of a module and its classes, with those that follow it in its scope."""
    for index, statement in enumerate(suite):
        below = _Below(suite, index + 1, after)
        yield statement, below
        if isinstance(statement, ast.ClassDef):
            yield from scope_statements(statement.body)
        elif isinstance(statement, ast.If) and (taken := branch_taken(statement)) is not None:
            yield from scope_statements(taken, below)
        elif not isinstance(statement, FUNCTIONS):
            for inner in suites_of(statement):
                yield from scope_statements(inner, below)


def _reads_at_once(node: ast.AST, name: str) -> bool:
    """Say whether a statement reads a name as it runs, and not only in a function's body."""
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.AugAssign) and getattr(node.target, "id", "") == name:
        return True
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        children = [*node.decorator_list, node.args]
    return any(_reads_at_once(child, name) for child in children)


def rebinding(name: str, below: Iterable[ast.stmt], source: Source) -> tuple[ast.stmt | None, bool]:
    """Return the statement that binds a name anew before any reads it, and whether that is sure."""
    possible = None
    may_be_read = False
    readers: list[str] = []  # the functions and classes that may read it when they are called
    for statement in below:
        mentioned = [reader for reader in readers if source.mentions(statement, reader)]
        if any(_reads_at_once(statement, reader) for reader in mentioned):
            may_be_read = True
        if not source.mentions(statement, name):
            continue
        if _reads_at_once(statement, name):
            break
        if name in names_bound_by(statement):
            return statement, not may_be_read
        if isinstance(statement, DEFINITIONS):
            readers.append(statement.name)
            continue
        branches: list[Sequence[ast.stmt]] = list(suites_of(statement))
        covers_all = False
        if isinstance(statement, ast.If):
            taken = branch_taken(statement)
            branches = [statement.body, statement.orelse] if taken is None else [taken]
            covers_all = True
        found = [rebinding(name, branch, source) for branch in branches]
        if covers_all and all(is_certain for _, is_certain in found):
            return found[0][0], not may_be_read
        for inner, _ in found:
            possible = possible or inner
    return possible, False


def import_origin(statement: ast.stmt, name: str, source: Source) -> str:
    """Return the dotted name of what an import binds to a name, or "" for any other statement."""
    if not isinstance(statement, (ast.Import, ast.ImportFrom)):
        return ""
    alias = next(alias for alias in statement.names if name_bound_by(alias) == name)
    if isinstance(statement, ast.ImportFrom):
        return f"{imported_module(source.path, statement)}.{alias.name}"
    return alias.name if alias.asname else name


def decorator_names(statement: ast.stmt) -> set[str]:
    """Return the names of a statement's decorators, without their modules and arguments."""
    names = set()
    for decorator in getattr(statement, "decorator_list", ()):
        names.add(ast.unparse(getattr(decorator, "func", decorator)).rpartition(".")[2])
    return names
