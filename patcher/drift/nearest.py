"""The code in a scope that is nearest to a pattern."""

import ast
import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from heapq import nlargest

from patcher.drift.adapt import with_dollars
from patcher.drift.candidates import Candidate
from patcher.drift.likeness import (
    Alignment,
    Difference,
    Identifier,
    Renamed,
    align_pattern,
    align_stretches,
    doubt_of,
    identifiers,
    open_fields,
    renames_in,
)
from patcher.syntax.pattern import HOLE, SPREAD, Pattern, spread_name
from patcher.syntax.sites import Place
from patcher.syntax.source import Source
from patcher.syntax.text import mask

_MOST_ALIGNED = 24
"""How many nodes are compared as trees, of those that have the most of the pattern's words."""
_MOST_STATEMENTS = 30
"""How many statements a pattern with `$$$` among its own is laid over."""


def words_in(pattern: Pattern) -> set[str]:
    """Return the words that code must hold to match a pattern."""
    words = set()
    for top in pattern.nodes:
        for node in ast.walk(top):
            for _, name, _ in identifiers(node):
                if not name.startswith((HOLE, SPREAD)):
                    words.add(name)
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                in_string = re.findall(r"\w{4,}", node.value)
                words.update(word for word in in_string if word in pattern.code)
    return words


def numbers_in(pattern: Pattern) -> list[str]:
    """Return the whole numbers in a pattern's first statement that it spells in plain digits."""
    numbers = []
    for node in ast.walk(pattern.nodes[0]):
        if isinstance(node, ast.Constant) and type(node.value) is int:
            numbers.append(str(node.value))
    return [number for number in numbers if re.search(rf"\b{number}\b", pattern.text)]


def phrases_in(pattern: Pattern) -> set[str]:
    """Return a pattern's words, and chains like `self.queue.pop(` that formatters keep whole."""
    code = re.sub(rf"(?:{HOLE}|{SPREAD})\w+", " ", mask(_shown(pattern, pattern.nodes)))
    return words_in(pattern) | set(re.findall(r"\.?\b[^\W\d]\w+(?:\.\w+)*[(\[]?", code))


def nearest(
    source: Source, scopes: Sequence[Place], pattern: Pattern, under: Sequence[Pattern] = ()
) -> list[Candidate]:
    """Return the code in the scopes that is most like a pattern, best first."""
    in_use = _identifiers_in_use(source, scopes)
    candidates = []
    for place in _promising(source, scopes, pattern):
        stretches = _stretches(pattern, place)
        attempts = zip(align_stretches(pattern, stretches), stretches, strict=True)
        aligned, nodes = max(attempts, key=lambda attempt: attempt[0].likeness)
        renames, unmet = _check_headers(place, under)
        differences = (*aligned.differences, *renames)
        doubt, is_right_if_new = doubt_of(replace(aligned, differences=differences), in_use)
        candidates.append(
            Candidate(
                source.path,
                place.node.lineno - 1,
                wanted=with_dollars(_shown(pattern, pattern.nodes)),
                found=_shown(pattern, nodes),
                likeness=aligned.likeness,
                distance=aligned.unshared,
                differences=tuple(_widened(difference, source) for difference in differences),
                doubt=unmet or doubt,
                is_right_if_new=is_right_if_new and not unmet,
                assigns_the_same=_assigns_the_same(pattern, place.node),
            )
        )
    return sorted(candidates, key=lambda c: (not c.assigns_the_same, -c.likeness, c.row))


def _assigns_the_same(pattern: Pattern, node: ast.AST) -> bool:
    """Return whether a pattern is one assignment, and a node assigns to the same names."""
    wanted = _targets(pattern.nodes[0])
    return len(pattern.nodes) == 1 and bool(wanted) and wanted == _targets(node)


def _targets(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Assign):
        return list(map(ast.unparse, node.targets))
    if isinstance(node, ast.AnnAssign):
        return [ast.unparse(node.target)]
    return []


def _identifiers_in_use(source: Source, scopes: Sequence[Place]) -> set[Identifier]:
    """Return the scopes' identifiers, and their class's attributes: a rename covers the class."""
    in_use: set[Identifier] = set()
    for scope in scopes:
        for node in ast.walk(scope.node):
            in_use.update(identifiers(node))
        for place in scope.upwards():
            if isinstance(place.node, ast.ClassDef):
                code = source.masked[source.start(place.node) : source.end(place.node)]
                for name in re.findall(r"\bself\.(\w+)", code):
                    in_use.add(("attribute", name, "self"))
                break
    return in_use


def _promising(source: Source, scopes: Sequence[Place], pattern: Pattern) -> list[Place]:
    """Return the places that are worth comparing with a pattern as trees."""
    words = words_in(pattern)
    root = pattern.nodes[0]
    if pattern.kind == "expression":
        root = pattern.expression

    def may_be(place: Place) -> bool:
        node = place.node
        if type(node) is type(root):
            return bool(place.parent)
        if pattern.kind == "expression":
            return isinstance(node, ast.expr) and not isinstance(node, (ast.Name, ast.Constant))
        return isinstance(node, ast.stmt) and not hasattr(node, "body") and not pattern.keyword

    def promise(place: Place) -> tuple[int, bool, int]:
        text = _text_of(source, pattern, place)
        held = sum(word in text for word in words)
        return held, type(place.node) is type(root), -abs(len(text) - len(pattern.text))

    return nlargest(_MOST_ALIGNED, filter(may_be, _walk(scopes)), key=promise)


def _walk(scopes: Sequence[Place]) -> Iterator[Place]:
    stack = list(reversed(scopes))
    while stack:
        place = stack.pop()
        yield place
        for field, children in ast.iter_fields(place.node):
            if not isinstance(children, list):
                children = [children]
            for child in children:
                if getattr(child, "_fields", ()):
                    stack.append(Place(child, field, place))


def _text_of(source: Source, pattern: Pattern, place: Place) -> str:
    """Return as much source, from a place on, as the pattern would cover there."""
    if pattern.kind == "header":
        end = source.header_end(place.node.body[0])
    elif len(pattern.nodes) > 1:
        end = source.end(_statements_from(place)[: len(pattern.nodes)][-1])
    else:
        end = source.end(place.node)
    return source.text[source.start(place.node) : end]


def _statements_from(place: Place) -> list[ast.stmt]:
    assert place.parent
    suite: list[ast.stmt] = getattr(place.parent.node, place.field)
    return suite[suite.index(place.node) :]


def _stretches(pattern: Pattern, place: Place) -> list[list[ast.stmt]]:
    """Return the lists of nodes, starting at a place, that the pattern could be laid over."""
    size = len(pattern.nodes)
    if size == 1:
        return [[place.node]]
    longest = size + 2
    if any(map(spread_name, pattern.nodes)):
        longest = _MOST_STATEMENTS
    rest = _statements_from(place)[:longest]
    return [rest[:length] for length in range(min(size - 1, len(rest)), len(rest) + 1)]


def _check_headers(place: Place, under: Sequence[Pattern]) -> tuple[list[Renamed], str]:
    """Return the renames in the headers that a site must be under, or a doubt if one is missing."""
    above = []
    for step in place.upwards():
        if step.parent and step.field == "body":
            above.append(step.parent.node)
    renames = []
    for header in under:
        alike = [align_pattern(header, [n]) for n in above if type(n) is type(header.nodes[0])]
        best = max(alike, key=lambda aligned: aligned.likeness, default=Alignment(0, 1))
        found = renames_in(best.differences)
        if best.likeness < 0.5 or len(found) < len(best.differences):
            return [], f"it is not under `{header.text}`"
        renames += found
    return renames, ""


def _widened(difference: Difference, source: Source) -> Difference:
    """Rename an attribute on every object, if the whole file has stopped using its old name."""
    if not isinstance(difference, Renamed) or difference.role != "attribute":
        return difference
    if re.search(rf"\.{difference.old}\b", source.masked):
        return difference
    return replace(difference, owner="")


def _shown(pattern: Pattern, nodes: Sequence[ast.AST]) -> str:
    """Return code without its layout, and without what the pattern leaves open."""
    first = copy(nodes[0])
    if len(nodes) == 1:
        for field in open_fields(pattern).intersection(first._fields):
            setattr(first, field, [])
    return "\n".join(ast.unparse(node).strip() for node in (first, *nodes[1:]))
