"""An optional edit yields: if it fits but cannot go in, it is left out and stops no run."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from patcher.engine.outcome import Fit, Kind, Match, Problem
from patcher.engine.plan import Plan
from patcher.engine.problems import left_out_for
from patcher.registry.patch import Edit, Selection

_OF_NEW_CODE = (Kind.BAD_CODE, Kind.NO_ORDER, Kind.CLASH)


def with_edits_yielding(selection: Selection, planned: Callable[[Selection], Plan]) -> Plan:
    """Return the plan of a selection, less each optional edit whose code is objected to.

    A problem may name only its file. So all suspects are left out, and then let in one by one.
    """
    made = planned(selection)
    left_out = dict(_edits_that_yield(made))
    if not left_out:
        return made
    made = planned(_without_edits(selection, left_out))
    waiting = list(left_out)
    while waiting and len(left_out) > 1:
        edit = waiting.pop(0)
        trial = planned(_without_edits(selection, left_out.keys() - {edit}))
        if any(outcome.problems for outcome in trial.outcomes if outcome.managed):
            left_out[edit] = dict(_edits_that_yield(trial)).get(edit, left_out[edit])
            continue
        made = trial
        del left_out[edit]
        waiting += [other for other in left_out if other not in waiting]  # they may have needed it
    for warning in left_out.values():
        made.add(warning)
    return made


def _edits_that_yield(plan: Plan) -> Iterator[tuple[Edit, Problem]]:
    """Yield each optional edit that may be the cause of a problem, with the warning about it."""
    for outcome in plan.outcomes:
        for match in outcome.matches:
            if not (isinstance(match.part, Edit) and match.part.optional):
                continue
            for problem in outcome.problems:
                if _may_cause(match, problem):
                    yield match.part, replace(left_out_for(problem, match.edit), part=match.part)
                    break


def _without_edits(selection: Selection, edits: Collection[Edit]) -> Selection:
    patches = []
    for patch in selection.selected:
        patches.append(replace(patch, edits=tuple(e for e in patch.edits if e not in edits)))
    return replace(selection, selected=tuple(patches))


def _may_cause(match: Match, problem: Problem) -> bool:
    if problem.part:
        return problem.part is match.part
    is_of_its_file = problem.file in ("", match.file)
    return match.fit is Fit.SITES and problem.kind in _OF_NEW_CODE and is_of_its_file
