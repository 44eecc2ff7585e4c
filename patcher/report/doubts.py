"""What reports say of doubts: the answers so far, and the command for each answer."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from patcher.engine.outcome import Fit, Kind, Outcome, Problem, State
from patcher.engine.phrases import one_line
from patcher.engine.questions import can_be_called_upstream
from patcher.report.console import Line, Prose

if TYPE_CHECKING:
    from patcher.drift.candidates import Diagnosis

Diagnoses = Mapping[Problem, "Diagnosis"]


def remarks_on_answers(outcome: Outcome) -> Iterator[str]:
    """Yield a line for each answer that holds, and for each that has lapsed."""
    for answer in dict.fromkeys(outcome.accepted.values()):
        yield f"accepted: {one_line(answer.why or answer.doubt)}"
    for answer in outcome.lapsed:
        accepted = "accepted as upstream" if answer.upstream else "accepted"
        reason = f"The reason was: {one_line(answer.why)}" if answer.why else "No reason was given."
        yield (
            f"it was {accepted} on {one_line(answer.target) or 'another target'}, but the patch or "
            f"the code differs now. {reason}"
        )


def answer_lines(
    outcomes: Sequence[Outcome], diagnoses: Diagnoses, arguments: Sequence[str]
) -> Iterator[Line]:
    """Yield each answer that can be given, with its command on a line of its own."""
    for condition, command in possible_answers(outcomes, diagnoses, arguments):
        yield Prose(f"{condition}:", hang=2)
        yield f"  {command}"


def answer_sentences(outcome: Outcome, diagnoses: Diagnoses, arguments: Sequence[str]) -> list[str]:
    """Return a patch's lapsed answers and the possible ones, for a report that has no layout."""
    possible = possible_answers([outcome], diagnoses, arguments)
    return [*remarks_on_answers(outcome), *(f"{when}: `{command}`" for when, command in possible)]


def possible_answers(
    outcomes: Sequence[Outcome], diagnoses: Diagnoses, arguments: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield what a person may find to be true, each with the command that records it."""

    def command(answered: Sequence[Outcome], *flags: str) -> str:
        words = [outcome.id for outcome in answered]
        for outcome in answered:
            words += _assignments(outcome)
        return " ".join(["patcher accept", *words, *flags, *arguments])

    of_target = []
    for outcome in filter(lambda outcome: outcome.fails, outcomes):
        kinds = {problem.kind for problem in outcome.problems}
        if kinds == {Kind.TARGET}:
            of_target.append(outcome)
            continue
        if outcome.can_be_accepted:
            yield _condition(outcome), command([outcome])
        if can_be_called_upstream(outcome) and _may_be_upstream(outcome, diagnoses):
            yield f"If this code has the fix of {outcome.id}", command([outcome], "--upstream")
    if of_target:
        yield "If that does not change the code that is patched", command(of_target)


def _assignments(outcome: Outcome) -> Iterator[str]:
    """Yield a `--set` for each parameter that is not at its default."""
    patch = outcome.patch
    for name, value in patch.values.items() if patch else ():
        if patch and value != patch.parameters[name].default:
            text = int(value) if isinstance(value, bool) else value
            yield f"--set {shlex.quote(f'{patch.id}.{name}={text}')}"


def _condition(outcome: Outcome) -> str:
    """Return what must be true for a patch to go on as it is planned."""
    if outcome.skip_reason:
        return f"If {outcome.id} is not needed here all the same"
    if outcome.state is State.DRIFTED:
        return f"If the new code of {outcome.id} is right all the same"
    if any(problem.kind is Kind.MERGED for problem in outcome.problems):
        return f"If {outcome.id} is right as it is, and is to go in"
    return f"If {outcome.id} has its effect all the same"


def _may_be_upstream(outcome: Outcome, diagnoses: Diagnoses) -> bool:
    """Say whether `--upstream` is worth suggesting, and would change more than a plain answer."""
    if outcome.skip_reason:
        return False
    if any(p.kind is Kind.MERGED or p.is_final for p in outcome.problems):
        return True
    if outcome.state is State.DRIFTED:  # That an anchor misses is no sign of a fix.
        return any(diagnoses[p].looks_fixed for p in outcome.problems if p in diagnoses)
    return any(match.fit is not Fit.SITES for match in outcome.matches)
