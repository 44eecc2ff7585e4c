"""Find a scope in a source, and a pattern's sites in a scope."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from patcher.syntax.pattern import ANONYMOUS, HOLE, RUN, Pattern, run_name
from patcher.syntax.source import Source
from patcher.syntax.tree import Captures, hole_name, is_node, same, view

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SUITES = ("body", "orelse", "handlers", "finalbody", "cases")


@dataclass(frozen=True, eq=False)
class Place:
    """A node, and the way down to it."""

    node: Any
    field: str = ""
    """The field of the parent that holds the node."""
    parent: "Place | None" = None

    def upwards(self) -> Iterator["Place"]:
        """This place, then each that holds it."""
        place: Place | None = self
        while place:
            yield place
            place = place.parent


@dataclass(frozen=True, eq=False)
class Site:
    start: int
    end: int
    place: Place | None = None
    """Of the first node. Exact text has none."""
    nodes: Sequence[Any] = ()
    captures: Captures | None = None

    @property
    def is_whole_statement(self) -> bool:
        """Whether an expression's site is all of its statement."""
        return bool(
            self.place and self.place.parent and isinstance(self.place.parent.node, ast.Expr)
        )

    def holds(self, other: "Site") -> bool:
        return self.start <= other.start and other.end <= self.end


def find_scope(source: Source, dotted: str) -> list[Place]:
    """The definitions of that name: several, for overloads or the branches of an `if`."""
    places = [Place(source.tree)]
    for name in dotted.split(".") if dotted else ():
        places = [found for at in places for found in definitions(at) if found.node.name == name]
    return places


def definitions(place: Place) -> Iterator[Place]:
    """The classes and functions directly in a scope, also under its `if` and `try`."""
    for field in SUITES:
        for node in getattr(place.node, field, ()):
            child = Place(node, field, place)
            if isinstance(node, DEFINITIONS):
                yield child
            elif hasattr(node, "body") or hasattr(node, "cases"):
                yield from definitions(child)


def redefinitions(scopes: Sequence[Place]) -> list[Any]:
    """A definition on the way to a scope, and the later one that replaces it, if there is one."""
    for place in (step for scope in scopes for step in scope.upwards()):
        node = place.node
        if (
            place.parent
            and isinstance(node, DEFINITIONS)
            and not _is_marked(node, "overload|register")
        ):
            for later in getattr(place.parent.node, place.field):
                is_namesake = isinstance(later, DEFINITIONS) and later.name == node.name
                if (
                    is_namesake
                    and later.lineno > node.lineno
                    and not _is_marked(later, r"\.(setter|deleter|register)")
                ):
                    return [node, later]
    return []


def _is_marked(definition: Any, regex: str) -> bool:
    return any(re.search(regex, ast.unparse(node)) for node in definition.decorator_list)


def find_text(source: Source, scopes: Sequence[Place] | None, text: str) -> list[Site]:
    """Exact text, whatever its line ends, in the scopes or else in the whole file."""
    regex = re.compile("\r?\n".join(map(re.escape, re.split("\r?\n", text))))
    extents = [source.extent(s.node) for s in scopes] if scopes else [(0, len(source.text))]
    sites = []
    for start, end in extents:
        while found := regex.search(source.text, start, end):
            sites.append(Site(*found.span()))
            # Overlapping occurrences count too, but not the same one without its CR.
            start = found.start() + (2 if found[0].startswith("\r\n") else 1)
    return sites


def find(
    source: Source, scopes: Sequence[Place], pattern: Pattern, under: Sequence[Pattern] = ()
) -> list[Site]:
    """Every site of the pattern in the scopes, in the order of the text."""
    sites = [
        site
        for scope in scopes
        for place in _walk(source, scope, pattern.word)
        for site in _sites_at(source, place, pattern)
        if all(_is_under(place, header) for header in under)
    ]
    return sorted(sites, key=lambda site: (site.start, site.end))


def _walk(source: Source, scope: Place, word: str) -> Iterator[Place]:
    """The nodes of a scope, leaving out statements whose text lacks `word`."""
    stack = [scope]
    while stack:
        place = stack.pop()
        yield place
        node = place.node
        for field in node._fields:
            value = getattr(node, field, None)
            for child in value if isinstance(value, list) else (value,):
                if isinstance(child, ast.stmt):
                    is_code = source.mentions(child, word)
                else:
                    is_text = isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)
                    is_code = isinstance(child, ast.AST) and bool(child._fields) and not is_text
                if is_code:
                    stack.append(Place(child, field, place))


def _sites_at(source: Source, place: Place, pattern: Pattern) -> Iterator[Site]:
    node, first = place.node, pattern.nodes[0]
    if pattern.kind == "expression":
        if isinstance(node, ast.expr) and _may_match(pattern.expression, node):
            for captures in _first(_match(pattern.expression, node, {})):
                yield Site(source.start(node), source.end(node), place, (node,), captures)
        return
    if type(node) is not type(first) or source.is_elif(node) != (pattern.keyword == "elif"):
        return
    if pattern.kind == "header" or (len(pattern.nodes) == 1 and isinstance(first, DEFINITIONS)):
        start = source.top(node) if getattr(first, "decorator_list", None) else source.start(node)
        end = source.header_end(node) if pattern.kind == "header" else source.end(node)
        for captures in _first(_match_lone(pattern, node)):
            yield Site(start, end, place, (node,), captures)
    elif place.parent:
        suite = getattr(place.parent.node, place.field)
        rest = suite[suite.index(node) :]
        has_run = any(map(run_name, pattern.nodes))
        for length in range(1, len(rest) + 1) if has_run else (len(pattern.nodes),):
            nodes = rest[:length]
            for captures in _first(_match_list(pattern.nodes, nodes, {})):
                yield Site(source.top(node), source.end(nodes[-1]), place, nodes, captures)


def _may_match(pattern: ast.expr, node: ast.expr) -> bool:
    """A quick test that rules out nearly every node."""
    return type(pattern) is type(node) or isinstance(pattern, (ast.Name, ast.Set, ast.Dict))


def _is_under(place: Place, header: Pattern) -> bool:
    return any(
        step.field == "body" and step.parent and _first(_match_lone(header, step.parent.node))
        for step in place.upwards()
    )


def _first(matches: Iterator[Captures]) -> list[Captures]:
    return [] if (captures := next(matches, None)) is None else [captures]


def _match_lone(pattern: Pattern, node: ast.AST) -> Iterator[Captures]:
    """Match a header or a whole definition, which may leave out decorators and `->`."""
    wanted, found = view(pattern.nodes[0]), view(node)
    unsaid = {name for name in ("decorator_list", "returns") if not wanted.parts.get(name)}
    skipped = unsaid | set(SUITES if pattern.kind == "header" else ())
    if wanted.kind == found.kind:
        names = [name for name in wanted.parts if name not in skipped]
        yield from _match_list(
            [wanted.parts[n] for n in names], [found.parts[n] for n in names], {}, runs=False
        )


def _match(pattern: Any, value: Any, captures: Captures) -> Iterator[Captures]:
    """Each way in which the value matches, as the captures so far."""
    if hole := hole_name(pattern):
        value = ast.Name(value, ast.Load()) if isinstance(value, str) else value
        if isinstance(value, ast.expr):
            yield from _bind(hole, value, captures)
    elif isinstance(pattern, list):
        if isinstance(value, list):
            yield from _match_list(pattern, value, captures)
    elif not is_node(pattern) or isinstance(pattern, ast.Constant):
        if same(pattern, value):
            yield captures
    elif is_node(value):
        wanted, found = view(pattern), view(value)
        if wanted.kind == found.kind:
            yield from _match_list(
                [*wanted.parts.values()], [*found.parts.values()], captures, runs=False
            )


def _match_list(
    patterns: Sequence[Any], values: Sequence[Any], captures: Captures, runs: bool = True
) -> Iterator[Captures]:
    """Match item by item. Depth first on a stack of its own, since a list may be long."""
    stack = [(0, 0, captures)]
    while stack:
        done, taken, captures = stack.pop()
        if done == len(patterns):
            if taken == len(values):
                yield captures
        elif runs and (run := run_name(patterns[done])):
            shortest = len(values) if done + 1 == len(patterns) else taken
            for stop in range(len(values), shortest - 1, -1):
                bound = _bind(run, list(values[taken:stop]), captures)
                stack += [(done + 1, stop, more) for more in bound]
        elif taken < len(values):
            matches = list(_match(patterns[done], values[taken], captures))
            stack += [(done + 1, taken + 1, more) for more in reversed(matches)]


def _bind(name: str, value: Any, captures: Captures) -> Iterator[Captures]:
    if name in (HOLE + ANONYMOUS, RUN + ANONYMOUS):
        yield captures
    elif name not in captures:
        yield {**captures, name: value}
    elif same(captures[name], value):
        yield captures
