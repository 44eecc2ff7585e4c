"""Make upstream's changes to a site in a shape too: in its anchor, and in its new code."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from patcher.drift.align import (
    Changed,
    Difference,
    Listed,
    Renamed,
    align,
    identifiers,
    role_in,
)
from patcher.drift.result import Candidate
from patcher.registry.patch import Shape
from patcher.syntax.pattern import HOLE, PARAMETER, SPREAD, BadPattern, Pattern, parse_pattern
from patcher.syntax.source import Source
from patcher.syntax.spreads import item_span
from patcher.syntax.text import split_lines
from patcher.syntax.tree import Node, same, view

Splice = tuple[int, int, str]

_MANGLED = re.compile(rf"{SPREAD}(?:_|(\w+))(?:=0|: 0)?|(?:{HOLE}|{PARAMETER})(\w+)")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant, ast.List, ast.Dict)


class CannotCarry(Exception):
    """A change that has no one counterpart in the patch; the message says why."""


def carried(shape: Shape, candidate: Candidate) -> Shape:
    """The shape as it has to read for the candidate. Raises CannotCarry."""
    differences = candidate.differences
    renames = [d for d in differences if isinstance(d, Renamed)]

    def carry(part: Any, changes: Sequence[Difference] = renames) -> Any:
        if isinstance(part, Pattern):
            return _pattern(part, changes) if changes else part
        return _text(part, renames) if isinstance(part, str) else part

    # Code that replaces the site has to keep what upstream did there.
    return replace(
        shape,
        file=candidate.file,
        scope=candidate.scope,
        anchor=carry(shape.anchor, differences),
        code=carry(shape.code, differences if shape.action == "replace" else renames),
        under=tuple(map(carry, shape.under)),
        fixed=tuple(map(carry, shape.fixed)),
    )


def with_dollars(code: str) -> str:
    """A pattern's code with its holes as they are written."""
    return _MANGLED.sub(lambda m: f"${m[2]}" if m[2] else f"$$${m[1] or ''}", code)


def code_of(item: Any) -> str:
    if isinstance(item, Node) and item.kind == "Parameter":
        parts = item.parts
        annotation = f": {ast.unparse(parts['annotation'])}" if parts["annotation"] else ""
        equals = " = " if annotation else "="
        default = equals + ast.unparse(parts["default"]) if parts["default"] else ""
        return f"{parts['star']}{parts['name']}{annotation}{default}"
    if isinstance(item, Node):
        return "*" if item.kind == "Star" else "/"
    return with_dollars(ast.unparse(item))


def _text(text: str, renames: Sequence[Renamed]) -> str:
    new = {rename.old: rename.new for rename in renames}
    return re.sub(r"\w+", lambda word: new.get(word[0], word[0]), text)


def _pattern(pattern: Pattern, differences: Sequence[Difference]) -> Pattern:
    source = Source("", split_lines(pattern.lead_in + pattern.code + pattern.lead_out + "\n"))
    splices: set[Splice] = set()
    lists: dict[Any, list[Listed]] = {}
    for difference in differences:
        if isinstance(difference, Listed):
            lists.setdefault(difference.holder, []).append(difference)
        elif isinstance(difference, Changed):
            splices.update(_changes(source, difference))
    for changes in lists.values():
        splices.update(_relisted(source, changes))
    renames = [d for d in differences if isinstance(d, Renamed)]
    splices |= {
        (start, end, new)
        for start, end, new in _renames(source, source.tree, renames)
        if not any(a <= start and end <= b for a, b, _ in splices)
    }

    text, limit = source.text, len(source.text)
    for start, end, new in sorted(splices, reverse=True):
        if end > limit:
            raise CannotCarry("upstream's changes to it overlap")
        text, limit = text[:start] + new + text[end:], start
    code = text[len(pattern.lead_in) : len(text) - len(pattern.lead_out) - 1]
    try:
        return parse_pattern(with_dollars(code))
    except BadPattern:
        raise CannotCarry("upstream's change does not fit into the new code") from None


def _renames(source: Source, node: Any, renames: Sequence[Renamed]) -> Iterator[Splice]:
    for role, name, owner in identifiers(node):
        for rename in renames:
            if (rename.role, rename.old) == (role, name) and _is_meant(rename, owner, renames):
                holder = node
                if role == "keyword":
                    holder = next(keyword for keyword in node.keywords if keyword.arg == name)
                word = re.compile(rf"\b{re.escape(name)}\b")
                found = list(word.finditer(source.masked, source.start(holder), source.end(holder)))
                for match in found[-1:] if role_in(holder) == "attribute" else found[:1]:
                    yield *match.span(), rename.new
    if isinstance(node, ast.JoinedStr):  # before Python 3.12 its parts have no true positions
        start, end = source.start(node), source.end(node)
        named = [rename for rename in renames if rename.role != "keyword"]
        fields = re.sub(r"\{[^{}]*\}", lambda field: _text(field[0], named), source.text[start:end])
        yield start, end, fields
    else:
        for child in ast.iter_child_nodes(node):
            yield from _renames(source, child, renames)


def _is_meant(rename: Renamed, owner: str, renames: Sequence[Renamed]) -> bool:
    """`a.size` may keep its name when `b.size` gets another."""
    owners = {owner, *(other.new for other in renames if other.old == owner)}
    return not rename.owner or rename.owner in owners or owner.startswith(HOLE)


def _changes(source: Source, change: Changed) -> Iterator[Splice]:
    if not (isinstance(change.old, ast.expr) and isinstance(change.new, ast.expr)):
        raise CannotCarry("more than names, arguments and values have changed")
    nodes = [node for node in ast.walk(source.tree) if same(node, change.old)]
    if not nodes:
        raise CannotCarry(f"upstream changed `{code_of(change.old)}`, which the edit replaces")
    new = code_of(change.new)
    for node in nodes:
        yield (
            source.start(node),
            source.end(node),
            (new if isinstance(change.new, _ATOMS) else f"({new})"),
        )


def _relisted(source: Source, changes: Sequence[Listed]) -> Iterator[Splice]:
    """Add and drop arguments, in the call or the signature that stands for the anchor's."""
    model = changes[0].holder
    if not isinstance(model, (ast.Call, ast.arguments)):
        raise CannotCarry("more than names, arguments and values have changed")
    node = _counterpart(source, model, changes[0])
    items = view(node if isinstance(node, ast.Call) else node.args).parts["items"]
    known = view(model).parts["items"]
    spans = [item_span(source, item) for item in items]

    dropped, added = set(), dict[int, list[str]]()
    for change in changes:
        index = _index_of(change, items, known)
        if change.added:
            added.setdefault(index, []).append(code_of(change.item))
        else:
            dropped.add(index)
    kept = [index for index in range(len(items)) if index not in dropped]
    if not kept:
        start, end = _inside_brackets(source, node, spans)
        yield start, end, ", ".join(text for index in sorted(added) for text in added[index])
        return
    for index in sorted(dropped):
        if index < kept[0]:
            yield spans[index][0], spans[index + 1][0], ""
        else:
            yield spans[index - 1][1], spans[index][1], ""
    for index, texts in added.items():
        if index <= kept[0]:
            yield spans[index][0], spans[index][0], "".join(f"{text}, " for text in texts)
        else:
            yield spans[index - 1][1], spans[index - 1][1], "".join(f", {text}" for text in texts)


def _counterpart(source: Source, model: ast.Call | ast.arguments, change: Listed) -> Any:
    """The call of the same function, or the definition, that is most like the anchor's."""
    scores: dict[ast.AST, float]
    if isinstance(model, ast.Call):
        calls = (node for node in ast.walk(source.tree) if isinstance(node, ast.Call))
        scores = {n: align(model, n).likeness for n in calls if same(n.func, model.func)}
    else:
        functions = (n for n in ast.walk(source.tree) if isinstance(n, _FUNCTIONS))
        scores = {n: align(model, n.args).likeness for n in functions}
    best = [node for node, score in scores.items() if score == max(scores.values())]
    if len(best) != 1:
        raise CannotCarry(_no_place(change))
    return best[0]


def _index_of(change: Listed, items: Sequence[Any], known: Sequence[Any]) -> int:
    """Where among `items` a change belongs that was seen among `known`."""
    if not change.added:
        equal = [index for index, item in enumerate(items) if same(item, change.item)]
        if change.index in equal or len(equal) == 1:
            return change.index if change.index in equal else equal[0]
        raise CannotCarry(f"upstream dropped `{code_of(change.item)}`, which the edit changes")
    by_position, was = (
        sum(not isinstance(i, ast.keyword) for i in some) for some in (items, known)
    )
    if isinstance(change.item, ast.keyword):
        if any(getattr(item, "arg", "") == change.item.arg for item in items):
            raise CannotCarry(f"upstream now passes `{code_of(change.item)}` itself")
        return min(max(change.index, by_position), len(items))
    if by_position != was:
        raise CannotCarry(_no_place(change))
    return change.index


def _no_place(change: Listed) -> str:
    what = "added" if change.added else "dropped"
    return f"upstream {what} `{code_of(change.item)}`, and the new code has no one place for that"


def _inside_brackets(
    source: Source, node: Any, spans: Sequence[tuple[int, int]]
) -> tuple[int, int]:
    start = source.end(node.func) if isinstance(node, ast.Call) else source.start(node)
    opening = source.masked.index("(", start) + 1
    return opening, source.masked.index(")", spans[-1][1] if spans else opening)
