"""How remote a scope is from being what another has become: 0 is certain.

The weights were chosen on the even seeds of `bench/history.py`, which reports on an odd one.
"""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from math import log2

from patcher.drift import likeness
from patcher.syntax.sites import find_scope
from patcher.syntax.source import Source
from patcher.syntax.text import is_python

TOO_REMOTE = 6.0


@dataclass(frozen=True, order=True)
class Move:
    file: str
    scope: str
    new_file: str
    new_scope: str


def by_names(move: Move, old: Source | None, files: int) -> float:
    """`old` is the file that the patch names, and `files` may hold the anchor."""
    owner, _, name = move.scope.rpartition(".")
    new_owner, _, new_name = move.new_scope.rpartition(".")
    home, owners = (_defined(old, scope) if scope else [] for scope in (move.scope, owner))
    cost = 1 + 0.6 * min(log2(max(files, 1)), 4)
    if name != new_name or not name:
        cost += 1.5 + 3 * (1 - likeness.of_names(name, new_name))
    cost += 4.5 * (1 - likeness.of_names(owner, new_owner))
    if move.file != move.new_file:
        cost += 2.5 - 1.5 * likeness.of_paths(move.file, move.new_file)
    if old and _leads_to(move, old, home, owners):
        return cost - 2
    return cost + 5.5 * bool(home) + bool(old and move.file != move.new_file)


def by_surroundings(
    move: Move, named: float, before: frozenset[str], after: frozenset[str]
) -> float:
    """With an earlier release at hand, the code around a site says more than names do."""
    cost = 7 * (1 - likeness.overlap(before, after)) + 1.2 * (move.scope != move.new_scope)
    return min(cost + named / 4, named + 2)


def _defined(source: Source | None, scope: str) -> list[ast.AST]:
    try:
        is_there = source and is_python(source.path)
        return [place.node for place in find_scope(source, scope)] if source and is_there else []
    except SyntaxError:
        return []


def _leads_to(move: Move, old: Source, home: list[ast.AST], owners: list[ast.AST]) -> bool:
    """Whether what stayed behind calls the new scope, inherits it or imports it."""
    *new_owners, new_name = move.new_scope.split(".")
    if move.file != move.new_file:
        module = move.new_file.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        name = move.new_scope.partition(".")[0] or r"\w+"
        imports = rf"\b{re.escape(module)} import (\*|(\([^)]*|.*)\b{name}\b)"
        if not re.search(imports, old.masked):
            return False
        if not (home or owners):
            return True
    bases = (base for node in owners for base in getattr(node, "bases", ()))
    return new_name in _names(home) or not _names(bases).isdisjoint(new_owners)


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    inside = (node for top in nodes for node in ast.walk(top))
    return {getattr(node, "attr", None) or getattr(node, "id", None) or "?" for node in inside}
