"""Diagnose an edit or a need: choose among its candidates, or say why that would be a guess."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from patcher.drift.carry import CannotCarry, carried
from patcher.drift.corpus import Corpus
from patcher.drift.kinship import TOO_REMOTE, Move
from patcher.drift.result import Candidate, Diagnosis
from patcher.drift.search import Search
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit
from patcher.registry.patch import Shape

_MARGIN = 1.0
"""Candidates whose costs are closer than this are near-equal."""
_MOST_SHOWN = 3
_STAGES = (
    (Search.in_its_file, 0),
    (Search.in_namesakes, TOO_REMOTE / 2),
    (Search.in_the_package, 0),
)
"""Each reads more than the last. After each, a candidate this remote at most ends the search."""


def diagnose_shapes(
    corpus: Corpus, shapes: Sequence[Shape], earlier: Corpus | None, moves: Collection[Move] = ()
) -> Diagnosis:
    """`shapes` are those of one edit or need."""
    searches = [Search(corpus, shape, earlier, moves) for shape in shapes]
    found: list[Candidate] = []
    for stage, enough in _STAGES:
        found += (candidate for search in searches for candidate in stage(search))
        if any(c.is_fix or (not c.doubt and c.remoteness <= enough) for c in found):
            break
    diagnosis = _verdict(corpus, found)
    is_tie = len(diagnosis.candidates) > 1
    is_open = any(
        c.doubt and not c.is_fix and (c.is_right_if_new or c.remoteness)
        for c in diagnosis.candidates
    )
    return replace(diagnosis, wants_base=earlier is None and (is_tie or is_open))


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
    finding, _ = match_shape("", shape, corpus.source(shape.file))
    if finding.fit is Fit.SITES or finding.is_upstream:
        return ""
    if finding.found:
        return f"the new anchor would have {finding.found} sites, and not {finding.expected}"
    return "a name has changed in one part of it, and not in another"
