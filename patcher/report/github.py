"""Under GitHub Actions: a failure as an annotation on the patch's file, and the job summary."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from patcher.engine.outcome import Outcome, Problem
from patcher.engine.plan import Plan
from patcher.errors import CannotRun
from patcher.registry.patch import Part, Patch
from patcher.registry.textfile import read_text
from patcher.report.console import in_actions, plain, print_workflow_commands, show
from patcher.report.doubts import Diagnoses, answer_sentences
from patcher.report.states import details
from patcher.syntax.text import with_newlines

if TYPE_CHECKING:
    from patcher.report.grid import Grid

_MOST_A_STEP = 10
"""GitHub drops the error annotations of a step past this number."""
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


@dataclass(frozen=True)
class _Annotation:
    title: str
    message: str
    place: tuple[Path, int] | None = None
    """A file of the repository, and a line in it."""


def annotate_plan(
    plan: Plan,
    diagnoses: Diagnoses,
    config: Path | None,
    arguments: Sequence[str] = (),
    *,
    ok: bool,
    stdout_is_data: bool,
) -> None:
    """Annotate each patch that fails or, if the plan fits and is not `ok`, that has work left."""
    if ok or not in_actions():
        return
    annotations = []
    for outcome in plan.outcomes:
        if outcome.fails or (plan.ok and outcome.state.has_work):
            where = plan.target.location
            annotations.append(_annotation(outcome, diagnoses, where, config, arguments))
    _print(annotations, stdout_is_data)


def annotate_grid(grid: "Grid", config: Path | None, *, stdout_is_data: bool) -> None:
    """Annotate each stretch of releases on which a patch fails."""
    if not in_actions():
        return
    annotations = []
    for stretch in grid.stretches():
        if stretch.first_outcome.fails:
            outcome, first = stretch.first_outcome, stretch.columns[0]
            annotations.append(
                _annotation(outcome, first.diagnoses, stretch.where, config, first.arguments)
            )
    _print(annotations, stdout_is_data)


def annotate_patches(
    failures: Iterable[tuple[Outcome, str, str]], config: Path | None, *, stdout_is_data: bool
) -> None:
    """Annotate patches, each with a title and a message."""
    if in_actions():
        _print([_placed(*failure, config) for failure in failures], stdout_is_data)


def add_to_summary(title: str, markdown: str) -> None:
    """Add a section to the job's summary, if there is one."""
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"\n### {title}\n\n{markdown}")
        except OSError as error:
            show([f"Cannot write the job summary {summary}: {error.strerror}."], sys.stderr)


def _print(annotations: list[_Annotation], stdout_is_data: bool) -> None:
    """Print the annotations as workflow commands. The last that GitHub shows lists any others."""
    if len(annotations) > _MOST_A_STEP:
        shown, rest = annotations[: _MOST_A_STEP - 1], annotations[_MOST_A_STEP - 1 :]
        titles = "\n".join(annotation.title for annotation in rest)
        annotations = [*shown, _Annotation(f"{len(rest)} more failures", titles, rest[0].place)]
    # The runner reads commands from both streams.
    stream = sys.stdout
    if stdout_is_data:
        stream = sys.stderr
    print_workflow_commands(map(_command, annotations), stream)


def _command(annotation: _Annotation) -> str:
    properties = {}
    if annotation.place:
        file, line = annotation.place
        properties = {"file": file.as_posix(), "line": str(line)}
    properties["title"] = annotation.title
    listed = ",".join(f"{key}={text.translate(_IN_PROPERTY)}" for key, text in properties.items())
    return f"::error {listed}::{annotation.message.translate(_IN_MESSAGE)}"


def _annotation(
    outcome: Outcome,
    diagnoses: Diagnoses,
    target_name: str,
    config: Path | None,
    arguments: Sequence[str],
) -> _Annotation:
    lines = []
    for problem in outcome.problems or outcome.warnings:
        lines += [problem.message, *map(plain, details(problem, diagnoses))]
    if outcome.can_be_accepted:
        lines += answer_sentences(outcome, diagnoses, arguments)
    title = f"{outcome.id}: {outcome.state.value} in {target_name}"
    message = "\n".join(lines) or "`patcher apply` has work left to do."
    return _placed(outcome, title, message, config)


def _placed(outcome: Outcome, title: str, message: str, config: Path | None) -> _Annotation:
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    for path, line in _places(outcome, config, workspace):
        if path.resolve().is_relative_to(workspace):
            return _Annotation(title, message, (path.resolve().relative_to(workspace), line))
    return _Annotation(title, message)


def _places(outcome: Outcome, config: Path | None, workspace: Path) -> Iterator[tuple[Path, int]]:
    """Yield the files and lines where a user could act on an outcome, the best first."""
    # A built-in patch is not the user's file, even in a virtual environment in the workspace.
    if outcome.patch and not outcome.patch.built_in:
        yield _place_in_patch(outcome.patch, outcome.problems)
    if config:
        mentions = _lines_matching(config, rf"[^#]*(?<![\w-]){re.escape(outcome.id)}(?![\w-])")
        yield config, min(mentions, default=1)
    # This is `OWNER/REPOSITORY/PATH@REF`.
    workflow = re.fullmatch(r"[^/]+/[^/]+/(.+?)@.*", os.environ.get("GITHUB_WORKFLOW_REF", ""))
    if workflow:
        path = workspace / workflow[1]
        yield path, min(_lines_matching(path, r".*patcher +(apply|check|matrix|test)"), default=1)


def _place_in_patch(patch: Patch, problems: Sequence[Problem]) -> tuple[Path, int]:
    """Return where the hunk, edit or need with the first problem starts."""
    if not problems:
        return patch.path, 1
    problem = problems[0]
    if patch.diff_path and problem.match and problem.match.hunk:
        return patch.diff_path, problem.match.hunk.line
    tables: dict[str, Sequence[Part]] = {"edit": patch.edits, "need": patch.needs}
    for table, parts in tables.items():
        headers = _lines_matching(patch.path, rf"\s*\[\[\s*{table}\s*\]\]")
        for part, line in zip(parts, headers, strict=False):
            if part is problem.part:
                return patch.path, line
    return patch.path, 1


def _lines_matching(path: Path, regex: str) -> list[int]:
    """Return the numbers of a file's lines that start with a match, or none if it is unreadable."""
    try:
        lines = with_newlines(read_text(path)).split("\n")
    except CannotRun:
        return []
    return [number for number, line in enumerate(lines, 1) if re.match(regex, line)]
