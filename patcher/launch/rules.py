"""Run each patch's launch rules: the function `vet(launch)` in the file that its `vet` names."""

import os
import runpy
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from patcher.checks import checked_plan
from patcher.engine.outcome import Outcome, State
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatcherError
from patcher.launch.flags import Flags
from patcher.registry.patch import Patch, Selection
from patcher.syntax.pattern import Value
from patcher.watchdog.pressure import Reading


@dataclass(frozen=True)
class Problems:
    """Everything that is wrong with a launch, gathered so that one run lists it all."""

    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def refuse(self, message: str) -> None:
        """Record a reason why the command must not start."""
        if message not in self.refusals:
            self.refusals.append(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    @contextmanager
    def refusing_errors(self) -> Iterator[None]:
        """Record an error in the block as a refusal, so that the checks after it still run."""
        try:
            yield
        except PatcherError as error:
            self.refuse(str(error))


@dataclass(frozen=True)
class Launch:
    """What one patch's rules see of a launch, and how they object to it."""

    flags: Flags
    target: Target
    _patch: Patch
    _selection: Selection
    _problems: Problems
    min_available: int | None = None
    """This is the guard's floor in bytes, or None if there is no guard."""
    host_memory: Reading | None = None
    """This has the host's `total` and `available` bytes, where they can be read."""

    @property
    def values(self) -> Mapping[str, Value]:
        """Return the patch's parameters, which are empty unless it is selected."""
        return self._patch.values

    @property
    def left_out(self) -> bool:
        """Return whether the server will run without the patch."""
        if self._patch in self._selection.selected:
            return False
        if self._patch.id in self._selection.unwanted:
            return True
        # A skipped patch may be in place already.
        outcome = self._outcome_if_selected
        return outcome is None or outcome.state is not State.APPLIED

    @property
    def needed(self) -> bool:
        """Return False only if the patch is proved to be upstream or unaffected here."""
        outcome = self._outcome_if_selected
        return outcome is None or outcome.state.fails or outcome.state_after is State.APPLIED

    def refuse(self, message: str) -> None:
        self._problems.refuse(f"{self._patch.id}: {message}")

    def warn(self, message: str) -> None:
        self._problems.warn(f"{self._patch.id}: {message}")

    @cached_property
    def _outcome_if_selected(self) -> Outcome | None:
        """Plan the patch as if it were selected. Return None if a parameter has no value."""
        patch = self._patch
        if not patch.values:
            defaults = {}
            for name, parameter in patch.parameters.items():
                if parameter.default is None:
                    return None
                defaults[name] = parameter.default
            patch = patch.bind(defaults)
        others = [other for other in self._selection.selected if other.id != patch.id]
        unwanted = self._selection.unwanted - {patch.id}
        # Nothing of this plan is written, so the slow type check would add nothing.
        selection = Selection((*others, patch), unwanted, type_check=False)
        outcomes = checked_plan(self.target, selection).outcomes
        return next(outcome for outcome in outcomes if outcome.id == patch.id)


def vet(
    patches: Iterable[Patch],
    selection: Selection,
    target: Target,
    flags: Flags,
    problems: Problems,
    min_available: int | None = None,
    host_memory: Reading | None = None,
) -> None:
    """Run the rules of `patches`, selected or not, since most are about leaving a patch out."""
    for patch in patches:
        if patch.vet:
            launch = Launch(flags, target, patch, selection, problems, min_available, host_memory)
            with problems.refusing_errors():
                _run_rules(patch.vet, launch)


@contextmanager
def server_environment(environ: Mapping[str, str]) -> Iterator[None]:
    """Give `os.environ` the server's variables for a while, since rules read them there."""
    own = dict(os.environ)
    servers = dict(environ)  # It may be `os.environ` itself.
    os.environ.clear()
    os.environ.update(servers)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(own)


def _run_rules(file: Path, launch: Launch) -> None:
    try:
        with _importing_from(file.parent):
            result = runpy.run_path(str(file))["vet"](launch)
        # A generator would be called without running, and so would pass every launch.
        if result is not None:
            raise TypeError("vet() returned a value; call launch.refuse() or launch.warn()")
    except (Exception, SystemExit) as error:
        raise CannotRun(
            f"The rules in {file} failed with {error!r}. Mend its `def vet(launch)`."
        ) from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let rules import their patch's helpers, and leave no trace for the next patch or on disk."""
    helpers = {file.stem for file in folder.glob("*.py")} - sys.modules.keys()
    dont_write_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = dont_write_bytecode
        for name in helpers:
            sys.modules.pop(name, None)
