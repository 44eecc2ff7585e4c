"""How alike two names, paths, texts or trees are, from 0 to 1, and how two trees differ."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from keyword import iskeyword
from typing import Literal

from patcher.syntax.pattern import HOLE, SPREAD, Pattern, hole_name, spread_name
from patcher.syntax.tree import SUITES, Node, same, view

TOKEN = re.compile(r"\$*\w+|\$+|\S")
NEAR = 0.5
"""Code that is less alike than this is not worth showing."""

_FIXED_TOKEN = re.compile(r"(?<![$\w])\w+|[^\w\s$]")
"""A token that is not a hole."""
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_NODES = (ast.AST, Node)
_MOST_PAIRS = 2500
"""Two lists with more pairs of items than this are not searched for their best pairing."""
_NODE = 0.5
"""What a node weighs beside a name. It is little, since much code has the same form."""
_ADDED = 2.0
"""The most that an added argument weighs, since it takes nothing away from the pattern."""

Role = Literal["name", "attribute", "keyword", "word"]
"""What an identifier is used as. A word is an identifier in exact text."""
Identifier = tuple[Role, str, str]
"""A role, a name, and the name's owner as in `Renamed`."""


def overlap(one: Iterable[Hashable], other: Iterable[Hashable]) -> float:
    """Return the share of their items that two collections have in common."""
    ours, theirs = Counter(one), Counter(other)
    if not ours and not theirs:
        return 1.0
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def of_texts(one: str, other: str) -> float:
    return overlap(TOKEN.findall(one), TOKEN.findall(other))


def shows_change(old: str, new: str, found: str) -> bool:
    """Return whether `found` shows at least half of what `new` adds to `old`, or else drops."""
    before, after, now = (Counter(_FIXED_TOKEN.findall(text)) for text in (old, new, found))
    ours, theirs = after - before, now - before
    if not ours:
        ours, theirs = before - after, before - now
    words = Counter({token: times for token, times in ours.items() if re.match(r"\w", token)})
    new_names = {word for word in words if word not in before and not iskeyword(word)}
    if new_names and new_names.isdisjoint(now):
        return False
    ours = words or ours
    return 2 * (ours & theirs).total() >= ours.total()


def of_names(one: str, other: str) -> float:
    """Return the likeness of two names by their parts. Only the very same name scores 1."""
    if one == other:
        return 1.0
    ours, theirs = _name_parts(one), _name_parts(other)
    if not ours and not theirs:
        return 0.9
    return 0.9 * (2 * len(ours & theirs) / (len(ours) + len(theirs)))


@lru_cache(maxsize=1 << 14)
def _name_parts(name: str) -> frozenset[tuple[str, int]]:
    """Split `KVCache.get_2` into kv, cache, get and 2, and number the copies of each part.

    All but digits and single letters count twice.
    """
    times: Counter[str] = Counter()
    for part in map(str.lower, _NAME_PART.findall(name)):
        times[part] += 2 if len(part) > 1 and not part.isdigit() else 1
    parts: set[tuple[str, int]] = set()
    for part, count in times.items():
        parts.update((part, copy) for copy in range(count))
    return frozenset(parts)


def of_paths(one: str, other: str) -> float:
    """Return the likeness of two paths: half for the folder, and half for the file's name."""
    folder, name = _folder_and_name(one)
    other_folder, other_name = _folder_and_name(other)
    return (overlap(folder, other_folder) + of_names(name, other_name)) / 2


def _folder_and_name(path: str) -> tuple[list[str], str]:
    _package, *steps = path.removesuffix(".py").removesuffix("/__init__").split("/")
    return steps[:-1], "".join(steps[-1:])


@dataclass(frozen=True)
class Renamed:
    role: Role
    old: str
    new: str
    owner: str = ""
    """The last name of the object that has the attribute, or of the call that takes the keyword."""


@dataclass(frozen=True, eq=False)
class Listed:
    """An item that a list has gained or lost."""

    holder: object
    """The node of the pattern that has the list."""
    index: int
    item: object
    added: bool


@dataclass(frozen=True, eq=False)
class Changed:
    old: object
    new: object


Difference = Renamed | Listed | Changed


@dataclass(frozen=True)
class Alignment:
    """A pattern laid over code that it does not match. Sizes count names, constants and nodes."""

    shared: float = 0
    unshared: float = 0
    """The size of what either side has and the other lacks."""
    differences: tuple[Difference, ...] = ()

    def __add__(self, other: "Alignment") -> "Alignment":
        return Alignment(
            self.shared + other.shared,
            self.unshared + other.unshared,
            self.differences + other.differences,
        )

    @property
    def likeness(self) -> float:
        if not self.unshared:
            return 1.0
        return 2 * self.shared / (2 * self.shared + self.unshared)


def renames_in(differences: Iterable[Difference]) -> list[Renamed]:
    return [difference for difference in differences if isinstance(difference, Renamed)]


def doubt_of(aligned: Alignment, in_use: Collection[Identifier]) -> tuple[str, bool]:
    """Return why this may be a look-alike, and whether a base release could settle it.

    `in_use` are the identifiers of the code around it.
    """
    renames = renames_in(aligned.differences)
    kept = [rename for rename in renames if (rename.role, rename.old, rename.owner) in in_use]
    doubt = ""
    least = 0.3
    if any(map(_loses_code, aligned.differences)):
        doubt = "more has changed than names and added arguments"
        least = 0.8
    elif kept:
        doubt = f"`{kept[0].old}` is still used there, so `{kept[0].new}` may be another thing"
        least = 0.7
    elif len({(rename.old, rename.new) for rename in renames}) > 1:
        least = 0.6
    elif aligned.likeness < 0.4:
        doubt = "too little of it is left"
    if aligned.likeness < least:
        return doubt or "too much of it differs", False
    return doubt, True


def _loses_code(difference: Difference) -> bool:
    if isinstance(difference, Listed):
        return not difference.added
    return isinstance(difference, Changed)


def align_pattern(pattern: Pattern, nodes: Sequence[ast.AST]) -> Alignment:
    """Lay a pattern over one expression, over the statement of a header, or over statements."""
    if pattern.kind == "expression":
        return align(pattern.expression, nodes[0])
    if len(pattern.nodes) > 1:
        return _align_lists(None, pattern.nodes, nodes)
    return align(pattern.nodes[0], nodes[0], open_fields(pattern))


def align_stretches(pattern: Pattern, stretches: Sequence[Sequence[ast.AST]]) -> list[Alignment]:
    """Lay a pattern over each of some lists of nodes, which are all beginnings of the last one."""
    longest = stretches[-1]
    if len(pattern.nodes) == 1 or len(pattern.nodes) * len(longest) > _MOST_PAIRS:
        return [align_pattern(pattern, nodes) for nodes in stretches]
    by_length = _best_pairings(None, pattern.nodes, longest)
    return [by_length[len(nodes)] for nodes in stretches]


def open_fields(pattern: Pattern) -> set[str]:
    """Return the fields of a pattern's only statement about which the pattern says nothing."""
    fields = set()
    for field in ("decorator_list", "returns"):
        if not getattr(pattern.nodes[0], field, None):
            fields.add(field)
    if pattern.kind == "header":
        fields.update(SUITES)
    return fields


def align(wanted: object, found: object, skipped: Collection[str] = ()) -> Alignment:
    """Lay one tree over another, leaving out the `skipped` fields of their roots."""
    if hole_name(wanted) and isinstance(found, (ast.expr, str)):
        return Alignment()
    is_constant = isinstance(wanted, ast.Constant)
    if isinstance(wanted, _NODES) and isinstance(found, _NODES) and not is_constant:
        ours, theirs = view(wanted), view(found)
        if ours.kind == theirs.kind:
            aligned = Alignment(_weight(ours))
            for field, part in ours.parts.items():
                if field not in skipped:
                    aligned += _align_field(wanted, found, part, theirs.parts[field])
            return aligned
    elif same(wanted, found):
        return Alignment(_size(wanted))
    our_leaves, their_leaves = _leaves(wanted, skipped), _leaves(found, skipped)
    # The same names count for less where they are put together in another way.
    shared = 0.75 * sum(min(size, their_leaves.get(leaf, 0)) for leaf, size in our_leaves.items())
    unshared = sum(our_leaves.values()) + sum(their_leaves.values()) - 2 * shared
    return Alignment(shared, max(unshared, _NODE), (Changed(wanted, found),))


def identifiers(node: ast.AST) -> Iterator[Identifier]:
    """Yield the names that a node spells itself. A call spells its keywords."""
    if isinstance(node, ast.Call):
        for keyword in node.keywords:
            if keyword.arg:
                yield "keyword", keyword.arg, _last_name(node.func)
    elif not isinstance(node, (ast.Constant, ast.keyword)):
        for _, value in ast.iter_fields(node):
            if isinstance(value, str):
                yield _role(node), value, _owner(node)


def _role(node: object) -> Role:
    if isinstance(node, ast.Attribute):
        return "attribute"
    if isinstance(node, ast.keyword):
        return "keyword"
    return "name"


def _owner(node: object) -> str:
    if isinstance(node, ast.Attribute):
        return _last_name(node.value)
    return ""


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _align_field(wanted: object, found: object, ours: object, theirs: object) -> Alignment:
    """Align the values `ours` and `theirs` of one field of the nodes `wanted` and `found`."""
    if isinstance(ours, list) and isinstance(theirs, list):
        aligned = _align_lists(wanted, ours, theirs)
        if isinstance(found, ast.Call):
            return _with_keyword_owner(aligned, _last_name(found.func))
        return aligned
    if isinstance(ours, str) and isinstance(theirs, str) and ours != theirs and not hole_name(ours):
        if not (ours.isidentifier() and theirs.isidentifier()):
            return Alignment(0, 2, (Changed(ours, theirs),))
        alike = of_names(ours, theirs) / 2
        renamed = Renamed(_role(wanted), ours, theirs, _owner(found))
        return Alignment(alike, 2 - 2 * alike, (renamed,))
    return align(ours, theirs)


def _with_keyword_owner(aligned: Alignment, owner: str) -> Alignment:
    """Give an owner to each renamed keyword that has none yet."""
    differences = []
    for change in aligned.differences:
        if isinstance(change, Renamed) and change.role == "keyword" and not change.owner:
            change = replace(change, owner=owner)
        differences.append(change)
    return replace(aligned, differences=tuple(differences))


def _align_lists(holder: object, wanted: Sequence[object], found: Sequence[object]) -> Alignment:
    """Return the pairing of two lists' items that keeps their order and shares the most."""
    if len(wanted) * len(found) > _MOST_PAIRS:
        if len(wanted) == len(found):
            return sum(map(align, wanted, found), Alignment())
        return align(Node("Wanted", {"items": list(wanted)}), Node("Found", {"items": list(found)}))
    return _best_pairings(holder, wanted, found)[-1]


def _best_pairings(
    holder: object, wanted: Sequence[object], found: Sequence[object]
) -> list[Alignment]:
    """Return the best pairing of `wanted` with each beginning of `found`, the empty one first."""
    sizes = list(map(_size, found))
    if isinstance(holder, (ast.Call, ast.arguments)):
        sizes = [min(size, _ADDED) for size in sizes]

    def gained(index: int, column: int) -> Alignment:
        return Alignment(0, sizes[column], (Listed(holder, index, found[column], added=True),))

    # This is the table of an edit distance: a row for each wanted item, a column for each found.
    above = [Alignment()]
    for column in range(len(found)):
        above.append(above[-1] + gained(0, column))
    for index, item in enumerate(wanted):
        if spread_name(item):  # `$$$` takes any number of items at no cost.
            row = [above[0]]
            for column in range(len(found)):
                row.append(min(above[column + 1], row[-1], key=_cost))
        else:
            lost = Alignment(0, _size(item), (Listed(holder, index, item, added=False),))
            row = [above[0] + lost]
            for column, other in enumerate(found):
                paired = above[column] + align(item, other)
                ways = [paired, above[column + 1] + lost, row[-1] + gained(index + 1, column)]
                row.append(min(ways, key=_cost))
        above = row
    return above


def _cost(aligned: Alignment) -> tuple[float, int]:
    return aligned.unshared - aligned.shared, len(aligned.differences)


def _weight(node: Node) -> float:
    if node.kind in ("Name", "Attribute", "Expr", "keyword", "arguments"):
        return 0
    return _NODE


def _size(tree: object) -> float:
    return sum(_leaves(tree).values())


def _leaves(tree: object, skipped: Collection[str] = ()) -> dict[Hashable, float]:
    """Return the names, constants and node kinds of a tree, with their weights. Holes have none."""
    leaves: dict[Hashable, float] = defaultdict(float)
    stack = [tree]
    while stack:
        item = stack.pop()
        if isinstance(item, ast.Constant):
            leaves[repr(item.value)] += 1
        elif isinstance(item, _NODES):
            node = view(item)
            leaves[(node.kind,)] += _weight(node)
            for field, part in node.parts.items():
                if item is not tree or field not in skipped:
                    stack.append(part)
        elif isinstance(item, list):
            stack += item
        elif isinstance(item, str) and item and not item.startswith((HOLE, SPREAD)):
            leaves[item] += 1
    return leaves
