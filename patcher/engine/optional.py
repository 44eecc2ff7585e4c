"""An optional edit yields: if it fits but cannot go in, it is left out and stops no run."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from patcher.engine.outcome import Fit, Kind, Match, Problem
from patcher.engine.plan import Plan
from patcher.engine.problems import left_out_for
from patcher.registry.patch import Edit, Selection

_OF_NEW_CODE = (Kind.BAD_CODE, Kind.NO_ORDER, Kind.CLASH, Kind.MERGED)


def edits_that_yield(plan: Plan) -> Iterator[tuple[Edit, Problem]]:
    """Yield each optional edit that may be the cause of a problem, with the warning about it."""
    for outcome in plan.outcomes:
        for match in outcome.matches:
            if not (isinstance(match.part, Edit) and match.part.optional):
                continue
            for problem in outcome.problems:
                if _may_cause(match, problem):
                    yield match.part, replace(left_out_for(problem, match.edit), part=match.part)
                    break


def without_edits(selection: Selection, edits: Collection[Edit]) -> Selection:
    patches = []
    for patch in selection.selected:
        patches.append(replace(patch, edits=tuple(e for e in patch.edits if e not in edits)))
    return replace(selection, selected=tuple(patches))


def _may_cause(match: Match, problem: Problem) -> bool:
    if problem.part:
        return problem.part is match.part
    is_of_its_file = problem.file in ("", match.file)
    return match.fit is Fit.SITES and problem.kind in _OF_NEW_CODE and is_of_its_file
