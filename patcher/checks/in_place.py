"""The patches that stay in place are checked again when a run changes or takes out another.

One of them may call what the other has added, with no order declared between the two.
"""

from collections.abc import Iterator
from dataclasses import replace

from patcher.checks.types import type_errors_of
from patcher.engine.outcome import Goal, Kind, Outcome, Problem
from patcher.engine.plan import Plan, plan
from patcher.registry.patch import Selection


def broken_by_others(planned: Plan) -> Iterator[Problem]:
    in_place = [outcome for outcome in planned.outcomes if outcome.in_place]
    going = [outcome.id for outcome in in_place if outcome.has_work]
    staying = {outcome.id for outcome in in_place if _stays_and_is_checked(outcome)}
    if not (going and staying and planned.selection.type_check):
        return
    problems = list(type_errors_of(planned, staying))
    if not problems:
        return
    # What is wrong already is not this run's doing. A check that cannot run has shown nothing.
    as_it_is = plan(planned.inventory, Selection(), lambda _: ())
    known = {(old.patch, old.message) for old in type_errors_of(as_it_is, staying)}
    for problem in problems:
        if problem.kind.is_doubt or (problem.patch, problem.message) not in known:
            yield from _blamed(problem, going, planned)


def _stays_and_is_checked(outcome: Outcome) -> bool:
    wants_check = outcome.patch is None or outcome.patch.type_check
    return wants_check and not (outcome.has_work or outcome.problems or outcome.skip_reason)


def _blamed(problem: Problem, going: list[str], planned: Plan) -> Iterator[Problem]:
    """Yield a problem as its own patch's if that is selected, and else as one of those that go."""
    if planned.by_id[problem.patch].goal is Goal.APPLY:
        cause = f"It is in place, and is checked again since this run changes {', '.join(going)}."
        yield replace(problem, lines=(*problem.lines, cause))
        return
    message = f"{problem.patch} stays in place, and then {problem.message}"
    for name in going:
        if problem.kind is Kind.BAD_CODE:
            advice = f"Take that one out too: `patcher revert {problem.patch}`."
            yield Problem(name, Kind.IN_USE, message, (*problem.lines, advice))
        elif problem.kind.is_doubt and planned.by_id[name].goal is Goal.APPLY:
            yield Problem(name, problem.kind, message, problem.lines)
        else:  # No answer can be recorded for a patch that is taken out.
            yield Problem(name, Kind.WARNING, message, problem.lines)
