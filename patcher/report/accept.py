"""The report of `patcher accept`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from patcher.engine.phrases import count, some_of
from patcher.engine.plan import Plan
from patcher.registry.patch import Answer
from patcher.report.console import Line, Prose, show, work_is_done
from patcher.report.machine import answer_json, plan_json, print_json
from patcher.report.setup import Setup, heading
from patcher.report.states import details, diagnoses_for, next_steps, state_lines


def print_accepted(
    plan: Plan, answers: Sequence[Answer], files: Sequence[Path], setup: Setup, *, as_json: bool
) -> None:
    """Print what was accepted, and the plan that follows from it."""
    diagnoses = diagnoses_for(plan)
    with work_is_done():
        if as_json:
            added = {"accepted": list(map(answer_json, answers)), "files": list(map(str, files))}
            report = plan_json(plan, plan.ok, diagnoses, setup.arguments)
            print_json(report | setup.as_json() | added)
            return
        show([*heading(plan.target, setup), ""])
        for answer in answers:
            show([*_answer_lines(answer, plan), ""])
        show([*state_lines(plan, diagnoses), ""])
        closing = "There is nothing to accept."
        if answers:
            recorded = count(len(answers), "answer")
            closing = f"Recorded {recorded}. Commit {' and '.join(map(str, files))}."
        elif not plan.ok:
            closing = "Nothing was accepted, since this answer clears none of these problems."
        show([Prose(closing, hang=2)])
        if not plan.ok:
            show(next_steps(plan, diagnoses, setup.arguments, opening=()))


def _answer_lines(answer: Answer, plan: Plan) -> Iterator[Line]:
    said = "this code has the fix" if answer.upstream else answer.doubt
    yield [("Accepted", "green"), f" for {answer.patch}: ", Prose(said, hang=4)]
    for problem, given in plan.by_id[answer.patch].accepted.items():
        if given.key == answer.key:
            yield from (["    ", *line] for line in details(problem, {}))
    if answer.code:
        yield ["  ", Prose(f"It holds until the patch changes, or {some_of(answer.code)}.", hang=2)]
