"""A value that new code assigns in a function is not overwritten before anything can read it."""

import ast
from collections.abc import Iterator, Sequence

from patcher.checks.evidence import upstream_code_at
from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import ChangedFile
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.flow import suites_of
from patcher.syntax.rebinding import rebinding
from patcher.syntax.source import Source

_RUNS_OTHER_CODE = (ast.Call, ast.Await, ast.Yield, ast.YieldFrom)
_READS_OUT_OF_ORDER = (*FUNCTIONS, ast.Try, ast.Global, ast.Nonlocal)
_Assignment = ast.Assign | ast.AnnAssign
_REACH = 50
"""So many statements below an assignment are read, which keeps a long function cheap."""


def overwritten_values(changed: ChangedFile) -> Iterator[Problem]:
    source = changed.new
    for suite, function in _changed_suites(changed, source.tree, None):
        for index, ours in enumerate(suite):
            patch = changed.added.get(ours.lineno - 1)
            if not (patch and isinstance(ours, _Assignment) and _target(ours)):
                continue
            below = suite[index + 1 : index + _REACH]
            theirs = _overwriting(ours, below) or _rebinding(_target(ours), below, function, source)
            if not theirs or changed.added.get(theirs.lineno - 1) == patch:
                continue
            message = f"the new value of `{_target(ours)}` is overwritten before anything reads it"
            shown = (f"  {source.lines[node.lineno - 1].strip()}" for node in (ours, theirs))
            lines, about = (source.path, *shown), upstream_code_at(changed, theirs.lineno - 1)
            yield Problem(patch, Kind.DOUBT, message, lines, file=source.path, about=about)


def _changed_suites(
    changed: ChangedFile, node: ast.AST, function: ast.AST | None
) -> Iterator[tuple[list[ast.stmt], ast.AST]]:
    """Yield each suite in a function that has new code, with that function."""
    if isinstance(node, FUNCTIONS):
        function = node
    for suite in suites_of(node):
        if function:
            yield suite, function
        for statement in suite:
            if not changed.added.keys().isdisjoint(changed.new.rows(statement)):
                yield from _changed_suites(changed, statement, function)


def _rebinding(
    name: str, below: Sequence[ast.stmt], function: ast.AST, source: Source
) -> ast.stmt | None:
    """Return the statement that is sure to bind a local name anew. No call can read such a name."""
    theirs, is_certain = rebinding(name, below, source)
    if not (theirs and is_certain):
        return None
    between = range(below[0].lineno, theirs.lineno + 1)
    for node in ast.walk(function):
        if isinstance(node, (ast.Break, ast.Continue)) and node.lineno in between:
            return None
        if node is function or not isinstance(node, _READS_OUT_OF_ORDER):
            continue
        if name in source.words(node):
            return None
    return theirs


def _target(statement: _Assignment) -> str:
    """Return the one name or attribute that a statement gives a value, or ""."""
    targets: Sequence[ast.expr]
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    is_plain = len(targets) == 1 and isinstance(targets[0], (ast.Name, ast.Attribute))
    if is_plain and statement.value and ast.unparse(targets[0]) != "_":
        return ast.unparse(targets[0])
    return ""


def _overwriting(ours: _Assignment, below: Sequence[ast.stmt]) -> _Assignment | None:
    """Return the next assignment to the same target, if only inert ones lead up to it."""
    target = _target(ours)
    names = set(target.split("."))
    for statement in below:
        if not (isinstance(statement, _Assignment) and statement.value and _target(statement)):
            return None
        for node in ast.walk(statement.value):
            # Any attribute of the same object may be a property that reads it.
            if isinstance(node, _RUNS_OTHER_CODE) or getattr(node, "id", "") in names:
                return None
        if _target(statement) == target:
            return statement
        if target.startswith(f"{_target(statement)}.") or f"{target}." in _target(statement):
            return None
    return None
