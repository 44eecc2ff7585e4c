"""Prove that rewritten text means what its changes intend, and nothing else."""

import ast
import copy
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeVar

from patcher.engine.change import Intent
from patcher.syntax.source import Source
from patcher.syntax.tree import Node, same, view

_Scope = TypeVar("_Scope", ast.Module, ast.ClassDef)


def prove(old: Source, new: Source, intents: Sequence[Intent]) -> None:
    """Raise SyntaxError unless `new` is `old` with the intents, given in the order of the text."""
    by_node = defaultdict(list)
    touched: set[int] = set()
    for intent in reversed(intents):  # from the end, so that a suite's indexes stay true
        by_node[id(intent.place.node)].append(intent.becomes)
        touched.update(id(step.node) for step in intent.place.upwards())

    pairs: list[tuple[object, object]] = [(old.tree, new.tree)]
    while pairs:
        wanted, found = pairs.pop()
        if isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
            pairs += zip(wanted, found, strict=True)
        elif isinstance(wanted, (ast.AST, Node)) and isinstance(found, (ast.AST, Node)):
            if id(wanted) not in touched and _has_same_text(old, wanted, new, found):
                continue  # equal text gives an equal tree, which spares walking most of a file
            goal, actual = view(wanted), view(found)
            for becomes in by_node.get(id(wanted), ()):
                goal = becomes(goal)
            pairs.append((goal.kind, actual.kind))
            pairs += ((part, actual.parts.get(name)) for name, part in goal.parts.items())
        elif not same(wanted, found):
            raise SyntaxError("the text would not mean what the patch says")


def _has_same_text(old: Source, wanted: object, new: Source, found: object) -> bool:
    if not (isinstance(wanted, ast.stmt) and isinstance(found, ast.stmt)):
        return False
    if (wanted.col_offset, wanted.end_col_offset) != (found.col_offset, found.end_col_offset):
        return False
    old_rows, new_rows = old.rows(wanted), new.rows(found)
    return old.lines[old_rows.start : old_rows.stop] == new.lines[new_rows.start : new_rows.stop]


def check_compiles(source: Source, rows: Collection[int]) -> None:
    """Raise the SyntaxErrors that only compiling finds, such as `await` in a plain function.

    Only the statements on one of `rows` are compiled, since only there can such an error be new.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compile(_pruned(source, source.tree, set(rows)), source.path, "exec", dont_inherit=True)


def _pruned(source: Source, scope: _Scope, rows: set[int]) -> _Scope:
    kept: list[ast.stmt] = []
    # A `__future__` import must open its module, so everything down to the last one is kept.
    last_future = -1
    for index, node in enumerate(scope.body):
        if getattr(node, "module", None) == "__future__":
            last_future = index
    for index, node in enumerate(scope.body):
        if index > last_future and rows.isdisjoint(source.rows(node)):
            continue
        if isinstance(node, ast.ClassDef):
            node = _pruned(source, node, rows)
        kept.append(node)
    pruned = copy.copy(scope)
    pruned.body = kept or scope.body[:1]
    return pruned
