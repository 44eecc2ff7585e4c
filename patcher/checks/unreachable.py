"""New code does not stand where it can never run: below a `return`, or under `if False`."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from patcher.checks.evidence import upstream_code_at
from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import ChangedFile
from patcher.syntax.flow import always_leaves, constant_truth, suites_of
from patcher.syntax.source import row_below


@dataclass(frozen=True)
class _DeadCode:
    rows: range
    cause: ast.stmt
    """The statement that keeps those rows from running."""


def unreachable_code(changed: ChangedFile) -> Iterator[Problem]:
    source = changed.new
    stretches = list(_dead_code(changed, source.tree))
    if not stretches:
        return
    written = {row: patch for row, patch in changed.added.items() if source.has_code(row)}
    live = [row for row in written if not any(row in dead.rows for dead in stretches)]

    for dead in stretches:
        # A patch may switch code off on purpose, its own included.
        blameless = {changed.added.get(row) for row in source.rows(dead.cause) if row in live}
        first_rows = {written[row]: row for row in reversed(dead.rows) if row in written}
        for patch, row in sorted(first_rows.items()):
            if patch in blameless:
                continue
            code = source.lines[row].strip()
            cause = source.lines[dead.cause.lineno - 1].strip()
            message = f"the new code can never run, because of `{cause}` above it"
            lines, about = (source.path, f"  {code}"), upstream_code_at(changed, row)
            yield Problem(patch, Kind.BAD_CODE, message, lines, file=source.path, about=about)


def _dead_code(changed: ChangedFile, node: ast.AST) -> Iterator[_DeadCode]:
    """Yield the stretches of dead code under a node, looking only where there is new code."""
    for suite in suites_of(node):
        if isinstance(node, (ast.If, ast.While)) and _is_never_entered(suite, node):
            yield _DeadCode(_rows_of(suite), node)
            continue
        for index, statement in enumerate(suite):
            if not changed.added.keys().isdisjoint(changed.new.rows(statement)):
                yield from _dead_code(changed, statement)
            if always_leaves(statement):
                below = suite[index + 1 :]
                if below and not _only_makes_a_generator(below):
                    yield _DeadCode(_rows_of(below), statement)
                break


def _is_never_entered(suite: list[ast.stmt], node: ast.If | ast.While) -> bool:
    truth = constant_truth(node.test)
    if suite is node.body:
        return truth is False
    return truth is True


def _only_makes_a_generator(suite: Sequence[ast.stmt]) -> bool:
    """Say whether dead code is a lone `yield`, which has its effect without running."""
    return len(suite) == 1 and isinstance(getattr(suite[0], "value", None), ast.Yield)


def _rows_of(suite: Sequence[ast.stmt]) -> range:
    return range(suite[0].lineno - 1, row_below(suite[-1]))
