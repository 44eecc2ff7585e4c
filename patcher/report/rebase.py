"""The report of `patcher rebase`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patcher.authoring.rebase import Rebased
from patcher.engine.outcome import State
from patcher.registry.load import PATCH_FILE
from patcher.registry.patch import Patch
from patcher.report.console import Line, show
from patcher.report.diagnosis import by_hand, diagnoses_of, diagnosis_json, diagnosis_lines
from patcher.report.diffs import file_diff, print_diff
from patcher.report.machine import outcome_json, plan_json, print_json, target_json
from patcher.report.setup import Setup, heading
from patcher.report.states import state_lines


@dataclass(frozen=True)
class RebaseReport:
    setup: Setup
    patch: Patch
    rebased: Rebased
    why_no_base: str
    destination: Path
    is_written: bool

    def print_json(self) -> None:
        rebased = self.rebased
        planned, written = rebased.before, None
        if self.is_written:
            planned, written = rebased.plan, str(self.destination)
        moved = [{"what": step.what, **diagnosis_json(step.diagnosis)} for step in rebased.steps]
        print_json(
            {
                **plan_json(planned, rebased.ok, rebased.diagnoses),
                **self.setup.as_json(),
                "moved": moved,
                "diff": self._diff(),
                "written": written,
                "base": rebased.base_plan and target_json(rebased.base_plan.target),
                "rebased": outcome_json(rebased.outcome, rebased.diagnoses),
            }
        )

    def show(self) -> None:
        base = f"none. {self.why_no_base}".strip(". ")
        if self.rebased.base_plan:
            base = self.rebased.base_plan.target.location
        show([*heading(self.rebased.plan.target, self.setup), [(f"base: {base}", "dim")], ""])
        if self.rebased.steps:
            show([*self._steps(), ""])
            print_diff(self._diff() + "\n")
        show([*self._proof(), "", *self._closing()])

    def _diff(self) -> str:
        name = f"{self.patch.id}/{PATCH_FILE}"
        return "".join(file_diff(name, self.rebased.old.encode(), self.rebased.new.encode()))

    def _steps(self) -> Iterator[Line]:
        for step in self.rebased.steps:
            first, *rest = diagnosis_lines(step.diagnosis)
            yield ["  ", (f"{step.what}: ", "bold"), *first]
            for line in rest:
                yield ["  ", *line]

    def _proof(self) -> Iterator[Line]:
        rebased = self.rebased
        if rebased.steps:
            yield "With this change:"
        yield from state_lines(rebased.plan, rebased.diagnoses)
        if rebased.steps and rebased.base_plan:
            yield "And on the base:"
            yield from state_lines(rebased.base_plan, {})

    def _closing(self) -> Iterator[Line]:
        rebased, path = self.rebased, self.destination
        if not rebased.ok:
            yield "Nothing was written."
            if any(found.wants_base for found in diagnoses_of(rebased.outcome, rebased.diagnoses)):
                yield "A release that it fits may settle this: name one with --base."
            if rebased.outcome.state is State.DRIFTED:
                yield from by_hand(rebased.outcome, rebased.diagnoses)
        elif not rebased.steps:
            yield f"{self.patch.id} has not drifted: there is nothing to rebase."
        elif self.is_written and self.patch.built_in:
            yield f"Wrote {path}, which replaces the built-in patch."
        elif self.is_written:
            yield f"Wrote {path}"
        elif self.patch.built_in:
            yield f"Read the change, then add --write to save it as your own copy, {path}"
        else:
            yield f"Read the change, then add --write to save it as {path}"
