"""Many plans as one grid: a row for each patch, a column for each group of equal releases."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, product
from operator import methodcaller

from packaging.version import InvalidVersion, Version

from patcher.engine.outcome import Kind, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.report.doubts import Diagnoses
from patcher.report.machine import Json, plan_json
from patcher.report.setup import is_release, quoted
from patcher.report.states import diagnoses_for, style_of

_ABSENT = "-"
"""The cell of a patch that is switched off, and is not in place there."""


@dataclass(frozen=True)
class Column:
    """What the grid keeps of a plan. The plan itself would hold all of its target's sources."""

    location: str
    version: str
    name: str
    """The version, with a number if an earlier column has the same."""
    is_release: bool
    outcomes: Mapping[str, Outcome]
    diagnoses: Diagnoses
    report: Json
    arguments: tuple[str, ...]
    """The options that a command for this target needs."""

    def follows(self, other: "Column") -> bool:
        """Return whether this is a later release, so that the two may be shown as a range."""
        try:
            old, new = Version(other.version), Version(self.version)
        except InvalidVersion:
            return False
        is_dev = old.is_devrelease or new.is_devrelease
        return old < new and self.is_release == other.is_release and not is_dev

    def state(self, patch: str) -> State | None:
        if patch in self.outcomes:
            return self.outcomes[patch].state
        return None

    def cell(self, patch: str) -> tuple[str, str]:
        """Return the text and the style of a patch's cell."""
        if patch not in self.outcomes:
            return _ABSENT, "dim"
        outcome = self.outcomes[patch]
        text = outcome.state.value
        if outcome.is_upstream_in_part and not outcome.problems:
            text += ", part upstream"
        return text, style_of(outcome.state)


Group = list[Column]
"""Neighbouring columns that are shown as one."""


@dataclass(frozen=True)
class Stretch:
    """Neighbouring targets on which a patch has one failing state, or is upstream."""

    first_outcome: Outcome
    columns: Group

    @property
    def where(self) -> str:
        first, last, _ = heading_of(self.columns)
        return f"{first} {last}".strip()


@dataclass(frozen=True)
class Grid:
    columns: tuple[Column, ...] = ()
    arguments: tuple[str, ...] = ()
    """The options that a suggested command must repeat."""

    def with_plan(self, plan: Plan) -> "Grid":
        """Return the grid with a column for one more target."""
        for warning in self._pending_again(plan):
            plan.add(warning)
        column = self._column(plan, {})
        # A diagnosis may search a whole release, so it is made only where a drift begins.
        if self._begins_a_drift(column):
            column = self._column(plan, diagnoses_for(plan))
        return Grid((*self.columns, column), self.arguments)

    @property
    def ok(self) -> bool:
        return all(column.report["ok"] for column in self.columns)

    @property
    def patches(self) -> list[str]:
        ids: set[str] = set()
        for column in self.columns:
            ids.update(column.outcomes)
        return sorted(ids)

    def groups(self) -> list[Group]:
        """Return the columns, with rising releases that agree on every patch put together."""
        patches = self.patches
        groups = []
        for rising in self._rising():
            for _, group in groupby(rising, lambda column: list(map(column.cell, patches))):
                groups.append(list(group))
        return groups

    def stretches(self) -> Iterator[Stretch]:
        for patch, rising in product(self.patches, self._rising()):
            for state, group in groupby(rising, methodcaller("state", patch)):
                if state and (state.fails or state is State.UPSTREAM):
                    columns = list(group)
                    yield Stretch(columns[0].outcomes[patch], columns)

    def first_version(self, patch: str, state: State) -> str | None:
        """Return the version of the first target on which a patch has a state."""
        for column in self.columns:
            if column.state(patch) is state:
                return column.version
        return None

    def warnings(self) -> Iterator[tuple[str, str, str]]:
        """Yield each warning once: its patch, its message, and the first target that has it."""
        seen = set()
        for column in self.columns:
            for outcome in column.outcomes.values():
                for warning in outcome.warnings:
                    if (outcome.id, warning.message) not in seen:
                        seen.add((outcome.id, warning.message))
                        yield outcome.id, warning.message, column.name

    def _pending_again(self, plan: Plan) -> Iterator[Problem]:
        """Warn of each patch that would go in again, though an earlier release had it upstream."""
        column = self._column(plan, {})
        for outcome in plan.outcomes:
            if outcome.state is not State.PENDING:
                continue
            for earlier in self.columns:
                if earlier.state(outcome.id) is State.UPSTREAM and column.follows(earlier):
                    message = (
                        f"it was upstream in {earlier.version}, and is pending again. Unless "
                        f'upstream took the fix out, add `merged = "{earlier.version}"`'
                    )
                    yield Problem(outcome.id, Kind.WARNING, message)
                    break

    def _begins_a_drift(self, column: Column) -> bool:
        continues = bool(self.columns) and column.follows(self.columns[-1])
        for patch in column.outcomes:
            was_drifted = continues and self.columns[-1].state(patch) is State.DRIFTED
            if column.state(patch) is State.DRIFTED and not was_drifted:
                return True
        return False

    def _column(self, plan: Plan, diagnoses: Diagnoses) -> Column:
        target = plan.target
        version = target.version(target.package) or "unknown"
        name = version
        if earlier := sum(column.version == version for column in self.columns):
            name += f" ({earlier + 1})"
        outcomes = {outcome.id: outcome for outcome in plan.outcomes if outcome.managed}
        arguments = (*self.arguments, f"--target {quoted(target.location)}")
        report = plan_json(plan, plan.ok, diagnoses, arguments)
        return Column(
            target.location,
            version,
            name,
            is_release(target),
            outcomes,
            diagnoses,
            report,
            arguments,
        )

    def _rising(self) -> list[Group]:
        """Return the columns, split wherever one is not a later release than the one before."""
        groups: list[Group] = []
        for column in self.columns:
            if not (groups and column.follows(groups[-1][-1])):
                groups.append([])
            groups[-1].append(column)
        return groups


def heading_of(group: Group) -> tuple[str, str, str]:
    """Return a group's first release, its last, and their number, as a range may have gaps."""
    first, last = group[0].name, group[-1].name
    if len(group) == 1:
        return first, "", ""
    if len(group) == 2:
        return first, f"and {last}", "2 releases"
    return first, f"to {last}", f"{len(group)} releases"
