"""Seeded anchors from real releases, and what is true of each in the next release."""

import ast
import builtins
import random
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from bench.lineage import Function, Lineage
from patcher.engine.target import Target
from patcher.syntax.pattern import parse_pattern
from patcher.syntax.sites import Site, find, find_scope
from patcher.syntax.source import Source
from patcher.syntax.text import decode, reindent

_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Assert, ast.Raise)
_EXPRESSIONS = (ast.Call, ast.Compare, ast.BinOp, ast.BoolOp, ast.IfExp)
_WORDS = ("new", "total", "local", "active", "cached", "target", "info", "state", "value", "count")
_ARGUMENTS = ("strict=True", "timeout=None", 'reason="resume"', "origin=__name__", "None")
_NEVER_RENAMED = {"self", "cls", *dir(builtins)}


@dataclass(frozen=True)
class Anchor:
    """A statement or an expression that its function has once, quoted as it is written."""

    function: Function
    text: str
    is_expression: bool
    start: int
    end: int


@dataclass(frozen=True)
class Case:
    anchor: Anchor
    heir: Anchor | None
    """What it became. None, if it was deleted."""
    edited: bytes | None = None
    """The anchor's file with a seeded change. Without one, the case is of the next release."""


class Tree:
    """A release, with each file parsed once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.source = lru_cache(64)(self._open)

    def _open(self, path: str) -> Source:
        return Source(path, decode(path, self.target.read(path) or b"")[0])


def is_drawn(path: str, seed: int) -> bool:
    """Even and odd seeds share no file, so that tuning on one says nothing of the other."""
    return zlib.crc32(path.encode()) % 2 == seed % 2


def sites_of(source: Source, scope: str, text: str) -> list[Site]:
    return find(source, find_scope(source, scope), parse_pattern(text))


def anchors_in(tree: Tree, function: Function, rng: random.Random) -> Iterator[Anchor]:
    """In random order."""
    source = tree.source(function.file)
    scopes = find_scope(source, function.scope)
    nodes = [n for s in scopes[:1] for n in _walk(s.node.body)] if len(scopes) == 1 else []
    for node in rng.sample(nodes, len(nodes)):
        start, end = source.start(node), source.end(node)
        is_expression = isinstance(node, ast.expr)
        text = _quoted(source.text[start:end], source.indent(start))
        if '"""' not in text and len(sites_of(source, function.scope, text)) == 1:
            yield Anchor(function, text, is_expression, start, end)


def _quoted(code: str, indent: str) -> str:
    """An expression may owe its line breaks to brackets that are not its own."""
    text = reindent(code, indent, "")
    try:
        ast.parse(text)
    except SyntaxError:
        return f"({text})"
    return text


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt | ast.expr]:
    for node in nodes:
        if isinstance(node, (*_STATEMENTS, *_EXPRESSIONS)):
            yield node
        if not isinstance(node, ast.JoinedStr):
            yield from _walk(ast.iter_child_nodes(node))


def anywhere(tree: Tree, seed: int, rng: random.Random) -> Iterator[Anchor]:
    """Without end. Files are drawn by size and functions by length, so code is drawn evenly."""
    paths = [p for p in tree.target.files("vllm") if p.endswith(".py") and is_drawn(p, seed)]
    sizes = [len(tree.target.read(path) or b"") for path in paths]
    while True:
        (path,) = rng.choices(paths, sizes)
        if functions := dict(_functions(tree.source(path).tree)):
            (scope,) = rng.choices(list(functions), list(functions.values()))
            if anchor := next(anchors_in(tree, Function(path, scope), rng), None):
                yield anchor


def _functions(node: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, int]]:
    for child in node.body:
        if isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}.")
        elif isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield prefix + child.name, (child.end_lineno or 0) - child.lineno + 1


def moved(old: Tree, new: Tree, history: Lineage, seed: int, rng: random.Random) -> Iterator[Case]:
    """An anchor in each moved or renamed function, that lives on there unchanged."""
    for function in _drawn(history.moved, seed, rng):
        heir = history.moved[function]
        for anchor in anchors_in(old, function, rng):
            sites = sites_of(new.source(heir.file), heir.scope, anchor.text)
            if len(sites) == 1 and not sites_of(
                new.source(function.file), function.scope, anchor.text
            ):
                yield Case(
                    anchor, replace(anchor, function=heir, start=sites[0].start, end=sites[0].end)
                )
                break


def deleted(
    old: Tree, new: Tree, history: Lineage, seed: int, rng: random.Random
) -> Iterator[Case]:
    """An anchor in each function that was dropped, or that lost lines and gained none."""
    shrunk = [function for function in history.kept if not history.gained[function]]
    for function in _drawn([*history.dropped, *shrunk], seed, rng):
        source = old.source(function.file)
        for anchor in anchors_in(old, function, rng):
            line = source.lines[source.row(anchor.start)].strip()
            is_lost = function not in history.lost or line in history.lost[function]
            if (
                is_lost
                and line not in history.written
                and not sites_of(new.source(function.file), function.scope, anchor.text)
            ):
                yield Case(anchor, None)
                break


def _drawn(functions: Iterable[Function], seed: int, rng: random.Random) -> list[Function]:
    drawn = sorted(function for function in functions if is_drawn(function.file, seed))
    return rng.sample(drawn, len(drawn))


Change = Callable[[Source, Anchor, random.Random], Case | None]


def seeded(
    tree: Tree, anchors: Iterable[Anchor], change: Change, rng: random.Random
) -> Iterator[Case]:
    """The anchors that the change can be made to."""
    return filter(None, (change(tree.source(a.function.file), a, rng) for a in anchors))


def renamed(source: Source, anchor: Anchor, rng: random.Random) -> Case | None:
    """One variable or attribute of the anchor gets another name, all over its file."""
    nodes = ast.walk(parse_pattern(anchor.text).nodes[0])
    spelled = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    names = sorted(name for name in spelled if name and name not in _NEVER_RENAMED)
    if not names:
        return None
    old, word = rng.choice(names), rng.choice(_WORDS)
    parts = old.split("_")
    parts[rng.randrange(len(parts))] = word
    new = rng.choice(
        [f"{old}_{word}", f"{word}_{old}", "_".join(parts), f"{word}_{rng.choice(_WORDS)}"]
    )
    regex = re.compile(rf"(?<![\w\\]){old}(?![\w\"'])")
    if re.search(rf"\b{new}\b", source.text) or old in anchor.function.scope.split("."):
        return None

    def rename(start: int, end: int) -> str:
        """In code and in the fields of f-strings."""

        def swap(found: re.Match[str]) -> str:
            at = start + found.start()
            in_field = source.text.rfind("{", 0, at) > max(
                source.text.rfind(c, 0, at) for c in "}\n"
            )
            return new if source.masked[at] not in '"#' or in_field else old

        return regex.sub(swap, source.text[start:end])

    pieces = (
        rename(0, anchor.start),
        rename(anchor.start, anchor.end),
        rename(anchor.end, len(source.text)),
    )
    return _edited(source, anchor, *pieces)


def argued(source: Source, anchor: Anchor, rng: random.Random) -> Case | None:
    """One call of the anchor gets another argument, after those that it has."""
    (site,) = sites_of(source, anchor.function.scope, anchor.text)
    assert site.place
    calls = [node for node in _walk([site.place.node]) if isinstance(node, ast.Call)]
    if not calls:
        return None
    end, argument = source.end(rng.choice(calls)) - 1, rng.choice(_ARGUMENTS)
    last = source.masked[anchor.start : end].rstrip("#\n ")
    at = anchor.start + len(last)
    code = source.text[anchor.start : at] + ("" if last[-1] in "(," else ", ") + argument
    code += source.text[at : anchor.end]
    return _edited(source, anchor, source.text[: anchor.start], code, source.text[anchor.end :])


def removed(source: Source, anchor: Anchor, rng: random.Random) -> Case | None:
    """The statement that holds the anchor is deleted, and its look-alikes stay."""
    (site,) = sites_of(source, anchor.function.scope, anchor.text)
    assert site.place
    statement = next(p.node for p in site.place.upwards() if isinstance(p.node, ast.stmt))
    if hasattr(statement, "body") or hasattr(statement, "cases"):
        return None
    text = f"{source.text[: source.start(statement)]}pass{source.text[source.end(statement) :]}"
    return Case(anchor, None, text.encode())


def _edited(source: Source, anchor: Anchor, before: str, code: str, after: str) -> Case | None:
    text = before + code + after
    try:
        compile(text, source.path, "exec", dont_inherit=True)
    except SyntaxError:
        return None
    quoted = _quoted(code, source.indent(anchor.start))
    heir = replace(anchor, text=quoted, start=len(before), end=len(before + code))
    return Case(anchor, heir, text.encode())
