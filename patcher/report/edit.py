"""The reports of `patcher edit` and `patcher save`. Each ends by naming the next command."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from itertools import groupby
from pathlib import Path

from patcher.authoring.edit import Layout, needs_mending
from patcher.authoring.edit_folder import DEFAULT_NAME, EditFolder
from patcher.authoring.save import Saved, Work
from patcher.authoring.wanted import ChangedFile
from patcher.drift.markers import MarkedConflict
from patcher.engine.outcome import Outcome
from patcher.engine.phrases import count, some_of
from patcher.engine.plan import Plan
from patcher.errors import did_you_mean
from patcher.report.console import Line, Prose, show
from patcher.report.diffs import file_diff, print_diff
from patcher.report.machine import outcome_json, print_json, target_json
from patcher.report.new_patch import answer_notes, note_on_select
from patcher.report.setup import Setup, heading
from patcher.report.states import diagnoses_for, state_lines

_NOT_TAKEN = {
    "edit": (),
    "rebase": ("--dir", "--package"),
    "check": ("--dir", "--package", "--base"),
}
"""The options of `edit` that each command does not take."""
_LIKE_A_TYPO = 0.8


@dataclass(frozen=True)
class Commands:
    """Spells the commands that go with a folder, as they are to be typed in the user's shell."""

    folder: EditFolder
    shell_folder: Path = field(default_factory=Path.cwd)

    def shown(self, path: Path) -> str:
        """Return a path as short as it can be given in the user's shell."""
        if path.is_relative_to(self.shell_folder):
            return str(path.relative_to(self.shell_folder))
        return str(path)

    def save(self) -> str:
        place = self.shown(self.folder.path)
        if place in (DEFAULT_NAME, "."):
            return "patcher save"
        return f"patcher save {shlex.quote(place)}"

    def of(self, command: str, *words: str) -> str:
        """Return a command with the options that `edit` was given, but for those among `words`."""
        typed = ["patcher", command, *words]
        for name, value in self.folder.record.arguments:
            is_in_environment = value == os.environ.get(f"PATCHER_{name[2:].upper()}")
            if name not in (*_NOT_TAKEN[command], *words) and not is_in_environment:
                typed += [name, value]
        if self.folder.home == self.shell_folder:
            return shlex.join(typed)
        return f"cd {shlex.quote(str(self.folder.home))} && {shlex.join(typed)}"

    def after_change(self, what: str) -> str:
        """Return the error for a folder that is out of date. `what` is a subject and its `has`."""
        place, name = self.shown(self.folder.path), self.folder.record.id
        message = f"{what} changed since `patcher edit` made {place}, so nothing was written."
        if not self.folder.edited:
            return f"{message} Make it again: `{self.of('edit', name)}`."
        command = self.of("edit", name, "--dir", f"{self.folder.path}-2")
        return (
            f"{message} Make another folder with `{command}`, and carry your work there. "
            f"It is in {some_of(self.folder.edited)}."
        )


def nothing_to_edit(planned: Plan, setup: Setup) -> str:
    """Return the error for an `edit` with no ID that finds no patch to mend."""
    if failing := [outcome.id for outcome in planned.outcomes if outcome.fails]:
        check = " ".join(["patcher check", *setup.arguments])
        return f"No patch needs mending, but `{check}` stops at {some_of(failing)}."
    return (
        "Every patch fits, so none needs mending. Name one to change it, or a new ID to write it."
    )


def print_layout(
    layout: Layout, place: Path, setup: Setup, commands: Commands, *, as_json: bool
) -> None:
    """Print what a new folder holds, and where its conflicts are."""
    target, conflicts = layout.ground.bare, layout.merged.conflicts
    if as_json:
        print_json(
            {
                "ok": True,
                "target": target_json(target),
                "patches": [],
                **setup.as_json(),
                "id": layout.id,
                "new": layout.patch is None,
                "folder": str(commands.folder.path),
                "base": layout.merged.base or None,
                "under": commands.folder.record.under,
                "conflicts": list(map(asdict, conflicts)),
                "next": commands.save(),
            }
        )
        return
    show(heading(target, setup))
    if layout.merged.base:
        show([f"base: {layout.merged.base}"])
    show(["", *map(Prose, _contents(layout, place, setup))])
    show(_conflict_lines(conflicts, place))
    if layout.objections:
        show(["", *state_lines(layout.objections, {})])
    step = "Edit its files"
    if conflicts:
        step = f"Resolve {count(len(conflicts), 'conflict')}"
    elif layout.objections:
        step = "Mend that in the folder"
    elif layout.was_merged:
        step = "All of it has merged. Read the result"
    show(["", Prose(f"{step}, and then run:"), f"  {commands.save()}"])


def _conflict_lines(conflicts: Sequence[MarkedConflict], place: Path) -> Iterator[Line]:
    """Yield one line for a file's conflicts that follow one another and have the same reason."""
    for (file, reason), group in groupby(conflicts, lambda each: (each.file, each.reason)):
        first, *others = group
        more = f" (and {len(others)} more)" if others else ""
        where = f"  {place / file}:{first.line}{more}"
        yield ["  ", ("conflict", "bold red"), where, Prose(f": {reason}", hang=12)]


def _contents(layout: Layout, place: Path, setup: Setup) -> Iterator[str]:
    under = [patch.id for patch in layout.ground.patches]
    if layout.patch is None:
        near = get_close_matches(layout.id, sorted(setup.registry.patches), cutoff=_LIKE_A_TYPO)
        yield f"{layout.id} is a new patch.{did_you_mean(layout.id, near)}"
        yield f"{place} holds the sources, with {some_of(under) if under else 'no patch'}."
    else:
        on_top = f", on top of {some_of(under)}" if under else ""
        yield f"{place} holds the sources with {layout.id}{on_top}."
    if layout.left_out:
        yield f"Left out, since they do not fit: {some_of(layout.left_out)}"
    if rivals := _rivals_left_out(layout):
        yield (
            f"The folder lacks the change of {some_of(rivals)}. Take out what clashes with it "
            "there, or else give the patches an order or switch one off."
        )
    if layout.why_no_base:
        yield f"No part that misses could be merged. {layout.why_no_base}"
    if layout.beyond_sources and layout.patch:
        yield (
            f"A need or a tripwire of it fails, which no source file can mend. Change it in "
            f"{layout.patch.path} first, and then run `patcher edit {layout.id}` again."
        )


def _rivals_left_out(layout: Layout) -> list[str]:
    """Return the patches with which this one conflicts, and which do not lie under it."""
    if not layout.objections:
        return []
    rivals = {problem.rival for problem in layout.objections.outcomes[0].problems if problem.rival}
    return sorted(rivals - {patch.id for patch in layout.ground.patches})


def _changed_file_line(changed: ChangedFile) -> Line:
    verb = "changes"
    if changed.old is None:
        verb = "adds"
    elif changed.new is None:
        verb = "deletes"
    return ["  ", (f"{verb:7}", "green"), f"  {changed.path}"]


@dataclass(frozen=True)
class SaveReport:
    saved: Saved
    work: Work
    setup: Setup
    commands: Commands
    dry_run: bool

    def print(self, *, as_json: bool) -> None:
        saved = self.saved
        own = replace(saved.plan, by_id={self.work.id: saved.outcome})
        diagnoses = diagnoses_for(own)
        if as_json:
            report = {
                "ok": saved.ok,
                "target": target_json(own.target),
                "patches": [outcome_json(saved.outcome, diagnoses)],
                **self.setup.as_json(),
                "folder": str(self.work.folder.path),
                "written": [str(path) for path in self._paths() if not self.dry_run],
                "notes": list(self._notes()),
                "left": [outcome.id for outcome in self._left()],
                "next": self._next_step()[1],
            }
            if self.dry_run:
                report["diff"] = self._diff()
            print_json(report)
            return
        show([*heading(own.target, self.setup), ""])
        if self.dry_run and self._paths():
            print_diff(self._diff() + "\n")
        if saved.outcome.problems or saved.outcome.warnings:
            show([*state_lines(own, diagnoses), ""])
        if self._paths():
            show([*map(_changed_file_line, self.work.changes), ""])
        sentence, command = self._next_step()
        lines: list[Line] = [*map(Prose, self._notes()), *map(Prose, self._result())]
        show([*lines, "", Prose(sentence), f"  {command}"])

    def _paths(self) -> list[Path]:
        if not self.saved.ok:
            return []
        return [change.path for change in self.saved.changes if change.old != change.new]

    def _diff(self) -> str:
        lines: list[str] = []
        for change in self.saved.changes:
            lines += file_diff(self.commands.shown(change.path), change.old, change.new)
        return "".join(lines)

    def _notes(self) -> Iterator[str]:
        if others := self.work.folder.others:
            yield f"Left out, since they are in no package of the target: {some_of(others)}"
        if self.saved.ok:
            yield from self.saved.notes
            yield from answer_notes(self.saved.answers)
            if self.work.old is None:
                yield from note_on_select(self.setup, self.work.id)

    def _result(self) -> Iterator[str]:
        if not self.saved.ok:
            yield "Nothing was written."
            if self.saved.outcome.can_be_accepted:
                yield f"If the check is wrong: `{self.commands.save()} --anyway`, then accept it."
        elif not self._paths():
            yield f"{self.work.id} gives this code already, so nothing was written."
        elif self.dry_run:
            yield f"Dry run: {count(len(self._paths()), 'file')} would change."
        else:
            for change in self.saved.changes:
                if change.old != change.new:
                    verb = "Removed" if change.new is None else "Wrote"
                    yield f"{verb} {self.commands.shown(change.path)}"

    def _left(self) -> Sequence[Outcome]:
        """Return the patches that `check` would still fail."""
        own = [self.saved.outcome] if self.saved.outcome.fails else []
        return [*own, *self.saved.failing]

    def _next_step(self) -> tuple[str, str]:
        """Return what is to be done next, and the command for it."""
        commands, saved = self.commands, self.saved
        if not saved.ok:
            return "Mend that in the folder, and then run:", commands.save()
        if self.dry_run:
            return "To save it:", commands.save()
        left = self._left()
        ids = some_of([outcome.id for outcome in left])
        if saved.frees_others:
            return f"Still to mend: {ids}. Some waited for this one:", commands.of(
                "rebase", "--write"
            )
        if any(map(needs_mending, saved.failing)):
            return f"Still to mend: {ids}. For the next one:", commands.of("edit")
        if left:
            return f"A question is left on {ids}. To see it:", commands.of("check")
        if not saved.plan.selection.type_check:
            return "Every patch fits, but types were not checked:", commands.of("check")
        return "Every patch fits. To see them all:", commands.of("check")
