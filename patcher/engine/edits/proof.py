"""Prove that rewritten text means what its changes intend, and nothing else."""

import ast
import copy
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from patcher.engine.edits.change import Intent
from patcher.syntax.source import Source
from patcher.syntax.tree import is_node, same, view


def prove(old: Source, new: Source, intents: Sequence[Intent]) -> None:
    """Raise SyntaxError unless `new` is `old` with the intents, given in the order of the text."""
    by_node = defaultdict(list)
    for intent in reversed(intents):  # from the end, so that a suite's indexes stay true
        by_node[id(intent.place.node)].append(intent.becomes)
    touched = {id(step.node) for intent in intents for step in intent.place.upwards()}

    pairs: list[tuple[Any, Any]] = [(old.tree, new.tree)]
    while pairs:
        wanted, found = pairs.pop()
        if isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
            pairs += zip(wanted, found, strict=True)
        elif is_node(wanted) and is_node(found):
            if id(wanted) not in touched and _is_copied(old, wanted, new, found):
                continue
            goal, actual = view(wanted), view(found)
            for becomes in by_node.get(id(wanted), ()):
                goal = becomes(goal)
            pairs.append((goal.kind, actual.kind))
            pairs += ((part, actual.parts.get(name)) for name, part in goal.parts.items())
        elif not same(wanted, found):
            raise SyntaxError("the text would not mean what the patch says")


def _is_copied(old: Source, wanted: Any, new: Source, found: Any) -> bool:
    """Equal text gives an equal tree, which spares walking most of a file."""
    if not (isinstance(wanted, ast.stmt) and isinstance(found, ast.stmt)):
        return False
    a, b = old.rows(wanted), new.rows(found)
    same_columns = (wanted.col_offset, wanted.end_col_offset) == (
        found.col_offset,
        found.end_col_offset,
    )
    return same_columns and old.lines[a.start : a.stop] == new.lines[b.start : b.stop]


def check_compiles(source: Source, rows: Collection[int]) -> None:
    """Raise the SyntaxErrors that only compiling finds, such as `await` in a plain function.

    Only the statements with one of `rows` are compiled: they are where such an error can be new.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compile(_pruned(source, source.tree, set(rows)), source.path, "exec", dont_inherit=True)


def _pruned(source: Source, scope: Any, rows: set[int]) -> Any:
    kept = [
        _pruned(source, node, rows) if isinstance(node, ast.ClassDef) else node
        for node in scope.body
        if getattr(node, "module", None) == "__future__" or not rows.isdisjoint(source.rows(node))
    ]
    pruned = copy.copy(scope)
    pruned.body = kept or scope.body[:1]
    return pruned
