"""Many plans as one grid: a row for each patch, a column for each run of equal releases."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from operator import methodcaller
from typing import Any

from packaging.version import InvalidVersion, Version

from patcher import MAIN_PACKAGE
from patcher.engine.outcome import Outcome, State
from patcher.engine.phrases import count
from patcher.engine.plan import Plan
from patcher.report.console import Line, Span
from patcher.report.machine import plan_json
from patcher.report.states import details, style_of

_GAP = "  "
_ABSENT = "-"
"""The cell of a patch that is switched off, and is not in place there."""


@dataclass(frozen=True)
class Column:
    """What the grid keeps of a plan: a plan itself holds all of a target's sources."""

    location: str
    version: str
    name: str
    """The version, with a number if an earlier column has the same."""
    outcomes: Mapping[str, Outcome]
    report: Mapping[str, Any]

    @property
    def is_local(self) -> bool:
        return self.location != f"{MAIN_PACKAGE}=={self.version}"

    def follows(self, other: "Column") -> bool:
        """Whether the two may be shown as a range. A development build has no place in one."""
        try:
            old, new = Version(other.version), Version(self.version)
        except InvalidVersion:
            return False
        is_dev = old.is_devrelease or new.is_devrelease
        return old < new and self.is_local == other.is_local and not is_dev

    def state(self, patch: str) -> State | None:
        return self.outcomes[patch].state if patch in self.outcomes else None


@dataclass(frozen=True)
class Stretch:
    """Neighbouring targets on which a patch has one failing state, or is upstream."""

    outcome: Outcome
    """On the first of them."""
    columns: Sequence[Column]

    @property
    def where(self) -> str:
        return " ".join(_heading(self.columns)[:2]).strip()


@dataclass(frozen=True)
class Grid:
    columns: tuple[Column, ...] = ()

    def with_plan(self, plan: Plan) -> "Grid":
        column = self._column(plan)
        # A diagnosis may search a whole release, so it is made only where a drift begins.
        before = next((last for last in self.columns[-1:] if column.follows(last)), None)
        drifted = (patch for patch in column.outcomes if column.state(patch) is State.DRIFTED)
        if any(before is None or before.state(patch) is not State.DRIFTED for patch in drifted):
            column = self._column(plan.diagnosed())
        return Grid((*self.columns, column))

    @property
    def ok(self) -> bool:
        return not any(stretch.outcome.fails for stretch in self.stretches())

    @property
    def patches(self) -> list[str]:
        return sorted({patch for column in self.columns for patch in column.outcomes})

    def runs(self) -> list[list[Column]]:
        """The columns, with rising releases that agree on every patch put together."""
        patches = self.patches
        return [
            list(run)
            for series in self._series()
            for _, run in groupby(series, lambda column: list(map(column.state, patches)))
        ]

    def stretches(self) -> Iterator[Stretch]:
        for patch, series in product(self.patches, self._series()):
            for state, group in groupby(series, methodcaller("state", patch)):
                if state and (state.fails or state is State.UPSTREAM):
                    columns = list(group)
                    yield Stretch(columns[0].outcomes[patch], columns)

    def _column(self, plan: Plan) -> Column:
        target = plan.target
        version = target.version(target.package) or "unknown"
        earlier = sum(column.version == version for column in self.columns)
        name = f"{version} ({earlier + 1})" if earlier else version
        outcomes = {outcome.id: outcome for outcome in plan.outcomes if outcome.managed}
        return Column(target.location, version, name, outcomes, plan_json(plan, plan.ok))

    def _series(self) -> list[list[Column]]:
        """The columns, split wherever one is not a later release than the one before."""
        series: list[list[Column]] = []
        for column in self.columns:
            if not (series and column.follows(series[-1][-1])):
                series.append([])
            series[-1].append(column)
        return series


def grid_lines(grid: Grid, width: int) -> Iterator[Line]:
    """For a terminal of that width. Columns that do not fit go in another band below."""
    patches = grid.patches
    margin = max(map(len, patches))
    for band in _bands(grid, width - margin):
        for row in zip(*(_heading(run) for run, _ in band), strict=True):
            if any(row):
                yield _row("", margin, [(text, "bold") for text in row], band)
        for patch in patches:
            yield _row(patch, margin, [_cell(run[0].state(patch)) for run, _ in band], band)
        yield ""
    if legend := [f"{c.name} is at {c.location}" for c in grid.columns if c.is_local]:
        yield from (*legend, "")
    stretches = list(grid.stretches())
    for stretch in stretches:
        outcome = stretch.outcome
        yield [f"{outcome.id}: ", _cell(outcome.state), f" in {stretch.where}"]
        for problem in outcome.problems[:1]:
            yield from (f"  {problem.message}", *(["    ", *line] for line in details(problem)))
    if stretches:
        yield ""
    yield from _verdict(grid)


def grid_markdown(grid: Grid) -> str:
    runs = grid.runs()
    headings = (_heading(run) for run in runs)
    rows = [
        [
            "Patch",
            *(f"{first} {last} ({size})" if last else first for first, last, size in headings),
        ],
        ["---"] * (len(runs) + 1),
        *(
            [f"`{patch}`", *(_marked(run[0].state(patch)) for run in runs)]
            for patch in grid.patches
        ),
    ]
    notes = [f"- {c.name} is at {_code(c.location)}" for c in grid.columns if c.is_local]
    for stretch in grid.stretches():
        outcome = stretch.outcome
        why = f": {_code(outcome.problems[0].message)}" if outcome.problems else ""
        notes.append(f"- `{outcome.id}`: {outcome.state.value} in {stretch.where}{why}")
    table = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*table, *([""] if notes else []), *notes]) + "\n"


def grid_json(grid: Grid) -> dict[str, Any]:
    def first(patch: str, state: State) -> str | None:
        return next((c.version for c in grid.columns if c.state(patch) is state), None)

    firsts = {
        patch: {state.value: first(patch, state) for state in (State.DRIFTED, State.UPSTREAM)}
        for patch in grid.patches
    }
    return {"ok": grid.ok, "targets": [column.report for column in grid.columns], "first": firsts}


_Band = list[tuple[list[Column], int]]
"""Runs that fit side by side, each with its width."""


def _bands(grid: Grid, room: int) -> Iterator[_Band]:
    band: _Band = []
    for run in grid.runs():
        cells = (_cell(run[0].state(patch))[0] for patch in grid.patches)
        width = max(map(len, (*_heading(run), *cells)))
        if band and sum(len(_GAP) + size for _, size in (*band, (run, width))) > room:
            yield band
            band = []
        band.append((run, width))
    yield band


def _row(label: str, margin: int, cells: Sequence[tuple[str, str]], band: _Band) -> Line:
    spans: list[Span] = [label]
    padding = margin - len(label)
    for (text, style), (_, width) in zip(cells, band, strict=True):
        padding += len(_GAP)
        if text:  # so that no line ends in spaces
            spans += [" " * padding, (text, style)]
            padding = 0
        padding += width - len(text)
    return spans


def _heading(run: Sequence[Column]) -> tuple[str, str, str]:
    """The count is there because a range may have been named with gaps."""
    if len(run) == 1:
        return run[0].name, "", ""
    link = "and" if len(run) == 2 else "to"
    return run[0].name, f"{link} {run[-1].name}", count(len(run), "release")


def _cell(state: State | None) -> tuple[str, str]:
    return (state.value, style_of(state)) if state else (_ABSENT, "dim")


def _marked(state: State | None) -> str:
    return f"**{state.value}**" if state and state.fails else _cell(state)[0]


def _code(text: str) -> str:
    """A Markdown code span that nothing in the text can end."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, space = "`" * (longest + 1), " " * bool(longest)
    return f"{fence}{space}{' '.join(text.splitlines())}{space}{fence}"


def _verdict(grid: Grid) -> list[str]:
    targets = count(len(grid.columns), "target")
    failing = [column for column in grid.columns if not column.report["ok"]]
    if not failing:
        return [f"Every patch fits {targets}."]
    first = shlex.quote(failing[0].location)
    return [
        f"Failed on {len(failing)} of {targets}.",
        f"For a full report, run `patcher check` with `--target {first}`.",
    ]
