"""The questions that a plan has for a person, and which of them have been answered.

An answer is filed under a key. That is a digest of the patch, of the question, and of the code
that the question is about, so the answer lapses when any of the three changes.
"""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from patcher.engine.outcome import Goal, Kind, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.subjects import Subject, digest_of, fact, whole_file
from patcher.engine.touched import code_with_the_fix, touched_code
from patcher.registry.patch import Answer, Patch
from patcher.syntax.source import Source
from patcher.syntax.text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEY_LENGTH = 16
_HAS_THE_FIX = "whether this code has the fix"
_LINE_NUMBER = re.compile(r"(?<=\w):\d+\b")


def answers_for(
    plan: Plan, why: str = "", ids: Collection[str] | None = None, *, everything: bool = False
) -> list[Answer]:
    """Return the answers that let the unsure patches of a plan go on, or only those in `ids`.

    These are the answers of someone who has just worked on the code. With `everything`, objections
    to new code and doubts about the target are answered too.
    """
    kinds = {Kind.DOUBT, Kind.MERGED}
    if everything:
        kinds |= {Kind.BAD_CODE, Kind.TARGET}
    answers = {}
    for outcome in plan.outcomes:
        if outcome.can_be_accepted and (ids is None or outcome.id in ids):
            for problem in outcome.problems:
                if problem.kind in kinds:
                    answer = answer_to(problem, plan)
                    answers[answer.key] = replace(answer, why=why)
    return list(answers.values())


def upstream_answers_for(plan: Plan, why: str, ids: Collection[str]) -> list[Answer]:
    """Return the answers which say that this code has the fix of each patch that it stops.

    A patch that goes in only because a person took upstream's code for something else counts too.
    """
    answers = []
    for outcome in plan.outcomes:
        was_unsure = any(problem.kind is Kind.MERGED for problem in outcome.accepted)
        is_open = can_be_called_upstream(outcome) or (was_unsure and not outcome.skip_reason)
        if is_open and outcome.id in ids:
            answers.append(replace(upstream_answer(outcome, plan), why=why))
    return answers


def answer_to(problem: Problem, plan: Plan) -> Answer:
    """Return the answer that clears a doubt or an objection."""
    question = problem.question or _LINE_NUMBER.sub("", problem.message)
    subjects = problem.about or touched_code(plan, plan.by_id[problem.patch], problem)
    return _answer(plan, problem.patch, question, subjects)


def upstream_answer(outcome: Outcome, plan: Plan) -> Answer:
    """Return the answer which says that the code of a plan's target has a patch's fix."""
    subjects = touched_code(plan, outcome) + code_with_the_fix(plan, outcome)
    for doubt in (*outcome.doubts, *outcome.problems, *outcome.accepted):
        if doubt.kind is Kind.MERGED:
            subjects += doubt.about
        elif doubt.kind in (Kind.NEED, Kind.TRIPWIRE):  # The edits themselves may fit as before.
            subjects += fact("what it needs", _LINE_NUMBER.sub("", doubt.message))
    return replace(_answer(plan, outcome.id, _HAS_THE_FIX, subjects), upstream=True)


def can_be_called_upstream(outcome: Outcome) -> bool:
    """Say whether a patch fails on the code in a way that upstream's own fix would explain."""
    fails_on_code = any(problem.kind is not Kind.TARGET for problem in outcome.problems)
    return fails_on_code and outcome.state in (State.UNSURE, State.DRIFTED)


def clear_answered(plan: Plan) -> None:
    """Take each doubt and objection that has an answer out of its patch's way."""
    for outcome, patch in _with_answers(plan):
        by_key = {answer.key: answer for answer in patch.answers}
        for problem in (*outcome.problems, *outcome.doubts):
            if problem.can_be_accepted and (answer := by_key.get(answer_to(problem, plan).key)):
                outcome.accept(problem, answer)


def said_to_be_upstream(plan: Plan) -> dict[str, Answer]:
    """Return each patch of which someone has said that this very code has its fix."""
    said = {}
    for outcome, patch in _with_answers(plan):
        by_key = {answer.key: answer for answer in patch.answers if answer.upstream}
        if by_key and (answer := by_key.get(upstream_answer(outcome, plan).key)):
            said[outcome.id] = answer
    return said


def raise_doubts(plan: Plan) -> None:
    """Make each doubt that has no answer a problem, and recall the answers that have lapsed."""
    for outcome in plan.outcomes:
        outcome.raise_doubts()
    for outcome, patch in _with_answers(plan):
        outcome.lapsed = list(_lapsed(plan, outcome, patch))


def _lapsed(plan: Plan, outcome: Outcome, patch: Patch) -> Iterator[Answer]:
    """Yield the last answer that was given to each of the questions that a patch has now."""
    questions = [answer_to(p, plan).doubt for p in outcome.problems if p.can_be_accepted]
    if can_be_called_upstream(outcome):
        questions.append(_HAS_THE_FIX)
    last = {answer.doubt: answer for answer in patch.answers}
    return (last[question] for question in dict.fromkeys(questions) if question in last)


def _with_answers(plan: Plan) -> Iterator[tuple[Outcome, Patch]]:
    for outcome in plan.outcomes:
        if outcome.goal is Goal.APPLY and outcome.patch and outcome.patch.answers:
            yield outcome, outcome.patch


def _answer(plan: Plan, patch: str, question: str, subjects: Iterable[Subject]) -> Answer:
    ordered = sorted(set(subjects))
    code = [[subject.name, subject.digest] for subject in ordered]
    key = digest_of([patch, _content_of(plan.as_loaded[patch]), question, code])[:_KEY_LENGTH]
    names = tuple(dict.fromkeys(subject.name for subject in ordered))
    package = plan.target.package
    target = f"{package} {plan.target.version(package) or ''}".strip()
    return Answer(key, patch, question, names, target)


def _content_of(patch: Patch) -> list[object]:
    """Return what a patch says, without its comments, its layout and its line ends."""
    content: list[object] = [tomllib.loads(patch.toml), patch.merged]
    for diff in (*patch.diffs, *patch.outside):
        hunks = [[hunk.lines, hunk.has_context or hunk.row] for hunk in diff.hunks]
        content.append([diff.file, diff.kind, diff.origin, hunks])
    files = {**patch.helpers, **{whole.file: whole.content for whole in patch.files}}
    for name, data in sorted(files.items()):
        content.append([name, whole_file(Source(name, decode(name, data)[0]))[0].digest])
    return content
