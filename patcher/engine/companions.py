"""A companion is a patch that nobody chose. It goes in where it fits, and stops no run."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from patcher.engine.outcome import Kind, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.registry.patch import Patch, Selection


def with_fitting_companions(selection: Selection, planned: Callable[[Selection], Plan]) -> Plan:
    """Return the plan of a selection, less each companion that does not fit or is in the way."""
    made = planned(selection)
    while reasons := misfits(made):
        selection = _without(selection, reasons)
        made = planned(selection)

    suspects = _in_the_way(made)
    if not suspects:
        return made
    without_all = planned(_without(selection, suspects))
    if _failing(without_all) >= _failing(made):
        return made
    # One of them was the cause. Each of the others is let in again.
    made = without_all
    for name in list(suspects):
        others = {other: reason for other, reason in suspects.items() if other != name}
        if others:
            trial = planned(_without(selection, others))
            if _failing(trial) <= _failing(made) and not misfits(trial):
                made, suspects = trial, others
    return made


def misfits(plan: Plan) -> dict[str, str]:
    """Return each companion that does not fit, with the reason."""
    reasons = {}
    for name in plan.selection.companions:
        outcome = plan.by_id[name]
        if outcome.state is State.DAMAGED:
            continue  # Taking it out would lose someone's edit, so it does stop the run.
        if outcome.problems:
            reasons[name] = f"it does not fit: {outcome.problems[0].message}"
        elif doubts := list(filter(_is_about_its_code, outcome.doubts)):
            reasons[name] = f"it may not fit: {doubts[0].message}"
        elif _has_no_site(outcome):
            reasons[name] = "it does not fit: none of its edits has a site"
    return reasons


def _is_about_its_code(doubt: Problem) -> bool:
    """Return whether a doubt is of one patch in this code, and not of the target or the run."""
    return doubt.kind is Kind.MERGED or bool(doubt.part or doubt.file)


def _has_no_site(outcome: Outcome) -> bool:
    """Return whether a patch passes only because all of its edits are optional, and missed."""
    return outcome.skip_reason is State.UNAFFECTED and bool(outcome.warnings)


def _failing(plan: Plan) -> set[str]:
    return {outcome.id for outcome in plan.outcomes if outcome.fails and outcome.problems}


def _in_the_way(plan: Plan) -> dict[str, str]:
    """Return each companion that may be why another patch fails, with the reason."""
    patches = {patch.id: patch for patch in plan.selection.selected}
    failing = sorted(_failing(plan) & patches.keys() - plan.selection.companions)
    reasons = {}
    for name in sorted(plan.selection.companions):
        for other in failing:
            if _touch(patches[name], patches[other]):
                reasons[name] = f"it does not fit beside {other}"
    return reasons


def _touch(companion: Patch, other: Patch) -> bool:
    is_named = companion.id in other.follows | other.precedes | other.conflicts
    return is_named or not companion.paths.isdisjoint(other.paths)


def _without(selection: Selection, reasons: Mapping[str, str]) -> Selection:
    """Return a selection that leaves some of its companions out, or takes them out if in place."""
    leaving = [patch for patch in selection.selected if patch.id in reasons]
    return replace(
        selection,
        selected=tuple(patch for patch in selection.selected if patch.id not in reasons),
        others=(*selection.others, *leaving),
        unwanted=selection.unwanted.union(reasons),
        companions=selection.companions.difference(reasons),
        left_out={**selection.left_out, **reasons},
    )
