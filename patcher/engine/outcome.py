"""What a plan says of each patch."""

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from patcher.engine.sites.finding import Finding
from patcher.registry.patch import Patch, Tripwire

if TYPE_CHECKING:
    from patcher.drift.result import Diagnosis


class State(str, Enum):
    PENDING = "pending"
    APPLIED = "applied"
    OUTDATED = "outdated"
    UNWANTED = "unwanted"
    UPSTREAM = "upstream"
    UNAFFECTED = "unaffected"
    DRIFTED = "drifted"
    DAMAGED = "damaged"
    CONFLICT = "conflict"

    @property
    def fails(self) -> bool:
        return self in (State.DRIFTED, State.DAMAGED, State.CONFLICT)

    @property
    def has_work(self) -> bool:
        return self in (State.PENDING, State.OUTDATED, State.UNWANTED)


@dataclass(frozen=True)
class Problem:
    state: State
    message: str
    lines: tuple[str, ...] = ()
    """To show under the message, as they are."""
    finding: Finding | None = None
    """The anchor that missed, for a drifted patch."""
    tripwire: Tripwire | None = None
    diagnosis: "Diagnosis | None" = None
    """Only in a plan that is `diagnosed`."""


@dataclass(frozen=True)
class SiteCount:
    edit: str
    file: str
    line: int | None
    expected: int
    found: int


@dataclass(frozen=True)
class Outcome:
    id: str
    state: State
    selected: bool
    managed: bool
    """Whether the run is about it: selected, or to be taken out. Others are only reported."""
    patch: Patch | None = None
    """None for one that is in place but not in the registry."""
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    sites: tuple[SiteCount, ...] = ()
    settles_as: State = State.APPLIED
    """The state of a selected patch once the plan is written."""
    changed: bool = False
    """Whether this run has written or removed it."""

    @property
    def fails(self) -> bool:
        return self.managed and self.state.fails

    @property
    def detail(self) -> str:
        return "; ".join([*(problem.message for problem in self.problems), *self.notes])
