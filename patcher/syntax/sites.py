"""Find a scope in a source, and an anchor's sites in a scope."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from patcher.syntax.matcher import Matcher
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source
from patcher.syntax.tree import DEFINITIONS, SUITES, Captures

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_NAME = re.compile(r"\w+")
_NUMBER = re.compile(
    r"(?<![\w.])(?:0[xX][\da-fA-F_]+|(?:\d[\d_]*\.?|\.\d)[\d_]*(?:[eE][-+]?\d+)?)(?<!\.)"
)
_LONGEST_TOKEN = 200


@dataclass(frozen=True, eq=False)
class Place:
    """A node, and the way down to it from the module."""

    node: Any
    field: str = ""
    """The field of the parent that holds the node."""
    parent: "Place | None" = None

    def upwards(self) -> Iterator["Place"]:
        """Yield this place, then each place that holds it."""
        place: Place | None = self
        while place:
            yield place
            place = place.parent

    @property
    def scope(self) -> str:
        """The dotted name of the classes and functions around the node."""
        _, *around = self.upwards()
        names = [place.node.name for place in around if isinstance(place.node, DEFINITIONS)]
        return ".".join(reversed(names))


@dataclass(frozen=True, eq=False)
class Site:
    """The text that an anchor matched, by its offsets."""

    start: int
    end: int
    place: Place | None = None
    """The place of the first node. A site of exact text has none."""
    length: int = 1
    """The number of statements that it covers."""
    captures: Captures = field(default_factory=dict)

    @property
    def is_whole_statement(self) -> bool:
        """Whether the site is an expression that makes up all of its statement."""
        parent = self.place and self.place.parent
        return parent is not None and isinstance(parent.node, ast.Expr)

    def holds(self, other: "Site") -> bool:
        return self.start <= other.start and other.end <= self.end


_ByName = dict[str, list[Place]]
_definitions_in: WeakKeyDictionary[Source, dict[str, _ByName]] = WeakKeyDictionary()
"""For each source, what the scopes that were asked about define. Many patches ask about one."""


def find_scope(source: Source, dotted: str) -> list[Place]:
    """Return the definitions of a dotted name. Overloads and branches may give it several."""
    known = _definitions_in.setdefault(source, {})
    places = [Place(source.tree)]
    outer = ""
    for name in filter(None, dotted.split(".")):
        if outer not in known:
            known[outer] = _by_name(places)
        places = known[outer].get(name, [])
        outer += f".{name}"
    return list(places)


def _by_name(scopes: Sequence[Place]) -> _ByName:
    by_name = defaultdict(list)
    for scope in scopes:
        for inner in definitions(scope):
            by_name[inner.node.name].append(inner)
    return by_name


def definitions(place: Place) -> Iterator[Place]:
    """Yield the classes and functions that a scope defines, also under its `if` and `try`."""
    for suite in SUITES:
        for node in getattr(place.node, suite, ()):
            child = Place(node, suite, place)
            if isinstance(node, DEFINITIONS):
                yield child
            elif hasattr(node, "body") or hasattr(node, "cases"):
                yield from definitions(child)


def redefinition(source: Source, scope: Place) -> tuple[Definition, Definition] | None:
    """Return a definition on the way to a scope, and a later one that replaces it, or None."""
    for place in scope.upwards():
        node = place.node
        if not (place.parent and isinstance(node, DEFINITIONS)):
            continue
        if _has_decorator(node, "overload|register"):
            continue
        for other in find_scope(source, f"{place.scope}.{node.name}"):
            assert other.parent
            is_sibling = other.parent.node is place.parent.node and other.field == place.field
            is_later = is_sibling and other.node.lineno > node.lineno
            if is_later and not _has_decorator(other.node, r"\.(setter|deleter|register)"):
                return node, other.node
    return None


def _has_decorator(definition: Definition, regex: str) -> bool:
    return any(re.search(regex, ast.unparse(node)) for node in definition.decorator_list)


def find_text(source: Source, scopes: Sequence[Place] | None, text: str) -> list[Site]:
    """Return the sites of exact text, whatever its line ends. With no scopes, search the file.

    A part of a number is no site: `= 16` is not found in `= 16384`.
    """
    regex = re.compile("\r?\n".join(map(re.escape, re.split("\r?\n", text))))
    extents = [source.extent(scope.node) for scope in scopes or ()]
    sites = []
    for start, end in extents or [(0, len(source.text))]:
        while found := regex.search(source.text, start, end):
            if not any(_token_across(_NUMBER, source, edge) for edge in found.span()):
                sites.append(Site(*found.span()))
            # Overlapping occurrences count too, but not the same one without its CR.
            start = found.start() + 1
            if found[0].startswith("\r\n"):
                start += 1
    return sites


def split_name(source: Source, site: Site) -> str:
    """Return a name that a site of exact text starts or ends in the middle of, or ""."""
    return _token_across(_NAME, source, site.start) or _token_across(_NAME, source, site.end)


def _token_across(token: re.Pattern[str], source: Source, offset: int) -> str:
    """Return the token that has characters on both sides of an offset, or ""."""
    start = max(source.starts[source.row(offset)], offset - _LONGEST_TOKEN)
    for found in token.finditer(source.text, start, offset + _LONGEST_TOKEN):
        if found.start() < offset < found.end():
            return found[0]
    return ""


def find(
    source: Source,
    scopes: Sequence[Place],
    pattern: Pattern,
    under: Sequence[Pattern] = (),
    spelling: Sequence[str] = (),
) -> list[Site]:
    """Return every site of a pattern in the scopes, in the order of the text.

    Statements that lack a text of `spelling` are passed over.
    """
    words = [*spelling, *pattern.words]
    matcher, headers = Matcher(pattern), list(map(Matcher, under))
    sites = []
    for scope in scopes:
        for place in _walk(source, scope, words):
            for site in _sites_at(source, place, matcher):
                if all(_is_under(place, header) for header in headers):
                    sites.append(site)
    return sorted(sites, key=lambda site: (site.start, site.end))


def _walk(source: Source, scope: Place, words: Sequence[str]) -> Iterator[Place]:
    """Yield the nodes of a scope, skipping the statements whose text lacks one of the words."""
    stack = [scope]
    while stack:
        place = stack.pop()
        yield place
        node = place.node
        for name, value in ast.iter_fields(node):
            for child in value if isinstance(value, list) else (value,):
                if isinstance(child, ast.stmt):
                    may_match = source.mentions(child, *words)
                elif isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant):
                    may_match = False  # the text of an f-string is not code
                else:
                    may_match = isinstance(child, ast.AST) and bool(child._fields)
                if may_match:
                    stack.append(Place(child, name, place))


def _sites_at(source: Source, place: Place, matcher: Matcher) -> Iterator[Site]:
    pattern = matcher.pattern
    node, first = place.node, pattern.nodes[0]
    if pattern.kind == "expression":
        if isinstance(node, ast.expr) and _may_match(pattern.expression, node):
            captures = matcher.expression(node)
            if captures is not None:
                yield Site(source.start(node), source.end(node), place, 1, captures)
    elif type(node) is not type(first) or source.is_elif(node) != (pattern.keyword == "elif"):
        return
    elif pattern.kind == "header" or (len(pattern.nodes) == 1 and isinstance(first, DEFINITIONS)):
        yield from _opening_sites(source, place, matcher)
    else:
        yield from _statement_sites(source, place, matcher)


def _opening_sites(source: Source, place: Place, matcher: Matcher) -> Iterator[Site]:
    """Yield the site of a header or of a whole definition, if the place is one."""
    pattern = matcher.pattern
    captures = matcher.opening(place.node)
    if captures is None:
        return
    start, end = source.start(place.node), source.end(place.node)
    if getattr(pattern.nodes[0], "decorator_list", None):
        start = source.top(place.node)
    if pattern.kind == "header":
        end = source.header_end(place.node.body[0])
    yield Site(start, end, place, 1, captures)


def _statement_sites(source: Source, place: Place, matcher: Matcher) -> Iterator[Site]:
    """Yield each stretch of statements that starts at the place and matches the pattern."""
    if not place.parent:
        return
    suite = getattr(place.parent.node, place.field)
    first = suite.index(place.node)
    for length, captures in matcher.statements(suite, first).items():
        end = source.end(suite[first + length - 1])
        yield Site(source.top(place.node), end, place, length, captures)


def _may_match(pattern: ast.expr, node: ast.expr) -> bool:
    """Rule out nearly every node at a glance."""
    return type(pattern) is type(node) or isinstance(pattern, (ast.Name, ast.Set, ast.Dict))


def _is_under(place: Place, header: Matcher) -> bool:
    for step in place.upwards():
        in_body = step.field == "body"
        if in_body and step.parent and header.opening(step.parent.node) is not None:
            return True
    return False
