"""A doubt about the target is a doubt about every selected patch, since each was checked on it."""

from collections.abc import Iterator

from patcher.engine.outcome import Kind, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import fact


def doubts_of_target(plan: Plan) -> Iterator[Problem]:
    for doubt in plan.target.doubts():
        about = fact("the target", *doubt.subject)
        for patch in plan.selection.selected:
            yield Problem(patch.id, Kind.TARGET, doubt.message, doubt.lines, about=about)
