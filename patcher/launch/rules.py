"""Run each patch's launch rules: the `vet(launch)` of the file that its `vet` key names."""

import runpy
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from patcher.engine.outcome import Outcome, State
from patcher.engine.plan import plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.launch.flags import Flags
from patcher.launch.problems import Problems
from patcher.registry.patch import Patch
from patcher.registry.selection import Selection
from patcher.registry.values import Value


@dataclass(frozen=True)
class Launch:
    """What one patch's rules see of a launch, and how they object to it."""

    flags: Flags
    target: Target
    _patch: Patch
    _selection: Selection
    _problems: Problems

    @property
    def values(self) -> Mapping[str, Value]:
        """The patch's parameters, if it is selected."""
        return self._patch.values

    @property
    def left_out(self) -> bool:
        """Whether the server will run without the patch. A skipped one may be in place already."""
        if self._patch in self._selection.selected:
            return False
        if self._patch.id in self._selection.unwanted:
            return True
        return self._if_selected is None or self._if_selected.state is not State.APPLIED

    @property
    def needed(self) -> bool:
        """False only if this vLLM is proved free of the fault: upstream, or unaffected."""
        outcome = self._if_selected
        return outcome is None or outcome.state.fails or outcome.settles_as is State.APPLIED

    def refuse(self, message: str) -> None:
        self._problems.refuse(f"{self._patch.id}: {message}")

    def warn(self, message: str) -> None:
        self._problems.warn(f"{self._patch.id}: {message}")

    @cached_property
    def _if_selected(self) -> Outcome | None:
        """What would become of the patch if it were selected. None if a parameter has no value."""
        patch = self._patch
        if not patch.values:
            defaults = {n: p.default for n, p in patch.parameters.items() if p.default is not None}
            if defaults.keys() != patch.parameters.keys():
                return None
            patch = patch.bind(defaults)
        rest = [other for other in self._selection.selected if other.id != patch.id]
        selection = Selection((*rest, patch), self._selection.unwanted - {patch.id})
        outcomes = plan(self.target, selection).outcomes
        return next(outcome for outcome in outcomes if outcome.id == patch.id)


def vet(
    patches: Iterable[Patch],
    selection: Selection,
    target: Target,
    flags: Flags,
    problems: Problems,
) -> None:
    """Run the rules of `patches`, selected or not: most are about leaving a patch out."""
    for patch in patches:
        if patch.vet:
            with problems.noting():
                _run(patch.vet, Launch(flags, target, patch, selection, problems))


def _run(file: Path, launch: Launch) -> None:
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
    """Let rules import their patch's helpers, leaving no trace for the next patch or on disk."""
    names = {file.stem for file in folder.glob("*.py")} - sys.modules.keys()
    was_quiet, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = was_quiet
        for name in names:
            sys.modules.pop(name, None)
