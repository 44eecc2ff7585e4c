"""Reports as programs read them: one JSON object."""

import json
import sys
from typing import Any

from patcher.engine.outcome import Outcome, Problem
from patcher.engine.plan import Plan
from patcher.engine.target import Target

FORMAT = 1


def print_json(report: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps({"format": FORMAT, **report}, indent=1) + "\n")
    sys.stdout.flush()


def plan_json(plan: Plan, ok: bool) -> dict[str, Any]:
    patches = list(map(outcome_json, plan.outcomes))
    return {"format": FORMAT, "ok": ok, "target": target_json(plan.target), "patches": patches}


def error_json(message: str) -> dict[str, Any]:
    return {"ok": False, "error": message, "target": None, "patches": []}


def target_json(target: Target) -> dict[str, Any]:
    return {"path": target.location, "version": target.version(target.package)}


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "id": outcome.id,
        "state": outcome.state.value,
        "selected": outcome.selected,
        "changed": outcome.changed,
        "detail": outcome.detail,
        "sites": [vars(site) for site in outcome.sites],
        "problems": list(map(_problem_json, outcome.problems)),
    }


def _problem_json(problem: Problem) -> dict[str, Any]:
    shown: dict[str, Any] = {"message": problem.message, "lines": problem.lines}
    if problem.diagnosis:
        from patcher.report.diagnosis import diagnosis_json

        shown["diagnosis"] = diagnosis_json(problem.diagnosis)
    return shown
