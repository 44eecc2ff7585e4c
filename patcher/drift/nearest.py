"""The code in a scope that is nearest to a pattern."""

import ast
import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from heapq import nlargest
from typing import Any

from patcher.drift.align import Alignment, Renamed, align_site, identifiers
from patcher.drift.carry import with_dollars
from patcher.drift.doubt import doubt_of
from patcher.drift.result import Candidate
from patcher.syntax.pattern import HOLE, SPREAD, Pattern, spread_name
from patcher.syntax.sites import Place
from patcher.syntax.source import Source
from patcher.syntax.text import mask
from patcher.syntax.tree import SUITES

_ALIGNED = 24
"""How many nodes are compared as trees, of those that have the most of the pattern's words."""
_LONGEST_RUN = 30


def words_in(pattern: Pattern) -> set[str]:
    """Words that code must hold to match."""
    words = set()
    for node in (node for top in pattern.nodes for node in ast.walk(top)):
        words |= {name for _, name, _ in identifiers(node) if not name.startswith((HOLE, SPREAD))}
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            words |= {word for word in re.findall(r"\w{4,}", node.value) if word in pattern.code}
    return words


def phrases_in(pattern: Pattern) -> set[str]:
    """Its words, and such as `self.queue.pop(`, which formatters keep whole and few files have."""
    code = re.sub(rf"(?:{HOLE}|{SPREAD})\w+", " ", mask(_shown(pattern, pattern.nodes)))
    return words_in(pattern) | set(re.findall(r"\.?\b[^\W\d]\w+(?:\.\w+)*[(\[]?", code))


def nearest(
    source: Source, scopes: Sequence[Place], pattern: Pattern, under: Sequence[Pattern] = ()
) -> list[Candidate]:
    """Best first."""
    words = words_in(pattern)

    def promise(place: Place) -> tuple[int, bool, int]:
        text = _text_of(source, pattern, place)
        is_alike = type(place.node) is type(_root(pattern))
        return sum(word in text for word in words), is_alike, -abs(len(text) - len(pattern.text))

    places = [p for scope in scopes for p in _walk(scope) if _may_be(pattern, p)]
    spelled = {name for scope in scopes for n in ast.walk(scope.node) for name in identifiers(n)}
    spelled |= {("attribute", name, "self") for s in scopes for name in _own_attributes(source, s)}
    candidates = []
    for place in nlargest(_ALIGNED, places, key=promise):
        aligned, nodes = max(
            ((align_site(pattern, nodes), nodes) for nodes in _runs(pattern, place)),
            key=lambda pair: pair[0].likeness,
        )
        renames, unmet = _conditions(place, under)
        differences = (*aligned.differences, *renames)
        doubt, is_right_if_new = doubt_of(replace(aligned, differences=differences), spelled)
        candidates.append(
            Candidate(
                source.path,
                nodes[0].lineno - 1,
                wanted=with_dollars(_shown(pattern, pattern.nodes)),
                found=_shown(pattern, nodes),
                likeness=aligned.likeness,
                distance=aligned.unshared,
                differences=tuple(_widened(d, source) for d in differences),
                doubt=unmet or doubt,
                is_right_if_new=is_right_if_new and not unmet,
            )
        )
    return sorted(candidates, key=lambda candidate: (-candidate.likeness, candidate.row))


def _own_attributes(source: Source, scope: Place) -> list[str]:
    """Those that the class around a scope uses on `self`: a rename is not of one method alone."""
    classes = [place.node for place in scope.upwards() if isinstance(place.node, ast.ClassDef)]
    code = source.masked[source.start(classes[0]) : source.end(classes[0])] if classes else ""
    return re.findall(r"\bself\.(\w+)", code)


def _root(pattern: Pattern) -> Any:
    return pattern.expression if pattern.kind == "expression" else pattern.nodes[0]


def _walk(scope: Place) -> Iterator[Place]:
    stack = [scope]
    while stack:
        yield (place := stack.pop())
        for field, value in ast.iter_fields(place.node):
            children = value if isinstance(value, list) else (value,)
            stack += (Place(c, field, place) for c in children if getattr(c, "_fields", ()))


def _may_be(pattern: Pattern, place: Place) -> bool:
    node, root = place.node, _root(pattern)
    if pattern.kind == "expression":
        is_leaf = isinstance(node, (ast.Name, ast.Constant))
        return isinstance(node, ast.expr) and (type(node) is type(root) or not is_leaf)
    is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
    return bool(place.parent) and (type(node) is type(root) or (is_simple and not pattern.keyword))


def _text_of(source: Source, pattern: Pattern, place: Place) -> str:
    if pattern.kind == "header":
        return source.text[source.start(place.node) : source.header_end(place.node)]
    nodes = _from(place)[: len(pattern.nodes)] if len(pattern.nodes) > 1 else [place.node]
    return source.text[source.start(nodes[0]) : source.end(nodes[-1])]


def _from(place: Place) -> list[Any]:
    """A statement, and those after it."""
    assert place.parent
    suite: list[Any] = getattr(place.parent.node, place.field)
    return suite[suite.index(place.node) :]


def _runs(pattern: Pattern, place: Place) -> list[list[Any]]:
    """What the pattern could be laid over, starting at the place."""
    size = len(pattern.nodes)
    if size == 1:
        return [[place.node]]
    rest = _from(place)
    longest = min(len(rest), _LONGEST_RUN if any(map(spread_name, pattern.nodes)) else size + 2)
    return [rest[:length] for length in range(min(size - 1, longest), longest + 1)]


def _conditions(place: Place, under: Sequence[Pattern]) -> tuple[list[Renamed], str]:
    """What was renamed in the headers that a site must sit under; or which one it does not."""
    above = [step.parent.node for step in place.upwards() if step.parent and step.field == "body"]
    renames = []
    for header in under:
        alike = (align_site(header, [n]) for n in above if type(n) is type(header.nodes[0]))
        best = max(alike, key=lambda aligned: aligned.likeness, default=Alignment(0, 1))
        found = [d for d in best.differences if isinstance(d, Renamed)]
        if best.likeness < 0.5 or len(found) < len(best.differences):
            return [], f"it is not under `{header.text}`"
        renames += found
    return renames, ""


def _widened(difference: Any, source: Source) -> Any:
    """An attribute that the whole file has stopped using is renamed whoever has it."""
    is_attribute = isinstance(difference, Renamed) and difference.role == "attribute"
    if is_attribute and not re.search(rf"\.{difference.old}\b", source.masked):
        return replace(difference, owner="")
    return difference


def _shown(pattern: Pattern, nodes: Sequence[Any]) -> str:
    """Code without its layout, which does not count, and without what the pattern leaves open."""
    first = copy(nodes[0])
    if len(nodes) == 1:
        for field, nothing in (("decorator_list", list[Any]()), ("returns", None)):
            if not getattr(pattern.nodes[0], field, None):
                setattr(first, field, nothing)
    if pattern.kind == "header":
        for field in set(SUITES) & set(first._fields):
            setattr(first, field, [])
    return "\n".join(ast.unparse(node).strip() for node in (first, *nodes[1:]))
