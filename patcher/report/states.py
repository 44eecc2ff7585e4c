"""A plan as people read it: each patch's state, and what to do next."""

from collections.abc import Iterable, Iterator, Sequence

from patcher.engine.outcome import Goal, Kind, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.questions import can_be_called_upstream
from patcher.report.console import Line, Prose, Span
from patcher.report.doubts import Diagnoses, answer_lines, remarks_on_answers

_MOST_PROBLEMS = 10


def diagnoses_for(plan: Plan) -> Diagnoses:
    """Return what became of each anchor that missed. A plan that fits never loads that code."""
    if plan.ok:
        return {}
    from patcher.drift.diagnose import diagnose

    return diagnose(plan)


def style_of(state: State) -> str:
    if state.fails:
        return "bold red"
    if state.has_work:
        return "yellow"
    return "green"


def state_of(outcome: Outcome, written: bool) -> State:
    """Return a patch's state now, which depends on whether its plan has been written."""
    if written:
        return outcome.state_after
    return outcome.state


def state_lines(plan: Plan, diagnoses: Diagnoses, *, written: bool = False) -> Iterator[Line]:
    """Yield each patch's state, with its problems and notes."""
    width = max((len(_word(outcome, written)) for outcome in plan.outcomes), default=0)
    left_alone = []
    shown_of_target: set[str] = set()
    for outcome in plan.outcomes:
        if not (outcome.selected or outcome.managed or outcome.detail):
            left_alone.append(outcome.id)
            continue
        word = _word(outcome, written).ljust(width)
        style = style_of(state_of(outcome, written))
        first: list[Span] = ["  ", (word, style), "  ", _name(outcome)]
        remarks = []
        for message, lines in _remarks(outcome, diagnoses):
            # A doubt about the target is the same for every patch, so its lines are shown once.
            remarks.append((message, [] if message in shown_of_target else lines))
        shown_of_target.update(p.message for p in outcome.problems if p.kind is Kind.TARGET)
        yield from _with_remarks(first, remarks, " " * (width + 4))
    if left_alone:
        yield _aside("In place, but not selected, so left alone", left_alone)
    if plan.switched_off:
        yield _aside("Switched off by the configuration", plan.switched_off)
    for reason in dict.fromkeys(plan.left_out.values()):
        ids = [name for name, why in plan.left_out.items() if why == reason]
        yield ["  ", Prose(f"Left out: {', '.join(ids)} ({reason})", "dim", hang=2)]


def _aside(title: str, ids: Iterable[str]) -> Line:
    return ["  ", Prose(f"{title}: {', '.join(ids)}", "dim", hang=2)]


def details(problem: Problem, diagnoses: Diagnoses) -> list[list[Span]]:
    """Return the lines that go under a problem's message."""
    if problem not in diagnoses:
        return [[Prose(line, hang=2)] for line in problem.lines]
    from patcher.report.diagnosis import problem_lines

    return list(problem_lines(problem, diagnoses[problem]))


_Remark = tuple[str, list[list[Span]]]
"""A problem's message or a note, and the lines that go under it."""


def _remarks(outcome: Outcome, diagnoses: Diagnoses) -> list[_Remark]:
    remarks = []
    for problem in outcome.problems[:_MOST_PROBLEMS]:
        remarks.append((problem.message, details(problem, diagnoses)))
    more = len(outcome.problems) - _MOST_PROBLEMS
    if more > 0:
        remarks.append((f"and {more} more problems, which --json lists", []))
    remarks += [(remark, []) for remark in remarks_on_answers(outcome)]
    for warning in outcome.warnings:
        remarks.append((f"warning: {warning.message}", details(warning, {})))
    for note in outcome.notes:
        remarks.append((note, []))
    if outcome.state is State.DRIFTED and outcome.patch and outcome.patch.origin:
        remarks.append((f"it came from {outcome.patch.origin}", []))
    return remarks


def _with_remarks(first: list[Span], remarks: Sequence[_Remark], margin: str) -> Iterator[Line]:
    """Yield a patch's line and its remarks. A single remark goes on that same line."""
    if len(remarks) == 1:
        message, lines = remarks[0]
        yield [*first, Prose(f": {message}", hang=len(margin))]
        for line in lines:
            yield [margin, *line]
        return
    yield first
    for message, lines in remarks:
        yield [margin, Prose(message, hang=4)]
        for line in lines:
            yield [margin, "  ", *line]


def _word(outcome: Outcome, written: bool) -> str:
    if written and outcome.has_work and outcome.goal is Goal.REMOVE:
        return "removed"
    return state_of(outcome, written).value


def _name(outcome: Outcome) -> str:
    """Return a patch's ID with the values of its parameters."""
    name = outcome.id
    if outcome.patch:
        for key, value in outcome.patch.values.items():
            name += f" {key}={value!r}"
    return name


def next_steps(
    plan: Plan,
    diagnoses: Diagnoses,
    arguments: Sequence[str] = (),
    opening: Sequence[str] = ("Nothing was written.",),
) -> Iterator[Line]:
    """Yield what to do about a plan that fails. A damaged block has its own advice already."""
    for sentence in (*opening, *_advice(plan, arguments)):
        yield Prose(sentence, hang=2)
    yield from answer_lines(plan.outcomes, diagnoses, arguments)
    if drifted := [each for each in plan.outcomes if each.fails and each.state is State.DRIFTED]:
        from patcher.report.diagnosis import next_step

        yield Prose(next_step(drifted, diagnoses, arguments), hang=2)


def _advice(plan: Plan, arguments: Sequence[str]) -> Iterator[str]:
    failing = [outcome for outcome in plan.outcomes if outcome.fails]
    if not all(outcome.problems for outcome in failing):
        yield "There are warnings, and --strict fails on them."
    for outcome in failing:
        if outcome.state is State.DRIFTED and outcome.patch and outcome.patch.built_in:
            yield f"{outcome.id} is built in: a newer patcher may know this release."
    yield from _advice_on_order(plan, failing, arguments)
    yield from _advice_on_tests(failing, arguments)
    skippable = []
    for outcome in failing:
        if outcome.selected and outcome.patch and outcome.state is not State.DAMAGED:
            skippable.append(outcome.id)
    if len(skippable) == 1:
        yield f"To go on without it, add `--skip {skippable[0]}`."
    elif skippable:
        yield "To go on without one, add `--skip ID`."


def _advice_on_tests(failing: Sequence[Outcome], arguments: Sequence[str]) -> Iterator[str]:
    tested = []
    for outcome in failing:
        if can_be_called_upstream(outcome) and outcome.patch and outcome.patch.test:
            tested.append(outcome.id)
    if tested:
        command = " ".join(["patcher test", *tested, *arguments])
        yield f"A patch's test can tell whether it is still needed: `{command}`."


def _advice_on_order(
    plan: Plan, failing: Sequence[Outcome], arguments: Sequence[str]
) -> Iterator[str]:
    rivals = set()
    for outcome in failing:
        for problem in outcome.problems:
            if problem.kind is Kind.NO_ORDER:
                rivals.add(problem.rival)
    # A rival that is in place but not in the registry is most likely this patch's old name.
    lost = [outcome.id for outcome in plan.outcomes if outcome.id in rivals and not outcome.patch]
    if lost:
        revert = " ".join(["patcher revert", *lost, *arguments])
        yield f"Take out what is left of the old one: `{revert}`."
    elif rivals:
        yield (
            "Say which patch comes first, with `follows` or `precedes` in its patch.toml, "
            "or for diffs in a `series` file."
        )
