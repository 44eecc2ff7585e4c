"""Under GitHub Actions: a failure as an annotation on the patch's file, and the job summary."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from patcher.engine.outcome import Outcome
from patcher.engine.plan import Plan
from patcher.engine.sites.finding import Finding
from patcher.registry.patch import Edit, Need, Patch
from patcher.report.console import plain, show
from patcher.report.states import details

if TYPE_CHECKING:
    from patcher.report.grid import Grid

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotate_plan(plan: Plan, *, ok: bool, stdout_is_data: bool) -> None:
    """Annotate each patch that fails or, if the plan fits and is not `ok`, that has work left."""
    if ok or not _in_actions():
        return
    failures = []
    for outcome in plan.outcomes:
        if outcome.fails or (plan.ok and outcome.state.has_work):
            failures.append((outcome, plan.target.location))
    _annotate(failures, stdout_is_data)


def annotate_grid(grid: "Grid", *, stdout_is_data: bool) -> None:
    """Annotate each stretch of releases on which a patch fails."""
    if not _in_actions():
        return
    failures = []
    for stretch in grid.stretches():
        if stretch.first_outcome.fails:
            failures.append((stretch.first_outcome, stretch.where))
    _annotate(failures, stdout_is_data)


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


def _annotate(failures: Sequence[tuple[Outcome, str]], stdout_is_data: bool) -> None:
    """Print a workflow command for each outcome and the target that it is about."""
    # The runner reads commands from both streams.
    stream = sys.stdout
    if stdout_is_data:
        stream = sys.stderr
    show([_command(outcome, where) for outcome, where in failures], stream)


def _command(outcome: Outcome, where: str) -> str:
    properties = {}
    if outcome.patch:
        properties["file"] = _shown(outcome.patch.path)
        properties["line"] = str(_line(outcome.patch, outcome.problems))
    properties["title"] = f"{outcome.id}: {outcome.state.value} in {where}"
    lines = []
    for problem in outcome.problems:
        lines += [problem.message, *map(plain, details(problem))]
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


def _line(patch: Patch, finding: Finding | None) -> int:
    """That of the `[[edit]]` or `[[need]]` that missed, else the first."""
    tables: dict[str, Sequence[Edit | Need]] = {"edit": patch.edits, "need": patch.needs}
    for table, parts in tables.items():
        for position, part in enumerate(parts):
            if finding and finding.shape in part.shapes:
                with suppress(OSError, IndexError):
                    return _header_lines(patch.path, table)[position]
    return 1


def _header_lines(path: Path, table: str) -> list[int]:
    header = re.compile(rf"\s*\[\[\s*{table}\s*\]\]".encode())
    return [n for n, line in enumerate(path.read_bytes().splitlines(), 1) if header.match(line)]
