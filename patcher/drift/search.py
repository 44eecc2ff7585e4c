"""Search for what an edit's or a need's anchor has become, and choose among the candidates."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest

from patcher.drift import scopes
from patcher.drift.adapt import CannotAdapt, adapted
from patcher.drift.candidates import Candidate, Diagnosis
from patcher.drift.corpus import Corpus
from patcher.drift.likeness import NEAR, of_texts, shows_change
from patcher.drift.lines import WORD, nearest_lines, nearest_text
from patcher.drift.nearest import nearest, numbers_in, phrases_in, words_in
from patcher.drift.scopes import TOO_REMOTE, Move
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit
from patcher.registry.patch import Anchor, Binding, EditShape, NeedShape, Shape
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import Place, find, find_scope
from patcher.syntax.source import Source
from patcher.syntax.text import is_python

_UNRELATED = TOO_REMOTE + 3
"""In another file, even the very anchor is not worth showing if it is more remote than this."""
_MARGIN = 1.0
"""Candidates whose costs are closer than this are equally near."""
_MOST_SHOWN = 3
_CLUES = 6
_LIKE_A_REPLACEMENT = 0.6
_LIKE_AN_INSERTION = 0.8
_LIKE_A_NEIGHBOUR = 0.7
_BESIDE = 3
"""The most rows between inserted code and its site."""


def diagnose_shapes(
    corpus: Corpus, shapes: Sequence[Shape], base: Corpus | None, moves: Collection[Move] = ()
) -> Diagnosis:
    """Return the diagnosis of one edit or need, given all of its shapes."""
    searches = [_Search(corpus, shape, base, moves) for shape in shapes]
    # Each stage reads more than the last. A sure candidate that is near enough ends the search.
    stages = (
        (_Search.in_its_file, 0),
        (_Search.in_namesakes, TOO_REMOTE / 2),
        (_Search.in_the_package, 0),
    )
    found: list[Candidate] = []
    for stage, near_enough in stages:
        for search in searches:
            found += stage(search)
        if any(c.is_fix or (not c.doubt and c.remoteness <= near_enough) for c in found):
            break
    diagnosis = _choose(corpus, base, found)
    return replace(diagnosis, wants_base=base is None and _could_be_settled(diagnosis.candidates))


def _choose(corpus: Corpus, base: Corpus | None, found: Sequence[Candidate]) -> Diagnosis:
    """Return the best candidates, with the reason why the first cannot be adopted, if any."""
    found = [candidate for candidate in found if not _calls_the_moved_code(candidate, found)]
    ranked = sorted(found, key=lambda candidate: candidate.cost)
    if not ranked:
        return Diagnosis(obstacle="no likely place was found")
    for candidate in ranked:
        if candidate.is_fix:
            return Diagnosis((candidate,), "upstream seems to have made the fix")
    sure = [candidate for candidate in ranked if not candidate.doubt]
    reassigned = [c for c in ranked if c.assigns_the_same and not c.remoteness]
    best, *others = sure or reassigned or ranked
    near = [best]
    for other in others:
        if other.cost - best.cost < _MARGIN and not any(_are_one(c, other) for c in near):
            near.append(other)
    if best.doubt:
        obstacle = best.doubt
    elif len(near) > 1:
        obstacle = f"{len(near)} candidates are equally near"
    else:
        obstacle = (
            _why_it_would_not_fit(corpus, best)
            or _other_contract(corpus, base, best)
            or _other_use(corpus, base, best)
            or _left_unused(corpus, best)
        )
    return Diagnosis(tuple(near[:_MOST_SHOWN]), obstacle)


def _calls_the_moved_code(candidate: Candidate, found: Sequence[Candidate]) -> bool:
    """Return whether a look-alike is the call of a function that now has the very anchor."""
    if not candidate.differences or candidate.is_fix:
        return False
    for other in found:
        call = other.scope.rpartition(".")[2] + "("
        has_anchor = other.scope and not (other.differences or other.doubt or other.is_fix)
        if has_anchor and call in candidate.found and call not in candidate.wanted:
            return True
    return False


def _could_be_settled(candidates: Sequence[Candidate]) -> bool:
    """Return whether a base release could break a tie or remove a doubt."""
    if len(candidates) != 1:
        return len(candidates) > 1
    only = candidates[0]
    return bool(only.doubt) and not only.is_fix and (only.is_right_if_new or only.remoteness != 0)


def _are_one(one: Candidate, other: Candidate) -> bool:
    """Return whether two candidates are one site seen twice, or two sites of one new anchor."""
    if one.file != other.file:
        return False
    if (one.shape, one.scope) == (other.shape, other.scope):
        return one.found == other.found or one.differences == other.differences
    return one.row == other.row


def _why_it_would_not_fit(corpus: Corpus, candidate: Candidate) -> str:
    """Adapt the shape to a candidate and try it. Return what goes wrong, or an empty string."""
    assert candidate.shape
    if candidate.differences and not isinstance(candidate.shape, EditShape):
        return "the new code may rely on the very thing that has changed"
    try:
        shape = adapted(candidate.shape, candidate)
    except CannotAdapt as error:
        return str(error)
    match = match_shape("", shape, corpus.source(shape.file))
    if match.fit is Fit.SITES or match.is_upstream:
        return ""
    if match.found:
        return f"the new anchor would have {match.found} sites, and not {match.expected}"
    return "a name has changed in one part of it, and not in another"


def _other_contract(corpus: Corpus, base: Corpus | None, candidate: Candidate) -> str:
    """Return why a `return` of the new code would mean something else at a candidate, if so."""
    shape = candidate.shape
    if not isinstance(shape, EditShape) or _results_of(shape.code) <= _results_of(shape.anchor):
        return ""
    old, new = (base or corpus).source(shape.file), corpus.source(candidate.file)
    if old and new:
        was = scopes.contract_of(old, shape.scope)
        if was and was != scopes.contract_of(new, candidate.scope):
            return f"the new code returns, and {candidate.scope} gives its callers something else"
    left = corpus.source(shape.file)
    name = candidate.scope.rpartition(".")[2]
    is_helper = left and shape.scope != candidate.scope
    if left and is_helper and scopes.ignores_result_of(left, shape.scope, name):
        return f"the new code returns, and that would leave {name} but not {shape.scope}"
    return ""


def _other_use(corpus: Corpus, base: Corpus | None, candidate: Candidate) -> str:
    """Return an obstacle if a value has become a method, or a method a value."""
    assert candidate.shape
    if base is None:
        return ""
    old, new = candidate.shape, adapted(candidate.shape, candidate)
    if is_called(old, base.source(old.file)) != is_called(new, corpus.source(new.file)):
        return "it is called in one release, and read as a value in the other"
    return ""


def _left_unused(corpus: Corpus, candidate: Candidate) -> str:
    """Return an obstacle if the code has left its scope for a function that nothing names."""
    shape = candidate.shape
    assert shape
    left = corpus.source(shape.file)
    if not (left and shape.scope and candidate.scope) or shape.scope == candidate.scope:
        return ""
    name = candidate.scope.rpartition(".")[2]
    if not name.startswith("_") or name.endswith("__") or not scopes.defined(left, shape.scope):
        return ""
    files = corpus.holding(candidate.file, [name])
    if sum(corpus.data(path).count(name.encode()) for path in files) > 1:
        return ""
    return f"{shape.scope} is still there, and nothing uses {candidate.scope}"


def is_called(shape: Shape, source: Source | None) -> bool:
    """Return whether any site of a shape is the function of a call."""
    sites = match_shape("", shape, source).sites
    return any(site.place and site.place.field == "func" for site in sites)


def _results_of(code: Anchor | None) -> set[str]:
    """Return the `return`s and `yield`s that a pattern or a text spells."""
    if isinstance(code, Pattern):
        return set(map(ast.unparse, scopes.results_in(code.nodes)))
    if isinstance(code, str):
        return set(re.findall(r"\b(?:return|yield)\b.*", code))
    return set()


@dataclass
class _Search:
    """The search for one shape."""

    corpus: Corpus
    shape: Shape
    base: Corpus | None
    """The files of a release that the patch fits."""
    moves: Collection[Move]
    """The moves that are known from the patch's other edits."""

    def in_its_file(self) -> Iterator[Candidate]:
        shape = self.shape
        if source := self.corpus.source(shape.file):
            yield from map(self._check_against_base, self._near(source, shape.scope))
        yield from self._in_file(shape.file)
        for move in sorted(self.moves):
            if (move.file, move.scope) == (shape.file, shape.scope):
                yield from self._in_scope(move.new_file, move.new_scope, may_differ=True)

    def in_namesakes(self) -> Iterator[Candidate]:
        for file in self._defining:
            yield from self._in_file(file)

    def in_the_package(self) -> Iterator[Candidate]:
        clues = nlargest(_CLUES, sorted(self._surroundings), key=len)
        for file in self._likeliest(self._holding, clues):
            if file not in self._defining:
                yield from self._in_file(file)

    def _likeliest(self, paths: list[str], clues: Sequence[str] = ()) -> list[str]:
        if self.base:  # Code cannot have moved into a file that is as it was.
            paths = [path for path in paths if self.base.data(path) != self.corpus.data(path)]
        return self.corpus.likeliest(self.shape.file, self.shape.scope, paths, clues)

    @cached_property
    def _defining(self) -> list[str]:
        """The other files that may define the shape's scope."""
        return self._likeliest(self.corpus.defining(self.shape.file, self.shape.scope))

    @cached_property
    def _holding(self) -> list[str]:
        """The files that may have the anchor as it is."""
        anchor = self.shape.anchor
        if isinstance(anchor, Pattern):
            phrases = phrases_in(anchor)
        elif isinstance(anchor, Binding):
            phrases = {anchor.name}
        else:
            phrases = set(WORD.findall(anchor or ""))
        if not phrases:
            return []
        return self.corpus.holding(self.shape.file, phrases)

    @cached_property
    def _surroundings(self) -> frozenset[str]:
        """The lines around the site in the base, if there is a base."""
        if self.base and (source := self.base.source(self.shape.file)):
            row = _row_of_site(source, self.shape)
            if row is not None:
                return scopes.surroundings(source, row)
        return frozenset()

    def _in_file(self, file: str) -> Iterator[Candidate]:
        source = self.corpus.source(file)
        if source is None:
            return
        shape = self.shape
        alike = []
        if file == shape.file or file in self._defining:
            alike = scopes.namesakes(source, shape.scope)
        if shape.anchor is None or shape.count == 0:  # Any scope would fit, so the name must.
            alike = [scope for scope in alike if scope == shape.scope]
        with_sites = []
        if shape.count != 0:
            with_sites = scopes.holding_rows(source, _rows_anywhere(source, shape), shape.scope)
        for scope in dict.fromkeys(alike + with_sites):
            if (file, scope) != (shape.file, shape.scope):
                yield from self._in_scope(file, scope, may_differ=scope in alike)

    def _in_scope(self, file: str, scope: str, may_differ: bool) -> Iterator[Candidate]:
        """Yield the anchor itself if a scope has it, or else, if it `may_differ`, what is near."""
        source = self.corpus.source(file)
        if source is None:
            return
        found = []
        row = _row_of_site(source, replace(self.shape, file=file, scope=scope))
        if row is not None:
            found = [Candidate(file, row, scope, shape=self.shape)]
        elif may_differ:
            found = self._near(source, scope)
        for candidate in found:
            candidate = replace(candidate, remoteness=self._remoteness(source, candidate))
            if candidate.remoteness > _UNRELATED and file != self.shape.file:
                continue
            if candidate.remoteness > TOO_REMOTE and candidate.distance:
                continue
            if candidate.cost > TOO_REMOTE:
                doubt = "little shows that the code moved there"
                candidate = replace(candidate, doubt=doubt, is_right_if_new=False)
            yield self._check_against_base(candidate)

    def _near(self, source: Source, scope: str) -> list[Candidate]:
        """Return what is near to the anchor in one scope, or else a fix that is nearer."""
        shape = self.shape
        places: list[Place] = []
        rows = range(len(source.lines))
        if is_python(source.path):
            try:
                places = find_scope(source, scope)
            except SyntaxError:
                return []
            if not places:
                return []
            rows = source.rows(places[0].node)
        found = []
        if isinstance(shape.anchor, Pattern):
            found = nearest(source, places, shape.anchor, shape.under)
        elif isinstance(shape.anchor, str):
            found = nearest_text(source, rows, shape.anchor)
        found = list(filter(_is_worth_showing, found))
        if isinstance(shape, EditShape):
            for like_code in _near_new_code(source, places, rows, shape.code)[:1]:
                is_fix = _is_fix(shape, like_code, next(iter(found), None))
                if is_fix and not self._is_a_neighbour(source.lines[like_code.row]):
                    found = [replace(like_code, is_fix=True)]
        return [replace(candidate, scope=scope, shape=shape) for candidate in found]

    def _is_a_neighbour(self, line: str) -> bool:
        """Return whether the base shows that a line has come of other code than the site."""
        source = self.base and self.base.source(self.shape.file)
        if not source:
            return False
        match = match_shape("", self.shape, source)
        own: set[int] = set()
        for site in match.sites:
            own.update(range(source.row(site.start), source.row(site.end - 1) + 1))
        rows = range(len(source.lines))
        for node in scopes.defined(source, self.shape.scope):
            rows = source.rows(node)
        scores = {row: of_texts(line, source.lines[row]) for row in rows}
        at_site = max((scores.get(row, 0) for row in own), default=1)
        return max(scores.values()) > max(at_site, _LIKE_A_NEIGHBOUR)

    def _remoteness(self, source: Source, candidate: Candidate) -> float:
        move = Move(self.shape.file, self.shape.scope, candidate.file, candidate.scope)
        if move in self.moves:
            return 0
        left = self.corpus.source(move.file)
        by_names = scopes.remoteness_by_names(move, left, len(self._holding))
        if not self._surroundings:
            return by_names
        after = scopes.surroundings(source, candidate.row)
        return scopes.remoteness_by_surroundings(move, by_names, self._surroundings, after)

    def _check_against_base(self, candidate: Candidate) -> Candidate:
        """Doubt code that the base had already beside the site, and trust code that is new."""
        if self.base is None or candidate.is_fix:
            return candidate
        if candidate.doubt and not candidate.is_right_if_new:
            return candidate
        try:  # Only the anchor is adapted here. Trouble with the new code is reported later.
            shape = adapted(_anchor_alone(self.shape), candidate)
        except CannotAdapt:
            return candidate
        if match_shape("", shape, self.base.source(shape.file)).found:
            return replace(candidate, doubt="the base has that code too")
        return replace(candidate, doubt="")


def _anchor_alone(shape: Shape) -> Shape:
    """Return a shape that looks for the same anchor, and knows of no new code and no fix."""
    return NeedShape(file=shape.file, scope=shape.scope, anchor=shape.anchor, under=shape.under)


def _rows_anywhere(source: Source, shape: Shape) -> Sequence[int]:
    """Return the rows at which a file has a shape's anchor, in any scope."""
    anchor = shape.anchor
    if not (isinstance(anchor, Pattern) and source.parses):
        return match_shape("", replace(_anchor_alone(shape), scope="", count=None), source).rows
    # Code that has only moved spells its numbers as before, which rules out most look-alikes.
    sites = find(source, find_scope(source, ""), anchor, shape.under, numbers_in(anchor))
    return [source.row(site.start) for site in sites]


def _row_of_site(source: Source, shape: Shape) -> int | None:
    """Return the row where a shape fits, if it does. One that wants no site fits at its scope."""
    match = match_shape("", shape, source)
    if match.fit is not Fit.SITES and not match.is_upstream:
        return None
    if match.rows:
        return match.rows[0]
    return scopes.first_row(source, shape.scope)


def _is_worth_showing(candidate: Candidate) -> bool:
    if candidate.doubt:
        return candidate.likeness >= NEAR or candidate.assigns_the_same
    # With neither a doubt nor a difference it is a site, one of too few.
    return bool(candidate.differences)


def _near_new_code(
    source: Source, places: Sequence[Place], rows: range, code: Pattern | str
) -> list[Candidate]:
    if isinstance(code, str) and code.strip():
        return nearest_lines(source, rows, code.strip("\n").split("\n"))
    if isinstance(code, Pattern) and code.kind != "clause" and len(words_in(code)) > 1:
        return nearest(source, places, code)
    return []


def _is_fix(shape: EditShape, like_code: Candidate, like_anchor: Candidate | None) -> bool:
    """Return whether what is nearest to an edit's new code looks like upstream's own fix."""
    if shape.action == "replace":
        if like_anchor and like_code.likeness <= like_anchor.likeness:
            return False
        if like_anchor and not like_anchor.doubt and like_anchor.found not in like_code.found:
            return like_anchor.row == like_code.row  # Otherwise the site lives on beside it.
        anchor = str(getattr(shape.anchor, "text", shape.anchor))
        is_alike = like_code.likeness >= _LIKE_A_REPLACEMENT
        return is_alike and shows_change(anchor, like_code.wanted, like_code.found)
    if like_anchor:
        reach = _BESIDE + like_code.found.count("\n") + like_anchor.found.count("\n")
        if not 0 < abs(like_anchor.row - like_code.row) <= reach:
            return False
    return like_code.likeness >= _LIKE_AN_INSERTION
