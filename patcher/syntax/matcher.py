"""Match a part of a pattern against a part of a tree, in polynomial time.

A spread can take any number of items, so there may be very many ways to match. Two ways that have
reached the same point differ for the rest only in what a repeated `$X` has captured. All but the
first of those that agree in that are dropped.
"""

import ast
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from patcher.syntax.pattern import ANONYMOUS, HOLE, SPREAD, Pattern, hole_name, spread_name
from patcher.syntax.tree import SUITES, Captures, is_node, same, view

_ANONYMOUS = (HOLE + ANONYMOUS, SPREAD + ANONYMOUS)


class Matcher:
    """Matches one pattern, on the nodes of one tree."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self._fits: dict[tuple[int, int], tuple[object, object, bool]] = {}
        self._fitting: dict[tuple[int, int], tuple[object, object, list[int]]] = {}

    def expression(self, node: ast.expr) -> Captures | None:
        return next(self._match(self.pattern.expression, node, {}), None)

    def opening(self, node: ast.AST) -> Captures | None:
        """Match a header or a whole definition. The pattern may leave out decorators and `->`."""
        wanted, found = view(self.pattern.nodes[0]), view(node)
        if wanted.kind != found.kind:
            return None
        patterns, values = [], []
        for name, part in wanted.parts.items():
            is_left_out = name in ("decorator_list", "returns") and not part
            if not (is_left_out or (self.pattern.kind == "header" and name in SUITES)):
                patterns.append(part)
                values.append(found.parts[name])
        return next(self._match_list(patterns, values, {}, spreads=False), None)

    def statements(self, suite: Sequence[ast.stmt], start: int) -> dict[int, Captures]:
        """Return the captures for each number of statements from `start` on that match."""
        by_length: dict[int, Captures] = {}
        for stop, captures in self._prefixes(self.pattern.nodes, suite, start, {}, spreads=True):
            by_length.setdefault(stop - start, captures)
        return by_length

    def _match(self, pattern: Any, value: Any, captures: Captures) -> Iterator[Captures]:
        """Yield the captures for each way in which a value matches."""
        if hole := hole_name(pattern):
            if isinstance(value, str):
                value = ast.Name(value, ast.Load())
            if isinstance(value, ast.expr):
                yield from _capture(hole, value, captures)
        elif isinstance(pattern, list):
            if isinstance(value, list):
                yield from self._match_list(pattern, value, captures, spreads=True)
        elif not is_node(pattern) or isinstance(pattern, ast.Constant):
            if same(pattern, value):
                yield captures
        elif is_node(value):
            wanted, found = view(pattern), view(value)
            if wanted.kind == found.kind:
                patterns, values = list(wanted.parts.values()), list(found.parts.values())
                yield from self._match_list(patterns, values, captures, spreads=False)

    def _match_list(
        self,
        patterns: Sequence[object],
        values: Sequence[object],
        captures: Captures,
        spreads: bool,
    ) -> Iterator[Captures]:
        for stop, more in self._prefixes(patterns, values, 0, captures, spreads):
            if stop == len(values):
                yield more

    def _prefixes(
        self,
        patterns: Sequence[object],
        values: Sequence[object],
        start: int,
        captures: Captures,
        spreads: bool,
    ) -> Iterator[tuple[int, Captures]]:
        """Yield where each match of the values from `start` on stops, and its captures.

        The search has a stack of its own, because a list may be long.
        """
        stack = [(0, start, captures)]
        seen: dict[Hashable, Captures] = {}
        tried_from: dict[Hashable, int] = {}
        while stack:
            done, taken, captures = stack.pop()
            if done == len(patterns):
                yield taken, captures
                continue
            ways = []
            if spreads and (spread := spread_name(patterns[done])):
                untried = range(taken, len(values) + 1)
                if spread not in self.pattern.repeated:  # where it starts is of no account later
                    way_here = (done, self._repeated_in(captures))
                    untried = range(taken, tried_from.get(way_here, untried.stop))
                    tried_from[way_here] = min(taken, untried.stop)
                for stop in self._stops(patterns[done + 1 :], values, untried):
                    if spread in _ANONYMOUS:
                        ways.append((stop, captures))
                    else:
                        items = list(values[taken:stop])
                        ways += [(stop, more) for more in _capture(spread, items, captures)]
            elif taken < len(values):
                for more in self._match(patterns[done], values[taken], captures):
                    ways.append((taken + 1, more))
            fresh = []
            for stop, more in ways:
                state = (done, stop, self._repeated_in(more))
                if state not in seen:
                    seen[state] = more  # which keeps the identities in the state alive
                    fresh.append((done + 1, stop, more))
            stack += reversed(fresh)

    def _stops(
        self, rest: Sequence[object], values: Sequence[object], among: range
    ) -> Sequence[int]:
        """Return where a spread may stop so that the next item can match, the nearest first."""
        if rest and spread_name(rest[0]):
            return among
        stops = [len(values)]
        if rest:
            stops = self._indexes_that_fit(rest[0], values)
        return stops[bisect_left(stops, among.start) : bisect_left(stops, among.stop)]

    def _indexes_that_fit(self, pattern: object, values: Sequence[object]) -> list[int]:
        key = id(pattern), id(values)
        if key not in self._fitting:
            indexes = [at for at, value in enumerate(values) if self._can_fit(pattern, value)]
            self._fitting[key] = pattern, values, indexes
        return self._fitting[key][2]

    def _can_fit(self, pattern: object, value: object) -> bool:
        key = id(pattern), id(value)
        if key not in self._fits:
            fits = next(self._match(pattern, value, {}), None) is not None
            self._fits[key] = pattern, value, fits
        return self._fits[key][2]

    def _repeated_in(self, captures: Captures) -> Hashable:
        """Return the identities of what the repeated holes and spreads have captured."""
        identities: list[Hashable] = []
        for name in self.pattern.repeated:
            captured = captures.get(name)
            if isinstance(captured, list):
                identities.append(tuple(map(id, captured)))
            else:
                identities.append(id(captured))
        return tuple(identities)


def _capture(name: str, value: object, captures: Captures) -> Iterator[Captures]:
    """Yield the captures with this one added, unless the name has captured other code already."""
    if name in _ANONYMOUS:
        yield captures
    elif name not in captures:
        yield {**captures, name: value}
    elif same(captures[name], value):
        yield captures
