"""Many plans as one grid: a row for each patch, a column for each group of equal releases."""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from operator import methodcaller

from packaging.version import InvalidVersion, Version

from patcher.engine.outcome import Kind, Outcome, Problem, State
from patcher.engine.phrases import count
from patcher.engine.plan import Plan
from patcher.report.console import Line, Prose, Span, show
from patcher.report.machine import Json, plan_json, print_json
from patcher.report.setup import Setup
from patcher.report.states import Diagnoses, details, diagnoses_for, style_of

_GAP = "  "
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
        first, last, _ = _heading(self.columns)
        return f"{first} {last}".strip()


@dataclass(frozen=True)
class Grid:
    columns: tuple[Column, ...] = ()

    def with_plan(self, plan: Plan) -> "Grid":
        """Return the grid with a column for one more target."""
        for warning in self._pending_again(plan):
            plan.add(warning)
        column = self._column(plan, {})
        # A diagnosis may search a whole release, so it is made only where a drift begins.
        if self._begins_a_drift(column):
            column = self._column(plan, diagnoses_for(plan))
        return Grid((*self.columns, column))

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
                    yield Problem(outcome.id, Kind.DOUBT, message)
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
        is_release = target.location == f"{target.package}=={version}"
        outcomes = {outcome.id: outcome for outcome in plan.outcomes if outcome.managed}
        report = plan_json(plan, plan.ok, diagnoses)
        return Column(target.location, version, name, is_release, outcomes, diagnoses, report)

    def _rising(self) -> list[Group]:
        """Return the columns, split wherever one is not a later release than the one before."""
        groups: list[Group] = []
        for column in self.columns:
            if not (groups and column.follows(groups[-1][-1])):
                groups.append([])
            groups[-1].append(column)
        return groups


def print_grid(grid: Grid, setup: Setup, *, as_json: bool, as_markdown: bool) -> None:
    """Print the report of `patcher matrix`."""
    if as_json:
        print_json(grid_json(grid) | setup.as_json())
    elif as_markdown:
        show(grid_markdown(grid).splitlines())
    else:
        show([*setup.lines(), "", *grid_lines(grid, shutil.get_terminal_size().columns)])


def grid_lines(grid: Grid, width: int) -> Iterator[Line]:
    """Yield the grid for a terminal of that width. What does not fit goes in a band below."""
    patches = grid.patches
    margin = max(map(len, patches))
    for band in _bands(grid, width - margin):
        headings = [_heading(group) for group, _ in band]
        for texts in zip(*headings, strict=True):
            if any(texts):
                yield _row("", margin, [(text, "bold") for text in texts], band)
        for patch in patches:
            yield _row(patch, margin, [group[0].cell(patch) for group, _ in band], band)
        yield ""
    others = [column for column in grid.columns if not column.is_release]
    for column in others:
        yield f"{column.name} is at {column.location}"
    if others:
        yield ""
    stretches = list(grid.stretches())
    for stretch in stretches:
        outcome = stretch.first_outcome
        yield [f"{outcome.id}: ", stretch.columns[0].cell(outcome.id), f" in {stretch.where}"]
        if outcome.problems:
            yield ["  ", Prose(outcome.problems[0].message)]
            for line in details(outcome.problems[0], stretch.columns[0].diagnoses):
                yield ["    ", *line]
    warnings = list(grid.warnings())
    for patch, message, first in warnings:
        yield [f"{patch}: ", ("warning", "yellow"), f" in {first}"]
        yield ["  ", Prose(message)]
    if stretches or warnings:
        yield ""
    yield from map(Prose, _closing_lines(grid))


def grid_markdown(grid: Grid) -> str:
    groups = grid.groups()
    rows = [["Patch", *map(_markdown_heading, groups)], ["---"] * (len(groups) + 1)]
    for patch in grid.patches:
        cells = [_markdown_cell(group[0], patch) for group in groups]
        rows.append([f"`{patch}`", *cells])
    notes = []
    for column in grid.columns:
        if not column.is_release:
            notes.append(f"- {column.name} is at {_code(column.location)}")
    for stretch in grid.stretches():
        outcome = stretch.first_outcome
        note = f"- `{outcome.id}`: {outcome.state.value} in {stretch.where}"
        if outcome.problems:
            note += f": {_code(outcome.problems[0].message)}"
        notes.append(note)
    for patch, message, first in grid.warnings():
        notes.append(f"- `{patch}`: warning in {first}: {_code(message)}")
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if notes:
        lines += ["", *notes]
    return "\n".join(lines) + "\n"


def grid_json(grid: Grid) -> Json:
    firsts = {}
    for patch in grid.patches:
        firsts[patch] = {
            "drifted": grid.first_version(patch, State.DRIFTED),
            "upstream": grid.first_version(patch, State.UPSTREAM),
        }
    return {
        "ok": grid.ok,
        "targets": [column.report for column in grid.columns],
        "first": firsts,
        "warnings": [
            f"{patch}: in {first}: {message}" for patch, message, first in grid.warnings()
        ],
    }


_Band = list[tuple[Group, int]]
"""Groups that fit side by side, each with its width."""


def _bands(grid: Grid, room: int) -> Iterator[_Band]:
    band: _Band = []
    used = 0
    for group in grid.groups():
        cells = [group[0].cell(patch)[0] for patch in grid.patches]
        width = max(map(len, [*_heading(group), *cells]))
        if band and used + len(_GAP) + width > room:
            yield band
            band, used = [], 0
        band.append((group, width))
        used += len(_GAP) + width
    yield band


def _row(label: str, margin: int, cells: Sequence[tuple[str, str]], band: _Band) -> Line:
    spans: list[Span] = [label]
    # Padding is written only in front of text, so that no line ends in spaces.
    padding = margin - len(label)
    for (text, style), (_, width) in zip(cells, band, strict=True):
        padding += len(_GAP)
        if text:
            spans += [" " * padding, (text, style)]
            padding = 0
        padding += width - len(text)
    return spans


def _heading(group: Group) -> tuple[str, str, str]:
    """Return a group's first release, its last, and their number, as a range may have gaps."""
    first, last = group[0].name, group[-1].name
    if len(group) == 1:
        return first, "", ""
    if len(group) == 2:
        return first, f"and {last}", "2 releases"
    return first, f"to {last}", f"{len(group)} releases"


def _markdown_heading(group: Group) -> str:
    first, last, number = _heading(group)
    if last:
        return f"{first} {last} ({number})"
    return first


def _markdown_cell(column: Column, patch: str) -> str:
    text, _ = column.cell(patch)
    state = column.state(patch)
    if state and state.fails:
        return f"**{text}**"
    return text


def _code(text: str) -> str:
    """Return a Markdown code span that nothing in the text can end."""
    text = " ".join(text.splitlines())
    longest = max(map(len, re.findall("`+", text)), default=0)
    if longest:
        text = f" {text} "
    fence = "`" * (longest + 1)
    return fence + text + fence


def _closing_lines(grid: Grid) -> list[str]:
    targets = count(len(grid.columns), "target")
    failing = [column for column in grid.columns if not column.report["ok"]]
    if not failing:
        return [f"Every patch fits {targets}."]
    first = shlex.quote(failing[0].location)
    return [
        f"Failed on {len(failing)} of {targets}.",
        f"For a full report, run `patcher check` with `--target {first}`.",
    ]
