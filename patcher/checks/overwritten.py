"""A value that new code assigns in a function is not overwritten before anything can read it."""

import ast
from collections.abc import Iterator, Sequence

from patcher.checks.evidence import upstream_code_at
from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import ChangedFile
from patcher.syntax.flow import suites_of

_RUNS_OTHER_CODE = (ast.Call, ast.Await, ast.Yield, ast.YieldFrom)
_Assignment = ast.Assign | ast.AnnAssign
_REACH = 50
"""So many statements below an assignment are read, which keeps a long function cheap."""


def overwritten_values(changed: ChangedFile) -> Iterator[Problem]:
    source = changed.new
    for suite in _changed_suites(changed, source.tree, is_in_function=False):
        for index, ours in enumerate(suite):
            patch = changed.added.get(ours.lineno - 1)
            if not (patch and isinstance(ours, _Assignment) and _target(ours)):
                continue
            theirs = _overwriting(ours, suite[index + 1 : index + _REACH])
            if not theirs or changed.added.get(theirs.lineno - 1) == patch:
                continue
            message = f"the new value of `{_target(ours)}` is overwritten before anything reads it"
            shown = (f"  {source.lines[node.lineno - 1].strip()}" for node in (ours, theirs))
            lines, about = (source.path, *shown), upstream_code_at(changed, theirs.lineno - 1)
            yield Problem(patch, Kind.DOUBT, message, lines, file=source.path, about=about)


def _changed_suites(
    changed: ChangedFile, node: ast.AST, *, is_in_function: bool
) -> Iterator[list[ast.stmt]]:
    """Yield each suite in a function that has new code."""
    is_in_function |= isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    for suite in suites_of(node):
        if is_in_function:
            yield suite
        for statement in suite:
            if not changed.added.keys().isdisjoint(changed.new.rows(statement)):
                yield from _changed_suites(changed, statement, is_in_function=is_in_function)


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
