"""Collect the candidates for one shape, in widening circles."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest

from patcher.drift import kinship, places
from patcher.drift.carry import CannotCarry, carried
from patcher.drift.corpus import Corpus
from patcher.drift.doubt import NEAR
from patcher.drift.fixes import likely_fix
from patcher.drift.kinship import TOO_REMOTE, Move
from patcher.drift.lines import WORD, nearest_text
from patcher.drift.nearest import nearest, phrases_in
from patcher.drift.result import Candidate
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit
from patcher.registry.patch import Binding, Shape
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import find_scope
from patcher.syntax.source import Source
from patcher.syntax.text import is_python

_UNRELATED = TOO_REMOTE + 3
"""The very anchor in a place more remote than this is not worth showing."""
_CLUES = 6


@dataclass
class Search:
    corpus: Corpus
    shape: Shape
    earlier: Corpus | None
    """Of a release that the patch fits."""
    moves: Collection[Move]
    """Known from the patch's other edits."""

    def in_its_file(self) -> Iterator[Candidate]:
        shape = self.shape
        if source := self.corpus.source(shape.file):
            yield from map(self._dated, _near(source, shape, shape.scope))
        yield from self._in_file(shape.file)
        for move in sorted(self.moves):
            if (move.file, move.scope) == (shape.file, shape.scope):
                yield from self._in_scope(move.new_file, move.new_scope, may_differ=True)

    def in_namesakes(self) -> Iterator[Candidate]:
        for file in self._defining:
            yield from self._in_file(file)

    def in_the_package(self) -> Iterator[Candidate]:
        shape, clues = self.shape, nlargest(_CLUES, sorted(self._surroundings), key=len)
        for file in places.likeliest(
            self.corpus, shape.file, shape.scope, self._changed(self._holding), clues
        ):
            yield from self._in_file(file) if file not in self._defining else ()

    def _changed(self, paths: list[str]) -> list[str]:
        """Code cannot have moved into a file that is as it was."""
        earlier = self.earlier
        return [p for p in paths if not earlier or earlier.data(p) != self.corpus.data(p)]

    @cached_property
    def _defining(self) -> list[str]:
        file, scope = self.shape.file, self.shape.scope
        return places.likeliest(
            self.corpus, file, scope, self._changed(places.defining(self.corpus, file, scope))
        )

    @cached_property
    def _holding(self) -> list[str]:
        """The files that may have the anchor as it is."""
        anchor = self.shape.anchor
        if isinstance(anchor, Pattern):
            phrases = phrases_in(anchor)
        else:
            phrases = {*WORD.findall(anchor.name if isinstance(anchor, Binding) else anchor or "")}
        return self.corpus.holding(self.shape.file, phrases) if phrases else []

    @cached_property
    def _surroundings(self) -> frozenset[str]:
        """Of the site in the earlier release. Empty, if there is none."""
        source = self.earlier.source(self.shape.file) if self.earlier else None
        row = _row_of_site(source, self.shape)
        return places.surroundings(source, row) if source and row is not None else frozenset()

    def _in_file(self, file: str) -> Iterator[Candidate]:
        if (source := self.corpus.source(file)) is None:
            return
        shape = self.shape
        is_namesake = file == shape.file or file in self._defining
        alike = list(places.namesakes(source, shape.scope)) if is_namesake else []
        if shape.anchor is None or shape.count == 0:  # any scope would fit, so the name must
            alike = [scope for scope in alike if scope == shape.scope]
        for scope in dict.fromkeys([*alike, *places.scopes_with_sites(source, shape)]):
            if (file, scope) != (shape.file, shape.scope):
                yield from self._in_scope(file, scope, may_differ=scope in alike)

    def _in_scope(self, file: str, scope: str, may_differ: bool) -> Iterator[Candidate]:
        if (source := self.corpus.source(file)) is None:
            return
        shape = self.shape
        if (row := _row_of_site(source, replace(shape, file=file, scope=scope))) is not None:
            found = [Candidate(file, row, scope, shape=shape)]
        else:
            found = _near(source, shape, scope) if may_differ else []
        for candidate in found:
            cost = self._remoteness(source, candidate)
            if cost + candidate.distance > TOO_REMOTE:
                doubt = "little shows that the code moved there"
                candidate = replace(candidate, doubt=doubt, is_right_if_new=False)
            if cost <= (TOO_REMOTE if candidate.distance else _UNRELATED):
                yield self._dated(replace(candidate, remoteness=cost))

    def _remoteness(self, source: Source, candidate: Candidate) -> float:
        move = Move(self.shape.file, self.shape.scope, candidate.file, candidate.scope)
        if move in self.moves:
            return 0
        named = kinship.by_names(move, self.corpus.source(move.file), len(self._holding))
        if not self._surroundings:
            return named
        after = places.surroundings(source, candidate.row)
        return kinship.by_surroundings(move, named, self._surroundings, after)

    def _dated(self, candidate: Candidate) -> Candidate:
        """Code that was there beside the site is not what the site became. New code may be."""
        is_open = not candidate.doubt or candidate.is_right_if_new
        if self.earlier is None or candidate.is_fix or not is_open:
            return candidate
        try:  # the anchor alone: what cannot be carried into the new code is told later
            shape = carried(replace(self.shape, action=None, code=None, fixed=()), candidate)
        except CannotCarry:
            return candidate
        was_there = match_shape("", shape, self.earlier.source(shape.file))[0].found
        return replace(candidate, doubt="the base has that code too" if was_there else "")


def _row_of_site(source: Source | None, shape: Shape) -> int | None:
    """Where the shape fits, if it does. One that wants no site fits at its scope."""
    finding, _ = match_shape("", shape, source)
    if source is None or not (finding.fit is Fit.SITES or finding.is_upstream):
        return None
    return finding.rows[0] if finding.rows else places.first_row(source, shape.scope)


def _near(source: Source, shape: Shape, scope: str) -> list[Candidate]:
    """In one scope: what is near to the anchor, or else a fix that is nearer."""
    try:
        scopes = find_scope(source, scope) if is_python(source.path) else None
    except SyntaxError:
        return []
    if scopes == []:
        return []
    rows = places.rows_of(source, scopes[0].node) if scopes else range(len(source.lines))
    found = []
    if isinstance(shape.anchor, Pattern):
        found = nearest(source, scopes or (), shape.anchor, shape.under)
    elif isinstance(shape.anchor, str):
        found = nearest_text(source, rows, shape.anchor)
    # One with neither a difference nor a doubt is a site, of which there are too few.
    found = [c for c in found if (c.likeness >= NEAR if c.doubt else c.differences)]
    fix = likely_fix(source, scopes or (), rows, shape, found[0] if found else None)
    return [replace(candidate, scope=scope, shape=shape) for candidate in ([fix] if fix else found)]
