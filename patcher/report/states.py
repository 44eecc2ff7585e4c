"""A plan as people read it: each patch's state, and what to do next."""

from collections.abc import Iterator, Sequence

from patcher.engine.outcome import Outcome, Problem, State
from patcher.engine.phrases import some_of
from patcher.engine.plan import Plan
from patcher.report.console import Line, Span

_MOST_PROBLEMS = 10


def style_of(state: State) -> str:
    return "bold red" if state.fails else "yellow" if state.has_work else "green"


def state_lines(plan: Plan) -> Iterator[Line]:
    width = max((len(_word(outcome)) for outcome in plan.outcomes), default=0)
    margin = " " * (width + 4)
    # Patches that the run is not about share a line, unless there is something to say of one.
    aside = [o.id for o in plan.outcomes if not (o.selected or o.managed or o.detail)]
    for outcome in (outcome for outcome in plan.outcomes if outcome.id not in aside):
        texts = [(p.message, details(p)) for p in outcome.problems[:_MOST_PROBLEMS]]
        if (more := len(outcome.problems) - _MOST_PROBLEMS) > 0:
            texts.append((f"and {more} more problems, which --json lists", []))
        texts += [(note, []) for note in outcome.notes]
        values = outcome.patch.values if outcome.patch else {}
        name = outcome.id + "".join(f" {key}={value!r}" for key, value in values.items())
        lead: list[Span] = [
            "  ",
            (_word(outcome).ljust(width), style_of(outcome.state)),
            "  ",
            name,
        ]
        if len(texts) == 1:
            yield [*lead, f": {texts[0][0]}"]
            yield from ([margin, *line] for line in texts[0][1])
            continue
        yield lead
        for message, lines in texts:
            yield margin + message
            yield from ([margin, "  ", *line] for line in lines)
    if aside:
        yield [(f"  In place, but not selected, so left alone: {', '.join(aside)}", "dim")]
    if plan.switched_off:
        yield [(f"  Switched off by the configuration: {', '.join(plan.switched_off)}", "dim")]


def details(problem: Problem) -> list[list[Span]]:
    """The lines under a problem's message."""
    if not problem.diagnosis:
        return [[line] for line in problem.lines]
    from patcher.report.diagnosis import problem_lines

    return list(problem_lines(problem, problem.diagnosis))


def _word(outcome: Outcome) -> str:
    return "removed" if outcome.changed and outcome.state is State.PENDING else outcome.state.value


def next_steps(plan: Plan, arguments: Sequence[str] = ()) -> Iterator[Line]:
    """For a plan that is not `ok`. A damaged block's way out is shown with the damage."""
    yield "Nothing was written."
    failing = [outcome for outcome in plan.outcomes if outcome.fails]
    if drifted := [outcome for outcome in failing if outcome.state is State.DRIFTED]:
        from patcher.report.diagnosis import advice

        yield from advice(drifted, arguments)
    unordered = [outcome.detail for outcome in failing if "no order declared" in outcome.detail]
    lost = [o.id for o in plan.outcomes if not o.patch and any(o.id in d for d in unordered)]
    if lost:
        revert = " ".join(["patcher revert", *lost, *arguments])
        yield f"Take out what is left of the old one: `{revert}`."
    elif unordered:
        yield "Say which patch comes first, with `follows` or `precedes` in its patch.toml."
    if selected := [
        o.id for o in failing if o.selected and o.patch and o.state is not State.DAMAGED
    ]:
        it = "it" if len(selected) == 1 else "one"
        yield f"To go on without {it}, add `--skip {_one_of(selected)}`."


def _one_of(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else "ID"


def foreign_lines(paths: Sequence[str]) -> list[Line]:
    return [f"Differs from RECORD, not by patcher's doing: {some_of(paths)}"] if paths else []
