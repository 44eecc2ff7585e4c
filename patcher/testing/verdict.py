"""What the runs of a test say of its patch."""

import re
from dataclasses import dataclass, field
from enum import Enum

from patcher.engine.outcome import Outcome
from patcher.registry.paths import OWN_FOLDER
from patcher.testing.process import Ended

_MISSES_A_HELPER = re.compile(rf"(ModuleNotFound|Import)Error: .*'\w+\.{OWN_FOLDER}['.]")


class Verdict(str, Enum):
    PROVED = "proved"
    UNNEEDED = "unneeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    UNTESTED = "untested"

    @property
    def fails(self) -> bool:
        return self in (Verdict.UNNEEDED, Verdict.FAILED)


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str = ""
    output: str = ""
    """The end of the output of the process that failed."""


@dataclass(frozen=True)
class Result:
    """All that was found out about one patch."""

    outcome: Outcome
    finding: Finding
    notes: list[str] = field(default_factory=list)


def of_pair(with_patch: Ended, without: Ended, timeout: float) -> Finding:
    """Judge a patch that can go in."""
    if not (with_patch.passed or with_patch.skipped):
        message = "the test fails with the patch"
        if without.passed:
            message += ", and passes without it"
        return _failed(message, with_patch)
    if without.passed:
        return _UNNEEDED
    if with_patch.skipped or without.skipped:
        return skipped(with_patch if with_patch.skipped else without)
    if _MISSES_A_HELPER.match(without.failure.message):
        return _failed("the test imports the patch's helper, so it shows no effect", without)
    # A hang may be the fault itself. But a test that only just ends in time proves nothing by it.
    if without.status is None and with_patch.seconds > timeout / 2:
        return _failed("the test is too slow to tell from a hang, so raise --timeout", without)
    return Finding(Verdict.PROVED, f"without it: {without.failure.message}")


def of_unnecessary(outcome: Outcome, without: Ended) -> Finding:
    """Judge a patch that is `upstream` or `unaffected`."""
    state = outcome.state.value
    if without.passed:
        return Finding(Verdict.PROVED, f"it is {state}, and the test passes")
    if without.skipped:
        return skipped(without)
    return _failed(f"it is said to be {state}, but the test fails", without)


def of_misfit(outcome: Outcome, without: Ended | None) -> Finding:
    """Judge a patch that cannot go in. `without` is None if it has no test."""
    message = f"it is {outcome.state.value}, so it cannot be run"
    if without is None or without.skipped:
        return Finding(Verdict.FAILED, message)
    if without.passed:
        return _UNNEEDED
    return _failed(f"{message}, and the test fails without it", without)


def skipped(ended: Ended) -> Finding:
    """Return the finding for a test that has skipped. Its last line says why."""
    return Finding(Verdict.SKIPPED, ended.failure.output.rpartition("\n")[2])


_UNNEEDED = Finding(Verdict.UNNEEDED, "the test passes without the patch")


def _failed(message: str, ended: Ended) -> Finding:
    return Finding(Verdict.FAILED, f"{message}: {ended.failure.message}", ended.failure.output)
