"""How much speaks for one scope being what another has become.

The weights were chosen on the even seeds of `bench/history.py`, which reports on an odd one.
"""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from math import log2

from patcher.engine.diagnosis import likeness
from patcher.engine.match import find_scope
from patcher.engine.source import Source, is_python

TOO_REMOTE = 6.0


@dataclass(frozen=True, order=True)
class Move:
    file: str
    scope: str
    new_file: str
    new_scope: str


def remoteness(move: Move, old: Source | None, words: int, files: int) -> float:
    """`old` is the file that the patch names. The anchor has `words`, and `files` have them all."""
    (owner, _, name), (new_owner, _, new_name) = (
        s.rpartition(".") for s in (move.scope, move.new_scope)
    )
    home, owners = _defined(old, move.scope), _defined(old, owner) if owner else []
    cost = 3 * (1 - likeness.of_names(name, new_name)) if name else 2
    cost += 4 * (1 - likeness.of_names(owner, new_owner))
    if move.file != move.new_file:
        cost += 1 + 3 * (1 - likeness.of_paths(move.file, move.new_file))
    if old and _leads_to(move, old, home, owners):
        cost -= 2
    elif home:
        cost += 4
    return cost + min(log2(max(files, 1)), 4) * 0.5 - min(words, 8) * 0.25 + 2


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
        if not (home or owners) or not move.scope:
            return True
    bases = (base for node in owners for base in getattr(node, "bases", ()))
    return new_name in _names(home if move.scope else ()) or not _names(bases).isdisjoint(
        new_owners
    )


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    inside = (node for top in nodes for node in ast.walk(top))
    return {getattr(node, "attr", None) or getattr(node, "id", None) or "?" for node in inside}
