"""Repeat in a shape what upstream changed at its site: in its anchor, and in its new code."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from patcher.drift.candidates import Candidate
from patcher.drift.likeness import (
    Changed,
    Difference,
    Listed,
    Renamed,
    align,
    identifiers,
    renames_in,
)
from patcher.registry.patch import EditShape, Shape
from patcher.syntax.pattern import HOLE, PARAMETER, SPREAD, BadPattern, Pattern, parse_pattern
from patcher.syntax.source import Located, Source
from patcher.syntax.spreads import item_span
from patcher.syntax.text import split_lines
from patcher.syntax.tree import Node, same, view

Substitution = tuple[int, int, str]
"""The start and the end of a stretch of text, and what takes its place."""
_Part = TypeVar("_Part")

_MANGLED_SPREAD = re.compile(rf"{SPREAD}(?:_|(\w+))(?:=0|: 0)?")
_MANGLED_HOLE = re.compile(rf"(?:{HOLE}|{PARAMETER})(\w+)")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant, ast.List, ast.Dict)
_TOO_MUCH = "more than names, arguments and values have changed"


class CannotAdapt(Exception):
    """Upstream's change has no single counterpart in the patch. The message says why."""


def adapted(shape: Shape, candidate: Candidate) -> Shape:
    """Return the shape as it has to read to fit a candidate, or raise CannotAdapt."""
    renames = renames_in(candidate.differences)
    shape = replace(
        shape,
        file=candidate.file,
        scope=candidate.scope,
        anchor=_adapted_part(shape.anchor, candidate.differences),
        under=tuple(_adapted_pattern(header, renames) for header in shape.under),
        fixed=tuple(_adapted_part(fix, renames) for fix in shape.fixed),
    )
    if not isinstance(shape, EditShape):
        return shape
    if shape.action == "replace":  # Code that replaces a site has to keep what upstream did there.
        return replace(shape, code=_adapted_part(shape.code, candidate.differences))
    return replace(shape, code=_adapted_part(shape.code, renames))


def with_dollars(code: str) -> str:
    """Return a pattern's parsable code with its holes spelled as its author wrote them."""
    return _MANGLED_HOLE.sub(r"$\1", _MANGLED_SPREAD.sub(r"$$$\1", code))


def _adapted_part(part: _Part, differences: Sequence[Difference]) -> _Part | Pattern | str:
    if isinstance(part, Pattern):
        return _adapted_pattern(part, differences)
    if isinstance(part, str):
        return _renamed_words(part, renames_in(differences))
    return part


def _renamed_words(text: str, renames: Sequence[Renamed]) -> str:
    new = {rename.old: rename.new for rename in renames}
    return re.sub(r"\w+", lambda word: new.get(word[0], word[0]), text)


def _adapted_pattern(pattern: Pattern, differences: Sequence[Difference]) -> Pattern:
    if not differences:
        return pattern
    source = Source("", split_lines(pattern.lead_in + pattern.code + pattern.lead_out + "\n"))
    larger: set[Substitution] = set()
    lists = defaultdict(list)
    for difference in differences:
        if isinstance(difference, Listed):
            lists[id(difference.holder)].append(difference)
        elif isinstance(difference, Changed):
            larger.update(_change_value(source, difference))
    for changes in lists.values():
        larger.update(_change_list(source, changes))
    substitutions = set(larger)
    for start, end, new in _rename(source, source.tree, renames_in(differences)):
        if not any(first <= start and end <= last for first, last, _ in larger):
            substitutions.add((start, end, new))

    text = source.text
    limit = len(text)
    for start, end, new in sorted(substitutions, reverse=True):
        if end > limit:
            raise CannotAdapt("upstream's changes to it overlap")
        text = text[:start] + new + text[end:]
        limit = start
    code = text[len(pattern.lead_in) : len(text) - len(pattern.lead_out) - 1]
    try:
        return parse_pattern(with_dollars(code))
    except BadPattern:
        raise CannotAdapt("upstream's change does not fit into the new code") from None


def _rename(source: Source, node: ast.AST, renames: Sequence[Renamed]) -> Iterator[Substitution]:
    """Yield the renames in a node and in everything under it."""
    for role, name, owner in identifiers(node):
        for rename in renames:
            if (rename.role, rename.old) == (role, name) and _is_owner(owner, rename, renames):
                for start, end in _spelling_of(source, node, name):
                    yield start, end, rename.new
    if isinstance(node, ast.JoinedStr):  # Before Python 3.12 its parts have no true positions.
        start, end = source.start(node), source.end(node)
        named = [rename for rename in renames if rename.role != "keyword"]
        text = source.text[start:end]
        yield start, end, re.sub(r"\{[^{}]*\}", lambda field: _renamed_words(field[0], named), text)
        return
    for child in ast.iter_child_nodes(node):
        yield from _rename(source, child, renames)


def _spelling_of(source: Source, node: ast.AST, name: str) -> list[tuple[int, int]]:
    """Return the span in which a node spells one of its own identifiers, if it can be found."""
    if isinstance(node, ast.Call):
        node = next(keyword for keyword in node.keywords if keyword.arg == name)
    start, end = source.start(cast(Located, node)), source.end(cast(Located, node))
    word = re.compile(rf"\b{re.escape(name)}\b")
    spans = [found.span() for found in word.finditer(source.masked, start, end)]
    if isinstance(node, ast.Attribute):
        return spans[-1:]
    return spans[:1]


def _is_owner(owner: str, rename: Renamed, renames: Sequence[Renamed]) -> bool:
    """Return whether a rename holds for an owner: `a.size` may stay when `b.size` is renamed."""
    if rename.owner in ("", owner) or owner.startswith(HOLE):
        return True
    return any((other.old, other.new) == (owner, rename.owner) for other in renames)


def _change_value(source: Source, change: Changed) -> Iterator[Substitution]:
    if not (isinstance(change.old, ast.expr) and isinstance(change.new, ast.expr)):
        raise CannotAdapt(_TOO_MUCH)
    nodes = [node for node in ast.walk(source.tree) if same(node, change.old)]
    if not nodes:
        raise CannotAdapt(f"upstream changed `{_code_of(change.old)}`, which the edit replaces")
    new = _code_of(change.new)
    if not isinstance(change.new, _ATOMS):
        new = f"({new})"
    for node in nodes:
        if isinstance(node, ast.expr):
            yield source.start(node), source.end(node), new


def _change_list(source: Source, changes: Sequence[Listed]) -> Iterator[Substitution]:
    """Add and drop arguments, in the call or the signature that stands for the anchor's."""
    in_anchor = changes[0].holder
    if not isinstance(in_anchor, (ast.Call, ast.arguments)):
        raise CannotAdapt(_TOO_MUCH)
    in_code, before_bracket = _counterpart(source, in_anchor, changes[0])
    items = view(in_code).parts["items"]
    spans = [item_span(source, item) for item in items]

    dropped = set()
    added = defaultdict(list)
    for change in changes:
        index = _index_of(change, items, view(in_anchor).parts["items"])
        if change.added:
            added[index].append(_code_of(change.item))
        else:
            dropped.add(index)
    kept = sorted(set(range(len(items))) - dropped)
    if not kept:
        start = last = source.masked.index("(", before_bracket) + 1
        if spans:
            _, last = spans[-1]
        texts = [", ".join(added[index]) for index in sorted(added)]
        yield start, source.masked.index(")", last), ", ".join(texts)
        return
    for index in dropped:
        if index < kept[0]:
            yield spans[index][0], spans[index + 1][0], ""
        else:
            yield spans[index - 1][1], spans[index][1], ""
    for index, texts in added.items():
        if index <= kept[0]:
            yield spans[index][0], spans[index][0], ", ".join(texts) + ", "
        else:
            yield spans[index - 1][1], spans[index - 1][1], ", " + ", ".join(texts)


def _counterpart(
    source: Source, in_anchor: ast.Call | ast.arguments, change: Listed
) -> tuple[ast.AST, int]:
    """Return the call or signature most like the anchor's, and an offset ahead of its bracket."""
    offsets: dict[ast.AST, int] = {}
    for node in ast.walk(source.tree):
        if isinstance(in_anchor, ast.arguments):
            if isinstance(node, _FUNCTIONS):
                offsets[node.args] = source.start(node)
        elif isinstance(node, ast.Call) and same(node.func, in_anchor.func):
            offsets[node] = source.end(node.func)
    scores = {node: align(in_anchor, node).likeness for node in offsets}
    best = [node for node, score in scores.items() if score == max(scores.values())]
    if len(best) != 1:
        raise _no_place(change)
    return best[0], offsets[best[0]]


def _index_of(change: Listed, items: Sequence[object], in_anchor: Sequence[object]) -> int:
    """Return where among `items` a change belongs that was seen among the anchor's items."""
    if not change.added:
        equal = [index for index, item in enumerate(items) if same(item, change.item)]
        if change.index in equal:
            return change.index
        if len(equal) == 1:
            return equal[0]
        raise CannotAdapt(f"upstream dropped `{_code_of(change.item)}`, which the edit changes")
    if isinstance(change.item, ast.keyword):
        if any(getattr(item, "arg", "") == change.item.arg for item in items):
            raise CannotAdapt(f"upstream now passes `{_code_of(change.item)}` itself")
        return min(max(change.index, _positional(items)), len(items))
    if _positional(items) != _positional(in_anchor):
        raise _no_place(change)
    return change.index


def _positional(items: Sequence[object]) -> int:
    return sum(not isinstance(item, ast.keyword) for item in items)


def _no_place(change: Listed) -> CannotAdapt:
    verb = "dropped"
    if change.added:
        verb = "added"
    item = _code_of(change.item)
    return CannotAdapt(f"upstream {verb} `{item}`, and the new code has no one place for that")


def _code_of(item: object) -> str:
    """Return the code of an expression, an argument or a parameter."""
    if isinstance(item, ast.AST):
        return with_dollars(ast.unparse(item))
    assert isinstance(item, Node)
    if item.kind != "Parameter":
        return {"Star": "*", "Slash": "/"}[item.kind]
    code = item.parts["star"] + item.parts["name"]
    equals = "="
    if item.parts["annotation"]:
        code += f": {ast.unparse(item.parts['annotation'])}"
        equals = " = "
    if item.parts["default"]:
        code += equals + ast.unparse(item.parts["default"])
    return str(code)
