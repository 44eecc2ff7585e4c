"""The scopes that an anchor may have moved to, and how remote each is from the one it left.

A remoteness of 0 is certainty. The weights were chosen on the even seeds of `bench/history.py`,
which reports on an odd one.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from heapq import nlargest
from math import log2
from weakref import WeakKeyDictionary

from patcher.drift import likeness
from patcher.syntax.sites import Place, definitions, find_scope
from patcher.syntax.source import Source
from patcher.syntax.text import is_python

TOO_REMOTE = 6.0

_CODE = re.compile(r"\w")
_DEFINED_NAME = re.compile(r"\bdef \w+")
_NEARBY = 8
_NAMESAKE = 0.55
"""A scope whose name is this much alike is searched for changed code too."""
_scopes_of: WeakKeyDictionary[Source, list[tuple[str, ast.stmt]]] = WeakKeyDictionary()


@dataclass(frozen=True, order=True)
class Move:
    file: str
    scope: str
    new_file: str
    new_scope: str


def holding_rows(source: Source, rows: Collection[int], scope: str) -> list[str]:
    """Return the scopes of the same kind as `scope` that hold any of the rows."""
    if not rows:
        return []
    if not scope:
        return [""]
    found = []
    for name, node in _of_the_same_kind(source, scope):
        span = source.rows(node)
        if any(row in span for row in rows):
            found.append(name)
    return found


def namesakes(source: Source, scope: str) -> list[str]:
    """Return the scopes of a file that have that name, or nearly that name."""
    if not scope:
        return [""]
    owner, _, name = scope.rpartition(".")
    scores = {}
    for other, _node in _of_the_same_kind(source, scope):
        other_owner, _, other_name = other.rpartition(".")
        score = likeness.of_names(scope, other)
        if (owner == other_owner or name == other_name) and score >= _NAMESAKE:
            scores[other] = score
    return nlargest(3, scores, key=scores.__getitem__)


def surroundings(source: Source, row: int) -> frozenset[str]:
    """Return the lines of code of the outermost function around a row, or else those nearby.

    The names of functions are left out, so that a renamed one is known by the rest.
    """
    spans = []
    for _, node in _scopes(source):
        if not isinstance(node, ast.ClassDef) and row in source.rows(node):
            spans.append(source.rows(node))
    nearby = range(max(row - _NEARBY, 0), min(row + _NEARBY, len(source.lines)))
    lines = set()
    for at in max(spans, key=len, default=nearby):
        if _CODE.search(source.masked_line(at)):
            lines.add(_DEFINED_NAME.sub("def ", source.lines[at].strip()))
    return frozenset(lines)


def first_row(source: Source, scope: str) -> int:
    for name, node in _scopes(source):
        if name == scope:
            return node.lineno - 1
    return 0


def remoteness_by_names(move: Move, old: Source | None, files: int) -> float:
    """Judge a move by its names. `old` is the file that it left; `files` may hold the anchor."""
    owner, _, name = move.scope.rpartition(".")
    new_owner, _, new_name = move.new_scope.rpartition(".")
    cost = 1 + 0.6 * min(log2(max(files, 1)), 4)
    if name != new_name or not name:
        cost += 1.5 + 3 * (1 - likeness.of_names(name, new_name))
    cost += 4.5 * (1 - likeness.of_names(owner, new_owner))
    if move.file != move.new_file:
        cost += 2.5 - 1.5 * likeness.of_paths(move.file, move.new_file)
    if old is None:
        return cost
    if _leads_to(move, old):
        return cost - 2
    if defined(old, move.scope):  # The old scope is still there.
        cost += 5.5
    if move.file != move.new_file:
        cost += 1
    return cost


def remoteness_by_surroundings(
    move: Move, by_names: float, before: frozenset[str], after: frozenset[str]
) -> float:
    """Judge a move by the code around the old site and the new, which says more than names do."""
    cost = 7 * (1 - likeness.overlap(before, after))
    if move.scope != move.new_scope:
        cost += 1.2
    return min(cost + by_names / 4, by_names + 2)


def defined(source: Source, scope: str) -> list[ast.stmt]:
    """Return the classes and functions of that name in a file."""
    if not scope or not is_python(source.path):
        return []
    try:
        return [place.node for place in find_scope(source, scope)]
    except SyntaxError:
        return []


def _leads_to(move: Move, old: Source) -> bool:
    """Return whether what stayed behind calls the new scope, inherits it or imports it."""
    stayed = defined(old, move.scope)
    owners = defined(old, move.scope.rpartition(".")[0])
    if move.file != move.new_file:
        module = move.new_file.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        name = move.new_scope.partition(".")[0] or r"\w+"
        if not re.search(rf"\b{re.escape(module)} import (\*|(\([^)]*|.*)\b{name}\b)", old.masked):
            return False
        if not stayed and not owners:
            return True
    superclasses: list[ast.AST] = []
    for owner in owners:
        superclasses += getattr(owner, "bases", ())
    *new_owners, new_name = move.new_scope.split(".")
    return new_name in _names(stayed) or not _names(superclasses).isdisjoint(new_owners)


def _names(trees: Iterable[ast.AST]) -> set[str]:
    names = set()
    for tree in trees:
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                names.add(node.attr)
            elif isinstance(node, ast.Name):
                names.add(node.id)
    return names


def _of_the_same_kind(source: Source, scope: str) -> Iterator[tuple[str, ast.stmt]]:
    """Yield the classes if the scope's name reads as a class's, and else the functions."""
    is_class = scope.rpartition(".")[2].lstrip("_")[:1].isupper()
    for name, node in _scopes(source):
        if name == scope or isinstance(node, ast.ClassDef) == is_class:
            yield name, node


def _scopes(source: Source) -> list[tuple[str, ast.stmt]]:
    """Return each class and function that can be named, with its dotted name."""
    if source not in _scopes_of:
        _scopes_of[source] = list(_find_scopes(source))
    return _scopes_of[source]


def _find_scopes(source: Source) -> Iterator[tuple[str, ast.stmt]]:
    if not is_python(source.path):
        return
    try:
        stack = [("", Place(source.tree))]
    except SyntaxError:
        return
    while stack:
        prefix, place = stack.pop()
        for inner in definitions(place):
            yield prefix + inner.node.name, inner.node
            stack.append((f"{prefix}{inner.node.name}.", inner))


def contract_of(source: Source, scope: str) -> tuple[object, ...]:
    """Return what a function promises its callers, as far as a `return` in it has to know."""
    for function in defined(source, scope):
        if isinstance(function, (ast.FunctionDef, ast.AsyncFunctionDef)):
            results = results_in(function.body)
            yields = any(not isinstance(result, ast.Return) for result in results)
            if function.returns:
                return yields, ast.unparse(function.returns)
            return yields, frozenset(_form_of(result.value) for result in results) - {"None"}
    return ()


def results_in(code: Iterable[ast.AST]) -> list[ast.Return | ast.Yield | ast.YieldFrom]:
    """Return the `return`s and `yield`s in some code, but not those of functions inside it."""
    results = []
    for node in code:
        if isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)):
            results.append(node)
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            results += results_in(ast.iter_child_nodes(node))
    return results


def _form_of(value: ast.expr | None) -> str:
    """Return as much of a returned value's type as its spelling shows."""
    if value is None:
        return "None"
    if isinstance(value, ast.Constant):
        return type(value.value).__name__.removesuffix("Type")
    if isinstance(value, ast.Tuple):
        return f"{len(value.elts)} values"
    return "a value"


def ignores_result_of(source: Source, scope: str, name: str) -> bool:
    """Return whether a function calls another by that name, and does not return its result."""
    callers = defined(source, scope)
    for caller in callers:
        for result in results_in(ast.iter_child_nodes(caller)):
            call = result.value
            if isinstance(call, ast.Await):
                call = call.value
            if isinstance(call, ast.Call) and name in _names([call.func]):
                return False
    return name in _names(callers)
