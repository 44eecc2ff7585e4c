"""Under GitHub Actions: a failure as an annotation on the patch's file, and the job summary."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from patcher.engine.outcome import Match, Outcome
from patcher.engine.plan import Plan
from patcher.registry.patch import Edit, Need, Patch
from patcher.report.console import plain, show
from patcher.report.states import details

if TYPE_CHECKING:
    from patcher.report.grid import Grid

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotate_plan(plan: Plan, *, ok: bool, stdout_is_data: bool) -> None:
    """A plan that fits and yet is not `ok` has work left, where none was allowed."""
    if ok or not _in_actions():
        return
    blamed = [o for o in plan.outcomes if (o.state.has_work if plan.ok else o.fails)]
    _annotate(((outcome, plan.target.location) for outcome in blamed), stdout_is_data)


def annotate_grid(grid: "Grid", *, stdout_is_data: bool) -> None:
    """One annotation for each stretch of releases: GitHub shows only ten a step."""
    if not _in_actions():
        return
    failing = (stretch for stretch in grid.stretches() if stretch.outcome.fails)
    _annotate(((stretch.outcome, stretch.where) for stretch in failing), stdout_is_data)


def add_to_summary(title: str, markdown: str) -> None:
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"\n### {title}\n\n{markdown}")
        except OSError as error:
            show([f"Cannot write the job summary {summary}: {error.strerror}."], sys.stderr)


def _in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _annotate(failures: Iterable[tuple[Outcome, str]], stdout_is_data: bool) -> None:
    # The runner reads commands from both streams.
    show([_command(*failure) for failure in failures], sys.stderr if stdout_is_data else sys.stdout)


def _command(outcome: Outcome, where: str) -> str:
    properties = {"title": f"{outcome.id}: {outcome.state.value} in {where}"}
    if patch := outcome.patch:
        finding = next((problem.finding for problem in outcome.problems), None)
        properties = {"file": _shown(patch.path), "line": str(_line(patch, finding))} | properties
    lines = [plain(line) for p in outcome.problems for line in (p.message, *details(p))]
    message = "\n".join(lines) or "`patcher apply` has work left to do."
    listed = ",".join(f"{key}={text.translate(_IN_PROPERTY)}" for key, text in properties.items())
    return f"::error {listed}::{message.translate(_IN_MESSAGE)}"


def _shown(path: Path) -> str:
    """GitHub places an annotation by its path in the repository."""
    root = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    path = path.resolve()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _line(patch: Patch, finding: Match | None) -> int:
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
