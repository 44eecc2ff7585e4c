"""The report of `patcher matrix`: a grid for a terminal, as Markdown and as JSON."""

import shlex
import shutil
from collections.abc import Iterator, Sequence

from patcher.engine.outcome import Outcome, State
from patcher.engine.phrases import count
from patcher.report import markdown
from patcher.report.console import Line, Prose, Span, show
from patcher.report.doubts import possible_answers, remarks_on_answers
from patcher.report.grid import Column, Grid, Group, heading_of
from patcher.report.machine import Json, print_json
from patcher.report.setup import Setup
from patcher.report.states import details

_GAP = "  "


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
        headings = [heading_of(group) for group, _ in band]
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
        yield from _problem_lines(outcome, stretch.columns[0])
    warnings = list(grid.warnings())
    for patch, message, first in warnings:
        yield [f"{patch}: ", ("warning", "yellow"), f" in {first}"]
        yield ["  ", Prose(message)]
    if stretches or warnings:
        yield ""
    yield from map(Prose, _closing_lines(grid))


def _problem_lines(outcome: Outcome, column: Column) -> Iterator[Line]:
    """Yield a patch's first problem or, if an answer would clear them, all with that answer."""
    for problem in outcome.problems if outcome.can_be_accepted else outcome.problems[:1]:
        yield ["  ", Prose(problem.message)]
        for line in details(problem, column.diagnoses):
            yield ["    ", *line]
    if outcome.can_be_accepted:
        for remark in remarks_on_answers(outcome):
            yield ["  ", Prose(remark, hang=2)]
        for condition, command in possible_answers([outcome], column.diagnoses, column.arguments):
            yield ["  ", Prose(f"{condition}:", hang=2)]
            yield f"    {command}"


def grid_markdown(grid: Grid) -> str:
    groups = grid.groups()
    rows = []
    for patch in grid.patches:
        cells = [_markdown_cell(group[0], patch) for group in groups]
        rows.append([f"`{patch}`", *cells])
    notes = []
    for column in grid.columns:
        if not column.is_release:
            notes.append(f"- {column.name} is at {markdown.code(column.location)}")
    for stretch in grid.stretches():
        outcome = stretch.first_outcome
        note = f"- `{outcome.id}`: {outcome.state.value} in {stretch.where}"
        if outcome.problems:
            note += f": {markdown.code(outcome.problems[0].message)}"
        notes.append(note)
        if outcome.can_be_accepted:
            column = stretch.columns[0]
            answers = possible_answers([outcome], column.diagnoses, column.arguments)
            for condition, command in answers:
                notes.append(f"  - {condition}: {markdown.code(command)}")
    for patch, message, first in grid.warnings():
        notes.append(f"- `{patch}`: warning in {first}: {markdown.code(message)}")
    lines = markdown.table(["Patch", *map(_markdown_heading, groups)], rows)
    if notes:
        lines += ["", *notes]
    return "\n".join(lines) + "\n"


def grid_json(grid: Grid) -> Json:
    firsts = {}
    for patch in grid.patches:
        firsts[patch] = {
            "drifted": grid.first_version(patch, State.DRIFTED),
            "unsure": grid.first_version(patch, State.UNSURE),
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
        width = max(map(len, [*heading_of(group), *cells]))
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


def _markdown_heading(group: Group) -> str:
    first, last, number = heading_of(group)
    if last:
        return f"{first} {last} ({number})"
    return first


def _markdown_cell(column: Column, patch: str) -> str:
    text, _ = column.cell(patch)
    state = column.state(patch)
    if state and state.fails:
        return f"**{text}**"
    return text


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
