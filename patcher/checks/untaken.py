"""A patch does not lie in a branch that a server never takes, such as `if TYPE_CHECKING`."""

import ast
from collections.abc import Collection, Iterator

from patcher.checks.evidence import definition_at, upstream_code_at
from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import ChangedFile
from patcher.engine.subjects import code_at
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.flow import branch_taken, constant_truth, suites_of
from patcher.syntax.source import Source


def untaken_branches(changed: ChangedFile) -> Iterator[Problem]:
    """Doubt a change to a function there, and any other if it is all that happens in the file.

    Imports and declarations belong in such a branch, beside a change to code that runs.
    """
    for patch in sorted({*changed.added.values(), *changed.removed.values()}):
        source, owners = changed.new, changed.added
        if patch not in owners.values():
            source, owners = changed.old, changed.removed
        rows = {row for row in owners if owners[row] == patch and source.lines[row].strip()}
        untaken = dict(_untaken_rows(source, source.tree, rows)) if source.parses else {}
        for row, branch in sorted(untaken.items()):
            holder = definition_at(source, row)
            is_in_function = isinstance(holder, FUNCTIONS) and holder.lineno > branch.lineno
            if is_in_function or untaken.keys() == rows:
                test = ast.unparse(branch.test)
                message = f"it changes code that a server never runs, because of `if {test}`"
                about = code_at(source, [row])
                if source is changed.new:
                    about = upstream_code_at(changed, row, branch.lineno - 1)
                lines = (source.path, f"  {source.lines[row].strip()}")
                yield Problem(patch, Kind.DOUBT, message, lines, file=source.path, about=about)
                break


def _untaken_rows(
    source: Source, parent: ast.AST, rows: Collection[int]
) -> Iterator[tuple[int, ast.If]]:
    """Yield each of the rows that lies in such a branch, with its `if`. Imports do not count."""
    taken = None
    # A branch under a constant test is unreachable code, which has a check of its own.
    if isinstance(parent, ast.If) and constant_truth(parent.test) is None:
        taken = branch_taken(parent)
    for suite in suites_of(parent):
        for statement in suite:
            inside = [row for row in source.rows(statement) if row in rows]
            if not inside or isinstance(statement, (ast.Import, ast.ImportFrom)):
                continue
            if isinstance(parent, ast.If) and taken is not None and suite is not taken:
                yield from ((row, parent) for row in inside)
            else:
                yield from _untaken_rows(source, statement, rows)
