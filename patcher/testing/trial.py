"""Test the selected patches: run what each one needs, side by side, and gather the results."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from typing import Any

from patcher.engine.outcome import Outcome
from patcher.engine.phrases import some_of
from patcher.registry.patch import Patch
from patcher.registry.paths import package_of
from patcher.targets.target import OpenTarget
from patcher.testing import verdict
from patcher.testing.copies import Copies
from patcher.testing.lacks import Lacks
from patcher.testing.machine import places
from patcher.testing.modules import ImportCheck, Imports, modules_of
from patcher.testing.process import Runner
from patcher.testing.python import Python
from patcher.testing.scratch import scratch_folder
from patcher.testing.stacks import Stacks, fits
from patcher.testing.verdict import Finding, Result, Verdict

Progress = Callable[[int, int, str], None]
"""This is told how many steps are done, how many there are, and what the last one was."""


def run_trial(
    target: OpenTarget, stacks: Stacks, python: Python, timeout: float, progress: Progress
) -> list[Result]:
    """Return the result of each tested patch. No process is left running, however this ends."""
    unpatched = stacks.unpatched()
    paths = unpatched.keys()
    packages = {target.package, *(package_of(path, target.package) for path in paths)}
    top_modules = {path[:-3] for path in paths if "/" not in path and path.endswith(".py")}
    with scratch_folder() as scratch:
        copies = Copies(target, unpatched, packages, scratch)
        with closing(Runner(python, copies, packages | top_modules, scratch, timeout)) as runner:
            return _Trial(target, stacks, runner).run(progress)


class _Trial:
    def __init__(self, target: OpenTarget, stacks: Stacks, runner: Runner) -> None:
        self._target = target
        self._stacks = stacks
        self._runner = runner
        self._lacks = Lacks(target, runner.python, runner.packages)

    def run(self, progress: Progress) -> list[Result]:
        outcomes = [self._stacks.whole.by_id[patch_id] for patch_id in self._stacks.tested]
        with_test = [outcome for outcome in outcomes if outcome.patch and outcome.patch.test]
        # Each thread needs a copy of the target, which one test alone is not worth.
        with ThreadPoolExecutor(max(1, min(places(), len(with_test)))) as pool:
            try:
                imports = pool.submit(ImportCheck(self._stacks, self._runner, self._lacks).run)
                tests = {outcome.id: pool.submit(self._judge, outcome) for outcome in with_test}
                steps: dict[Future[Any], str] = {imports: "imported the changed modules"}
                steps.update((test, f"tested {patch_id}") for patch_id, test in tests.items())
                progress(0, len(steps), f"running {self._runner.python.path}")
                for done, step in enumerate(as_completed(steps), 1):
                    step.result()
                    progress(done, len(steps), steps[step])
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                self._runner.stop()
        if not tests:
            self._refuse_if_nothing_ran(imports.result())
        findings = {patch_id: test.result() for patch_id, test in tests.items()}
        return [
            self._result(outcome, findings.get(outcome.id), imports.result())
            for outcome in outcomes
        ]

    def _judge(self, outcome: Outcome) -> Finding:
        """Run a patch's test without the patch and, if it can go in, with it.

        The two runs take turns, since side by side one might fail for a port that the other holds.
        """
        patch = outcome.patch
        assert patch and patch.test
        if finding := self._obstacle(outcome):
            return finding
        if hook := self._hook_in_place(patch):
            message = f"Python runs {hook} from the install; `patcher revert {patch.id}` first"
            return Finding(Verdict.SKIPPED, message)
        pair = self._stacks.pair(patch.id)
        without = self._runner.test(patch.test, pair.without, _variables(patch))
        if self._lacks.is_dependency(without.failure):
            raise self._lacks.error(without.failure, f"the test of {patch.id}")
        if self._lacks.is_compiled_part(without.failure):
            message = f"it needs {without.failure.missing}, which only an install has"
            return Finding(Verdict.SKIPPED, message)
        if outcome.skip_reason and not outcome.problems:
            return verdict.of_unnecessary(outcome, without)
        if not self._stacks.can_go_in(patch.id):
            return verdict.of_misfit(outcome, without)
        with_patch = self._runner.test(patch.test, pair.with_patch, _variables(patch))
        return verdict.of_pair(with_patch, without, self._runner.timeout)

    def _obstacle(self, outcome: Outcome) -> Finding | None:
        if lower := self._stacks.obstacle_below(outcome.id):
            return Finding(Verdict.FAILED, f"it follows {lower.id}, which is {lower.state.value}")
        return None

    def _hook_in_place(self, patch: Patch) -> str | None:
        """Return a `.pth` file of the patch's that no copy can hide, since it is installed."""
        if self._target.folder_of(self._target.package) and not self._runner.python.extra_path:
            for path in sorted(patch.paths & self._stacks.bare.replaced.keys()):
                if path.endswith(".pth") and self._target.read(path) is not None:
                    return path
        return None

    def _refuse_if_nothing_ran(self, imports: Imports) -> None:
        if imports.any_imported or imports.broken:
            return
        for module, failure in imports.untried.items():
            if self._lacks.is_dependency(failure):
                raise self._lacks.error(failure, module)

    def _result(self, outcome: Outcome, finding: Finding | None, imports: Imports) -> Result:
        """Return a patch's result. A module that it breaks outranks what its test says."""
        finding = imports.broken.get(outcome.id) or finding or self._obstacle(outcome)
        if not fits(outcome) and (not finding or finding.verdict is Verdict.SKIPPED):
            finding = verdict.of_misfit(outcome, None)
        untried = [name for name in modules_of(self._stacks, outcome.id) if name in imports.untried]
        notes = []
        if untried:
            reason = imports.untried[untried[0]].message
            notes.append(f"this Python cannot import {some_of(untried)} at all: {reason}")
        return Result(outcome, finding or Finding(Verdict.UNTESTED), notes)


def _variables(patch: Patch) -> dict[str, str]:
    """Return the environment variables that tell a test the values of its patch's parameters."""
    return {f"PATCHER_PARAM_{name.upper()}": str(value) for name, value in patch.values.items()}
