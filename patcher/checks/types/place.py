"""A place in a file, with the code around it that shows whether a failure there is expected."""

import ast
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from patcher.syntax.bindings import (
    FUNCTIONS,
    bindings,
    is_type_checking,
    name_bound_by,
)
from patcher.syntax.flow import suites_of
from patcher.syntax.reads import caught_by
from patcher.syntax.rebinding import import_origin
from patcher.syntax.source import Located, Source, row_below
from patcher.syntax.tree import SUITES

_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_IGNORE = re.compile(r"#\s*type:\s*ignore\b")
_PROBE = re.compile(r"hasattr|getattr|signature|version|co_varnames|_fields", re.IGNORECASE)
_PROBED = re.compile(r"(?:has|get)attr\(([\w.]+),")


@dataclass(frozen=True)
class Place:
    source: Source
    nodes: tuple[ast.AST, ...]
    """The nodes that hold the place, from the module down."""
    row: int
    upstream_rows: Container[int] = ()
    """For a place in new code, the rows that no patch wrote."""

    @property
    def node(self) -> ast.AST:
        return self.nodes[-1]

    @property
    def call(self) -> ast.Call | None:
        """The innermost call that holds the place."""
        for node in reversed(self.nodes):
            if isinstance(node, ast.Call):
                return node
        return None

    @property
    def class_name(self) -> str:
        """The name of the innermost class that holds the place, or "" if none does."""
        for node in reversed(self.nodes):
            if isinstance(node, ast.ClassDef):
                return node.name
        return ""

    @property
    def function_rows(self) -> range:
        """The rows of the outermost function that holds the place, else of the whole file."""
        for node in self.nodes:
            if isinstance(node, FUNCTIONS):
                return self.source.rows(node)
        return range(len(self.source.lines))

    @property
    def function_text(self) -> str:
        rows = self.function_rows
        return "".join(self.source.lines[rows.start : rows.stop])

    @property
    def is_ignored(self) -> bool:
        """Whether its line, or the first of its statement, says `# type: ignore`."""
        statements = [node for node in self.nodes if isinstance(node, ast.stmt)]
        rows = [self.row, *(statement.lineno - 1 for statement in statements[-1:])]
        return any(_IGNORE.search(self.source.lines[row]) for row in rows)

    @property
    def is_for_type_checkers(self) -> bool:
        """Whether it is in an annotation, or under `if TYPE_CHECKING`."""
        for outer, inner in pairwise(self.nodes):
            if inner in (getattr(outer, "annotation", None), getattr(outer, "returns", None)):
                return True
            if isinstance(outer, ast.If) and is_type_checking(outer) and inner in outer.body:
                return True
        return False

    @property
    def is_conditional(self) -> bool:
        """Whether it is in a branch of an `if`, a `match` or an `except`."""
        branching = (ast.If, ast.Match, ast.ExceptHandler)
        return any(isinstance(node, branching) for node in self.nodes)

    @property
    def is_behind_probe(self) -> bool:
        """Whether a test around or above it asks what is there, as `hasattr` does.

        A test that upstream wrote cannot be meant for other releases. So it counts only if it asks
        about an object that the code here uses.
        """
        used = self.node
        if self.call and not isinstance(used, ast.Attribute):
            used = self.call.func
        for outer, inner in pairwise(self.nodes):
            for test in _tests_before(outer, inner):
                code = ast.unparse(test)
                owners = tuple(f"{owner}." for owner in _PROBED.findall(code))
                if ast.unparse(used).startswith(owners):
                    return True
                if _PROBE.search(code) and not self._is_upstreams(test):
                    return True
        return False

    def meanings_of(self, name: str) -> set[str]:
        """Return what a name is bound to here."""
        for scope in reversed(self.nodes):
            is_scope = isinstance(scope, (ast.Module, ast.Lambda, *FUNCTIONS))
            if is_scope and (meanings := meanings_of(name, self.source, scope)):
                return meanings
        return set()

    def overrules_type_of(self, value: ast.expr) -> bool:
        """Say whether the file admits, by `# type: ignore`, that a value is not of its type."""
        code = ast.unparse(value)
        admits = rf" {re.escape(code)} = (?!None\b).*# *type: *ignore(?!\[(?!assignment))"
        return bool(re.search(admits, self.source.text if "." in code else self.function_text))

    def caught(self) -> set[str]:
        """Return the errors that a `try` or `suppress` expects here, or has just handled."""
        errors: set[str] = set()
        for outer, inner in pairwise(self.nodes):
            if isinstance(outer, FUNCTIONS):
                errors.clear()
            elif hasattr(outer, "handlers") or isinstance(outer, ast.With):
                is_cleanup = inner in getattr(outer, "finalbody", ())
                if not is_cleanup:
                    errors.update(caught_by(outer))
        return errors

    def _is_upstreams(self, node: Located) -> bool:
        return all(row in self.upstream_rows for row in self.source.rows(node))


def meanings_of(name: str, source: Source, scope: ast.AST) -> set[str]:
    """Return what a scope binds a name to. Equal imports count as one, and so do overloads.

    The meaning of an import is the dotted name of what it imports.
    """
    places = bindings(source, scope).places.get(name, ())
    return {_meaning(place, source) for place in places}


def imports_in(source: Source) -> Iterator[tuple[ast.alias, str]]:
    """Yield each name that a file imports, at any depth, with the dotted name of what it is."""
    waiting = list(source.tree.body)
    while waiting:
        statement = waiting.pop()
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            for alias in statement.names:
                yield alias, import_origin(statement, name_bound_by(alias), source)
        elif source.mentions(statement, "import "):
            waiting += chain.from_iterable(suites_of(statement))


def _meaning(binding: Located, source: Source) -> str:
    if isinstance(binding, ast.alias):
        for alias, origin in imports_in(source):
            if alias is binding:
                return origin
    if isinstance(binding, FUNCTIONS):
        return "a definition"
    return f"line {binding.lineno}"


def _tests_before(outer: ast.AST, inner: ast.AST) -> Iterator[ast.expr]:
    """Yield the tests in a node that decide whether one of its children runs."""
    if isinstance(outer, (ast.If, ast.IfExp)) and inner is not outer.test:
        yield outer.test
    elif isinstance(outer, ast.BoolOp) and isinstance(inner, ast.expr):
        yield from outer.values[: outer.values.index(inner)]
    yield from _tests_that_leave_early(outer, inner)


def _tests_that_leave_early(outer: ast.AST, inner: ast.AST) -> Iterator[ast.expr]:
    """Yield the test of each `if` above a statement that keeps it from running, as by `return`."""
    for field in SUITES:
        suite = getattr(outer, field, None)
        if isinstance(suite, list) and inner in suite:
            for node in suite[: suite.index(inner)]:
                if isinstance(node, ast.If) and isinstance(node.body[-1], _LEAVES):
                    yield node.test


def place_at(
    source: Source, start: tuple[int, int], end: tuple[int, int], upstream_rows: Container[int] = ()
) -> Place:
    """Return the place of the smallest node that holds the text from a row and column to others."""
    first, last = (source.starts[row] + column for row, column in (start, end))
    nodes: list[ast.AST] = [source.tree]
    while inner := _child_at(source, nodes[-1], first, last):
        nodes += inner
    return Place(source, tuple(nodes), start[0], upstream_rows)


def _child_at(source: Source, node: ast.AST, start: int, end: int) -> list[ast.AST]:
    """Return the way to the next node down that has a position and holds the text."""
    row = source.row(start)
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) and row_below(child) <= row:
            continue
        # Before Python 3.12, each part of an f-string has the position of the whole.
        is_part = isinstance(node, ast.JoinedStr)
        if isinstance(child, (ast.stmt, ast.expr, ast.alias, ast.keyword, ast.arg)) and not is_part:
            if source.top(child) <= start and end <= source.end(child):
                return [child]
        elif below := _child_at(source, child, start, end):
            return [child, *below]
    return []
