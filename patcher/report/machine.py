"""Reports as programs read them: one JSON object."""

import json
import sys
from collections.abc import Sequence

from patcher.engine.outcome import Outcome, Problem
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.registry.patch import Answer
from patcher.report.console import Prose, show
from patcher.report.doubts import Diagnoses, possible_answers
from patcher.report.states import state_of

FORMAT = 1

Json = dict[str, object]


def print_json(report: Json) -> None:
    """Print a report, with the number of its format."""
    sys.stdout.write(json.dumps({"format": FORMAT, **report}, indent=1) + "\n")
    sys.stdout.flush()


def plan_json(
    plan: Plan,
    ok: bool,
    diagnoses: Diagnoses,
    arguments: Sequence[str] = (),
    *,
    written: bool = False,
) -> Json:
    """Return a plan's report. `arguments` are the options that a suggested command repeats."""
    patches = [outcome_json(each, diagnoses, arguments, written=written) for each in plan.outcomes]
    return {
        "format": FORMAT,
        "ok": ok,
        "target": target_json(plan.target),
        "patches": patches,
        "warnings": warnings_json(plan),
        "left_out": [{"id": name, "why": why} for name, why in plan.left_out.items()],
    }


def warnings_json(plan: Plan) -> list[str]:
    return [f"{warning.patch}: {warning.message}" for warning in plan.warnings]


def print_error(message: str, *, as_json: bool) -> None:
    """Print an error for people, and also as a report if JSON was asked for."""
    show([[("error: ", "bold red"), Prose(message, hang=2)]], sys.stderr)
    if as_json:
        print_json({"ok": False, "error": message, "target": None, "patches": []})


def target_json(target: Target) -> Json:
    return {"path": target.location, "version": target.version(target.package)}


def outcome_json(
    outcome: Outcome, diagnoses: Diagnoses, arguments: Sequence[str] = (), *, written: bool = False
) -> Json:
    answers = possible_answers([outcome], diagnoses, arguments)
    return {
        "id": outcome.id,
        "state": state_of(outcome, written).value,
        "selected": outcome.selected,
        "changed": written and outcome.has_work,
        "detail": outcome.detail,
        "sites": [vars(site) for site in outcome.sites],
        "problems": [_problem_json(problem, diagnoses) for problem in outcome.problems],
        "warnings": [_problem_json(warning, {}) for warning in outcome.warnings],
        "answers": [{"if": when, "command": command} for when, command in answers],
        "accepted": [answer_json(answer) for answer in outcome.accepted.values()],
        "lapsed": [answer_json(answer) for answer in outcome.lapsed],
        "upstream_in_part": outcome.is_upstream_in_part,
    }


def answer_json(answer: Answer) -> Json:
    return dict(vars(answer))


def _problem_json(problem: Problem, diagnoses: Diagnoses) -> Json:
    shown: Json = {"message": problem.message, "lines": problem.lines}
    shown["doubt"] = problem.kind.is_doubt
    shown["can_accept"] = problem.can_be_accepted
    if problem in diagnoses:
        from patcher.report.diagnosis import diagnosis_json

        shown["diagnosis"] = diagnosis_json(diagnoses[problem])
    return shown
