"""The report of `patcher test`, and its progress."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from patcher.engine.outcome import State
from patcher.engine.target import Target
from patcher.report.console import Line, Prose, Span, show
from patcher.report.github import annotate_patches
from patcher.report.machine import Json, outcome_json, print_json, target_json
from patcher.report.setup import Setup, heading
from patcher.targets.progress import note
from patcher.testing.trial import Progress
from patcher.testing.verdict import Result, Verdict

_STYLES = {Verdict.PROVED: "green", Verdict.SKIPPED: "yellow", Verdict.UNTESTED: "dim"}


@dataclass(frozen=True)
class Tested:
    """What `patcher test` has found."""

    target: Target
    python: str
    results: Sequence[Result]
    own_options: Sequence[str]
    """The options that another `patcher test` must repeat, and that no other command has."""
    assignments: Sequence[str]

    @property
    def ok(self) -> bool:
        return not any(result.finding.verdict.fails for result in self.results)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Say on stderr how far the run is: with a bar in a terminal, and a line a step in a log."""
    if not sys.stderr.isatty():
        yield lambda done, total, step: note(f"[{done}/{total}] {step}")
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, step: bar.update(
            task, completed=done, total=total, description=step
        )


def print_tested(tested: Tested, setup: Setup, *, as_json: bool) -> None:
    """Print each patch's verdict, and what to do about those that fail."""
    if as_json:
        report = {"ok": tested.ok, "target": target_json(tested.target), "python": tested.python}
        patches = [_result_json(result, tested, setup) for result in tested.results]
        print_json(report | {"patches": patches} | setup.as_json())
    else:
        show([*heading(tested.target, setup), [(f"python: {tested.python}", "dim")], ""])
        show([*_result_lines(tested, setup), "", _summary(tested.results)])

    failures = []
    for result in tested.results:
        finding = result.finding
        if finding.verdict.fails:
            title = f"{result.outcome.id}: {finding.verdict.value} in {tested.target.location}"
            parts = [finding.message, finding.output, *_next_steps(result, tested, setup)]
            failures.append((result.outcome, title, "\n".join(filter(None, parts))))
    annotate_patches(failures, setup.config.path, stdout_is_data=as_json)


def _result_json(result: Result, tested: Tested, setup: Setup) -> Json:
    return outcome_json(result.outcome, {}) | {
        "test": result.finding.verdict.value,
        "test_detail": "; ".join(filter(None, [result.finding.message, *result.notes])),
        "test_output": result.finding.output,
        "next": list(_next_steps(result, tested, setup)),
    }


def _result_lines(tested: Tested, setup: Setup) -> Iterator[Line]:
    width = max(len(result.finding.verdict.value) for result in tested.results)
    margin = " " * (width + 4)
    for result in tested.results:
        finding = result.finding
        word = (finding.verdict.value.ljust(width), _STYLES.get(finding.verdict, "bold red"))
        first: list[Span] = ["  ", word, "  ", result.outcome.id]
        if finding.message:
            first.append(Prose(f": {finding.message}", hang=len(margin)))
        yield first
        # The bar keeps a line of output from being read as a command by GitHub's runner.
        for line in finding.output.splitlines():
            yield [margin, ("| ", "dim"), line]
        for sentence in (*result.notes, *_next_steps(result, tested, setup)):
            yield [margin, Prose(sentence, hang=2)]


def _summary(results: Sequence[Result]) -> str:
    verdicts = [result.finding.verdict for result in results]
    counts = [f"{verdicts.count(kind)} {kind.value}" for kind in Verdict if kind in verdicts]
    return f"{', '.join(counts)}."


def _next_steps(result: Result, tested: Tested, setup: Setup) -> Iterator[str]:
    outcome, verdict = result.outcome, result.finding.verdict
    own = [text for text in tested.assignments if text.startswith(f"{outcome.id}.")]
    arguments = [outcome.id, *setup.arguments, *(f"--set {shlex.quote(text)}" for text in own)]

    def command(name: str, *more: str) -> str:
        return f"`{' '.join(['patcher', name, *arguments, *more])}`"

    if verdict is Verdict.UNNEEDED:
        yield "Either this code has the fix, or the test does not show the fault."
        way_out = "delete the patch, or set its `merged`"
        if outcome.patch and outcome.patch.built_in:
            way_out = "set `enabled = false` for it in patcher.toml"
        if outcome.state in (State.DRIFTED, State.UNSURE):
            way_out = f"say so with {command('accept', '--upstream')}, or {way_out}"
        yield f"If it has the fix, {way_out}."
    elif verdict is Verdict.FAILED:
        if outcome.problems:
            yield f"To see why it is {outcome.state.value}: {command('check')}"
        if result.finding.output or not outcome.problems:
            yield f"To run it again: {command('test', *tested.own_options)}"
    elif outcome.state is State.UNSURE:
        yield f"It is still unsure, which stops `apply`. To see why: {command('check')}"
