"""Diagnose an edit or a need: find what its anchor has become, and whether that is certain."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from patcher.engine.diagnosis import places
from patcher.engine.diagnosis.carry import CannotCarry, carried
from patcher.engine.diagnosis.corpus import Corpus
from patcher.engine.diagnosis.doubt import NEAR
from patcher.engine.diagnosis.fixes import likely_fix
from patcher.engine.diagnosis.kinship import TOO_REMOTE, Move, remoteness
from patcher.engine.diagnosis.lines import WORD, nearest_text
from patcher.engine.diagnosis.nearest import nearest, phrases_in, words_in
from patcher.engine.diagnosis.result import Candidate, Diagnosis
from patcher.engine.finding import Fit
from patcher.engine.match import find_scope
from patcher.engine.source import Source, is_python
from patcher.engine.survey import survey
from patcher.registry.patch import Binding, Shape
from patcher.registry.pattern import Pattern

_MARGIN = 1.0
"""Candidates whose costs are closer than this are near-equal."""
_UNRELATED = TOO_REMOTE + 3
_MOST_SHOWN = 3


def diagnose_shapes(
    corpus: Corpus, shapes: Sequence[Shape], earlier: Corpus | None, moves: Collection[Move]
) -> Diagnosis:
    """`shapes` are those of one edit or need. `moves` are known from the patch's other edits."""
    searches = [_Search(corpus, shape, moves) for shape in shapes]
    found: list[Candidate] = []
    # Each stage reads more than the last, and is not needed once there is a good candidate.
    for stage in (_Search.in_its_file, _Search.in_namesakes, _Search.in_the_package):
        new = (candidate for search in searches for candidate in stage(search))
        found += (_unless_older(candidate, earlier) for candidate in new)
        if any(c.is_fix or (not c.doubt and c.remoteness <= TOO_REMOTE - _MARGIN) for c in found):
            break
    return _verdict(corpus, found)


@dataclass
class _Search:
    corpus: Corpus
    shape: Shape
    moves: Collection[Move]

    def in_its_file(self) -> Iterator[Candidate]:
        if source := self.corpus.source(self.shape.file):
            yield from _near(source, self.shape, self.shape.scope)
        yield from self._in_file(self.shape.file)
        for move in sorted(self.moves):
            if (move.file, move.scope) == (self.shape.file, self.shape.scope):
                yield from self._in_scope(move.new_file, move.new_scope, may_differ=True)

    def in_namesakes(self) -> Iterator[Candidate]:
        for file in self._defining:
            yield from self._in_file(file)

    def in_the_package(self) -> Iterator[Candidate]:
        for file in places.files_holding(
            self.corpus, self.shape.file, self.shape.scope, self._phrases
        ):
            yield from self._in_file(file) if file not in self._defining else ()

    @cached_property
    def _defining(self) -> list[str]:
        return places.files_defining(self.corpus, self.shape.file, self.shape.scope)

    @cached_property
    def _phrases(self) -> set[str]:
        anchor = self.shape.anchor
        if isinstance(anchor, Pattern):
            return phrases_in(anchor)
        return {anchor.name} if isinstance(anchor, Binding) else set(WORD.findall(anchor or ""))

    def _in_file(self, file: str) -> Iterator[Candidate]:
        if (source := self.corpus.source(file)) is None:
            return
        shape = self.shape
        is_namesake = file == shape.file or file in self._defining
        alike = list(places.namesakes(source, shape.scope)) if is_namesake else []
        for scope in dict.fromkeys([*alike, *places.scopes_with_sites(source, shape)]):
            if (file, scope) != (shape.file, shape.scope):
                yield from self._in_scope(file, scope, may_differ=scope in alike)

    def _in_scope(self, file: str, scope: str, may_differ: bool) -> Iterator[Candidate]:
        shape, source = self.shape, self.corpus.source(file)
        finding, _ = survey("", replace(shape, file=file, scope=scope), source)
        if finding.fit is Fit.SITES or finding.is_upstream:
            found = [Candidate(file, finding.rows[0] if finding.rows else 0, scope, shape=shape)]
        else:
            found = _near(source, shape, scope) if source and may_differ else []
        if not found:
            return
        cost = self._remoteness(Move(shape.file, shape.scope, file, scope))
        for candidate in found:
            doubt = "little shows that the code moved there" * (
                cost + candidate.distance > TOO_REMOTE
            )
            if cost <= (TOO_REMOTE if candidate.distance else _UNRELATED):
                yield replace(candidate, remoteness=cost, doubt=candidate.doubt or doubt)

    def _remoteness(self, move: Move) -> float:
        if move in self.moves:
            return 0
        anchor, corpus = self.shape.anchor, self.corpus
        words = words_in(anchor) if isinstance(anchor, Pattern) else self._phrases
        files = corpus.holding(move.file, self._phrases or move.scope.split("."))
        return remoteness(move, corpus.source(move.file), len(words), len(files))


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


def _unless_older(candidate: Candidate, earlier: Corpus | None) -> Candidate:
    """Code that stood beside the site is not what the site became."""
    if earlier is None or candidate.doubt or candidate.is_fix or not candidate.shape:
        return candidate
    try:
        shape = carried(candidate.shape, candidate)
    except CannotCarry:
        return candidate
    was_there = survey("", shape, earlier.source(shape.file))[0].found
    return replace(candidate, doubt="the base has that code too") if was_there else candidate


def _verdict(corpus: Corpus, found: Sequence[Candidate]) -> Diagnosis:
    if fixes := [candidate for candidate in found if candidate.is_fix]:
        return Diagnosis((min(fixes, key=_cost),), "upstream seems to have made the fix")
    ranked = sorted([candidate for candidate in found if not candidate.doubt] or found, key=_cost)
    if not ranked:
        return Diagnosis(obstacle="nothing is near")
    near = [best := ranked[0]]
    for other in ranked[1:]:
        if _cost(other) - _cost(best) < _MARGIN and not any(_is_one(c, other) for c in near):
            near.append(other)
    tie = f"{len(near)} candidates are equally near" * (len(near) > 1)
    return Diagnosis(tuple(near[:_MOST_SHOWN]), best.doubt or tie or _obstacle(corpus, best))


def _cost(candidate: Candidate) -> float:
    return candidate.remoteness + candidate.distance


def _is_one(one: Candidate, other: Candidate) -> bool:
    """Whether they are one site seen by two variants or scopes, or two sites of one new anchor."""
    if (one.shape, one.scope) == (other.shape, other.scope):
        return (one.file, one.found) == (other.file, other.found) or (
            (one.file, one.differences) == (other.file, other.differences)
        )
    return (one.file, one.row) == (other.file, other.row)


def _obstacle(corpus: Corpus, candidate: Candidate) -> str:
    assert candidate.shape
    if candidate.differences and not candidate.shape.action:
        return "the new code may rely on the very thing that has changed"
    try:
        shape = carried(candidate.shape, candidate)
    except CannotCarry as error:
        return str(error)
    finding, _ = survey("", shape, corpus.source(shape.file))
    if finding.fit is Fit.SITES or finding.is_upstream:
        return ""
    if finding.found:
        return f"the new anchor would have {finding.found} sites, and not {finding.expected}"
    return "a name has changed in one part of it, and not in another"
