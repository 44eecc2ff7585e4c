"""Under GitHub Actions: a failure as an annotation on the patch's file, and the job summary."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from patcher.engine.outcome import Outcome, Problem
from patcher.engine.plan import Plan
from patcher.registry.patch import Part, Patch
from patcher.report.console import plain, show
from patcher.report.states import Diagnoses, details

if TYPE_CHECKING:
    from patcher.report.grid import Grid

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotate_plan(plan: Plan, diagnoses: Diagnoses, *, ok: bool, stdout_is_data: bool) -> None:
    """Annotate each patch that fails or, if the plan fits and is not `ok`, that has work left."""
    if ok or not _in_actions():
        return
    commands = []
    for outcome in plan.outcomes:
        if outcome.fails or (plan.ok and outcome.state.has_work):
            commands.append(_command(outcome, diagnoses, plan.target.location))
    _print_commands(commands, stdout_is_data)


def annotate_grid(grid: "Grid", *, stdout_is_data: bool) -> None:
    """Annotate each stretch of releases on which a patch fails."""
    if not _in_actions():
        return
    commands = []
    for stretch in grid.stretches():
        if stretch.first_outcome.fails:
            diagnoses = stretch.columns[0].diagnoses
            commands.append(_command(stretch.first_outcome, diagnoses, stretch.where))
    _print_commands(commands, stdout_is_data)


def add_to_summary(title: str, markdown: str) -> None:
    """Add a section to the job's summary, if there is one."""
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"\n### {title}\n\n{markdown}")
        except OSError as error:
            show([f"Cannot write the job summary {summary}: {error.strerror}."], sys.stderr)


def _in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _print_commands(commands: Sequence[str], stdout_is_data: bool) -> None:
    # The runner reads commands from both streams.
    if stdout_is_data:
        show(commands, sys.stderr)
    else:
        show(commands)


def _command(outcome: Outcome, diagnoses: Diagnoses, where: str) -> str:
    """Return the workflow command that annotates an outcome on the target `where`."""
    properties = {}
    if outcome.patch:
        properties["file"] = _shown(outcome.patch.path)
        properties["line"] = str(_line(outcome.patch, outcome.problems))
    properties["title"] = f"{outcome.id}: {outcome.state.value} in {where}"
    lines = []
    for problem in outcome.problems or outcome.warnings:
        lines += [problem.message, *map(plain, details(problem, diagnoses))]
    message = "\n".join(lines) or "`patcher apply` has work left to do."
    listed = ",".join(f"{key}={text.translate(_IN_PROPERTY)}" for key, text in properties.items())
    return f"::error {listed}::{message.translate(_IN_MESSAGE)}"


def _shown(path: Path) -> str:
    """Return a file's path in the repository, which is how GitHub places an annotation."""
    root = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    path = path.resolve()
    if path.is_relative_to(root):
        path = path.relative_to(root)
    return path.as_posix()


def _line(patch: Patch, problems: Sequence[Problem]) -> int:
    """Return the line of the `[[edit]]` or `[[need]]` that has the first problem, or else 1."""
    tables: dict[str, Sequence[Part]] = {"edit": patch.edits, "need": patch.needs}
    for table, parts in tables.items():
        if problems and problems[0].part in parts:
            with suppress(OSError, IndexError):
                return _header_lines(patch.path, table)[parts.index(problems[0].part)]
    return 1


def _header_lines(path: Path, table: str) -> list[int]:
    header = re.compile(rf"\s*\[\[\s*{table}\s*\]\]".encode())
    lines = path.read_bytes().splitlines()
    return [number for number, line in enumerate(lines, 1) if header.match(line)]
