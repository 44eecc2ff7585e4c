"""Lay a pattern over code that it does not match, and list how the two differ."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from patcher.drift import likeness
from patcher.syntax.pattern import HOLE, SPREAD, Pattern, hole_name, spread_name
from patcher.syntax.tree import SUITES, Node, is_node, same, view

Role = Literal["name", "attribute", "keyword", "word"]
"""A word is one of exact text."""

_MOST_PAIRS = 2500


@dataclass(frozen=True)
class Renamed:
    role: Role
    old: str
    new: str
    owner: str = ""
    """The last name of what has the attribute, or takes the keyword."""


@dataclass(frozen=True, eq=False)
class Listed:
    """An item that a list has gained or lost."""

    holder: Any
    """The node of the pattern that has the list."""
    index: int
    item: Any
    added: bool


@dataclass(frozen=True, eq=False)
class Changed:
    old: Any
    new: Any


Difference = Renamed | Listed | Changed


@dataclass(frozen=True)
class Alignment:
    """Sizes count names, constants and nodes."""

    shared: float = 0
    unshared: float = 0
    """Of both sides together."""
    differences: tuple[Difference, ...] = ()

    def __add__(self, other: "Alignment") -> "Alignment":
        return Alignment(
            self.shared + other.shared,
            self.unshared + other.unshared,
            self.differences + other.differences,
        )

    @property
    def likeness(self) -> float:
        return 2 * self.shared / (2 * self.shared + self.unshared) if self.unshared else 1.0


_NODE = 0.5
"""What a node weighs beside a name: much code has the same form."""
_ADDED = 2.0
"""The most that an added argument weighs, since it takes nothing away from the pattern."""


def align_site(pattern: Pattern, nodes: Sequence[Any]) -> Alignment:
    """`nodes` are one expression, the statement that a header opens, or a run of statements."""
    first = pattern.nodes[0]
    if pattern.kind == "expression":
        return align(pattern.expression, nodes[0])
    if len(pattern.nodes) > 1:
        return _lists(None, pattern.nodes, nodes)
    unsaid = {name for name in ("decorator_list", "returns") if not getattr(first, name, None)}
    return align(first, nodes[0], unsaid | set(SUITES if pattern.kind == "header" else ()))


def align(wanted: Any, found: Any, skipped: set[str] | None = None) -> Alignment:
    if hole_name(wanted) and isinstance(found, (ast.expr, str)):
        return Alignment()
    if is_node(wanted) and is_node(found) and not isinstance(wanted, ast.Constant):
        a, b = view(wanted), view(found)
        if a.kind == b.kind:
            names = [name for name in a.parts if name not in (skipped or ())]
            parts = (_part(wanted, found, a.parts[name], b.parts[name]) for name in names)
            return sum(parts, Alignment(_weight(a)))
    elif same(wanted, found):
        return Alignment(sum(_leaves(wanted).values()))
    ours, theirs = _leaves(wanted, skipped), _leaves(found, skipped)
    shared = sum((ours & theirs).values()) * 0.75  # the same names, put together otherwise
    unshared = sum((ours + theirs).values()) - 2 * shared
    return Alignment(shared, max(unshared, _NODE), (Changed(wanted, found),))


def identifiers(node: Any) -> Iterator[tuple[Role, str, str]]:
    """Each name that a node itself spells, with its role and its owner."""
    if isinstance(node, ast.Call):
        yield from (("keyword", k.arg, _last_name(node.func)) for k in node.keywords if k.arg)
    elif not isinstance(node, (ast.Constant, ast.keyword)):
        names = (value for _, value in ast.iter_fields(node) if isinstance(value, str))
        yield from ((role_in(node), name, _owner(node)) for name in names)


def role_in(node: Any) -> Role:
    if isinstance(node, ast.Attribute):
        return "attribute"
    return "keyword" if isinstance(node, ast.keyword) else "name"


def _owner(node: Any) -> str:
    return _last_name(node.value) if isinstance(node, ast.Attribute) else ""


def _last_name(node: Any) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _part(wanted: Any, found: Any, ours: Any, theirs: Any) -> Alignment:
    if isinstance(ours, list) and isinstance(theirs, list):
        aligned = _lists(wanted, ours, theirs)
        return _owning_keywords(aligned, found) if isinstance(found, ast.Call) else aligned
    if isinstance(ours, str) and isinstance(theirs, str) and ours != theirs and not hole_name(ours):
        if not (ours.isidentifier() and theirs.isidentifier()):
            return Alignment(0, 2, (Changed(ours, theirs),))
        alike = likeness.of_names(ours, theirs) / 2
        renamed = Renamed(role_in(wanted), ours, theirs, _owner(found))
        return Alignment(alike, 2 - 2 * alike, (renamed,))
    return align(ours, theirs)


def _owning_keywords(aligned: Alignment, call: ast.Call) -> Alignment:
    owned = (
        Renamed(d.role, d.old, d.new, _last_name(call.func))
        if isinstance(d, Renamed) and d.role == "keyword" and not d.owner
        else d
        for d in aligned.differences
    )
    return Alignment(aligned.shared, aligned.unshared, tuple(owned))


def _lists(holder: Any, wanted: Sequence[Any], found: Sequence[Any]) -> Alignment:
    """The pairing of items that keeps their order and shares the most."""
    if len(wanted) * len(found) > _MOST_PAIRS:
        wanted, found = list(wanted), list(found)
        if len(wanted) != len(found):
            return align(Node("Wanted", {"items": wanted}), Node("Found", {"items": found}))
        return sum(map(align, wanted, found), Alignment())

    sizes: list[float] = [sum(_leaves(item).values()) for item in found]
    if isinstance(holder, (ast.Call, ast.arguments)):
        sizes = [min(size, _ADDED) for size in sizes]

    def gained(index: int, column: int) -> Alignment:
        return Alignment(0, sizes[column], (Listed(holder, index, found[column], True),))

    above = [Alignment()]
    for column in range(len(found)):
        above.append(above[-1] + gained(0, column))
    for index, item in enumerate(wanted):
        lost = Alignment(0, sum(_leaves(item).values()), (Listed(holder, index, item, False),))
        row = [above[0] if spread_name(item) else above[0] + lost]
        for column, other in enumerate(found):
            if spread_name(item):
                ways = [above[column + 1], row[-1]]
            else:
                paired = above[column] + align(item, other)
                ways = [paired, above[column + 1] + lost, row[-1] + gained(index + 1, column)]
            row.append(min(ways, key=lambda way: (way.unshared - way.shared, len(way.differences))))
        above = row
    return above[-1]


def _weight(node: Node) -> float:
    return 0 if node.kind in ("Name", "Attribute", "Expr", "keyword", "arguments") else _NODE


def _leaves(value: Any, skipped: set[str] | None = None) -> Counter[Any]:
    """What a tree is made of, each with its weight. Holes weigh nothing."""
    leaves: Any = Counter()
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, ast.Constant):
            leaves[repr(item.value)] += 1
        elif is_node(item):
            node = view(item)
            leaves[(node.kind,)] += _weight(node)
            left_out = skipped if skipped and item is value else ()
            stack += (part for name, part in node.parts.items() if name not in left_out)
        elif isinstance(item, list):
            stack += item
        elif isinstance(item, str) and item and not item.startswith((HOLE, SPREAD)):
            leaves[item] += 1
    return Counter(leaves)
