"""Find assignments that have no effect, since the next statement assigns the same name."""

import ast
from collections.abc import Iterator
from itertools import pairwise

from patcher.syntax.flow import suites_of
from patcher.syntax.source import Source
from patcher.syntax.text import is_python


def overwritten(source: Source) -> Iterator[tuple[str, str]]:
    """Yield the text of each such assignment, and the name that loses its value."""
    if not (is_python(source.path) and source.parses):
        return
    for node in ast.walk(source.tree):
        if not isinstance(node, (ast.Module, ast.stmt)):
            continue
        for suite in suites_of(node):
            for first, second in pairwise(suite):
                for name in sorted(_assigned(first) & _assigned(second)):
                    if not _reads(second, name):
                        yield source.text[source.start(first) : source.end(first)], name


def _assigned(statement: ast.stmt) -> set[str]:
    """Return what a plain assignment sets, such as `size` or `self.sizes[0]`."""
    targets: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        for target in statement.targets:
            targets += getattr(target, "elts", [target])
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        targets = [statement.target]
    return set(map(ast.unparse, targets)) - {"_"}


def _reads(statement: ast.stmt, name: str) -> bool:
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Load) and ast.unparse(node) == name:
            return True
    return False
