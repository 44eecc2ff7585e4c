"""The report of `patcher new`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from patcher.authoring.given_diff import GivenDiff
from patcher.authoring.new import Request, Result
from patcher.authoring.new_patch import NewPatch
from patcher.authoring.original import Untaken
from patcher.engine.outcome import State
from patcher.engine.phrases import count, some_of
from patcher.engine.target import Target
from patcher.registry.answers import ANSWERS_FILE
from patcher.registry.folder import SERIES_FILE
from patcher.registry.patch import Answer
from patcher.report.console import Prose, show, warning_line
from patcher.report.machine import outcome_json, print_json, target_json
from patcher.report.setup import Setup, heading, quoted, repeated_target


@dataclass(frozen=True)
class NewReport:
    """What a run of `patcher new` compared, and what it found there."""

    setup: Setup
    request: Request
    target: Target
    result: Result
    diff: GivenDiff | None
    target_spec: str | None
    """The target as the user named it."""
    base_spec: str | None

    def nothing_to_make(self) -> str:
        """Return the error for a run that found no change."""
        message = (
            f"{self.target.location} has no edit to make a patch of: apart from the patches in "
            f"place, it equals {self.result.base.location}. Edit its files first, or name "
            "another install with --target."
        )
        if self.diff:
            message = f"{self.diff.name} changes no code."
        return "\n".join([message, *self._left_out(), *self._untaken(is_saved=False)])

    def print_json(self, saved: Path, made: NewPatch) -> None:
        outcome = outcome_json(made.on_base, {})
        outcome |= {"state": self._state(made).value, "changed": bool(self.result.writes)}
        folder = saved
        if not saved.is_dir():
            folder = saved.parent
        print_json(
            {
                "ok": True,
                "target": target_json(self.target),
                "patches": [outcome],
                **self.setup.as_json(),
                "base": target_json(self.result.base),
                "folder": str(folder),
                "path": str(saved),
                "files": made.ways,
                "left_out": self.result.wanted.left_out,
                "lost_comments": made.lost_comments,
                "not_taken": list(map(asdict, self.result.untaken)),
                "dropped_edits": made.dropped_edits,
            }
        )

    def show(self, saved: Path, made: NewPatch) -> None:
        show([*heading(self.target, self.setup), f"base: {self.result.base.location}", ""])
        show(["  ", (f"{way:8}", "green"), f"  {path}"] for path, way in made.ways.items())
        show(["", *map(Prose, self._left_out())])
        show(warning_line(warning.message) for warning in made.on_base.warnings)
        lines = [*self._summary(saved, made), "", *self._next_steps(saved, made)]
        if self.result.untaken:
            lines += ["", *self._untaken(is_saved=True)]
        show(map(Prose, lines))

    def _state(self, made: NewPatch) -> State:
        """Return the patch's state in the target."""
        if self.result.state:
            return self.result.state
        if self.diff:
            return State.PENDING
        if self.result.has_old_blocks:
            return State.OUTDATED
        return made.on_edited

    def _summary(self, saved: Path, made: NewPatch) -> Iterator[str]:
        if made.lost_comments:
            yield f"Some of your comments are not in the patch: {some_of(made.lost_comments)}"
        if follows := self.result.wanted.follows:
            yield f"It follows {some_of(follows)}, whose edits are in the same files."
        yield from made.notes
        yield from answer_notes(made.answers)
        yield f"Wrote {saved}"
        yield f"Applied to the base, it gives your code in {count(len(made.ways), 'file')}."
        if not self.request.updates and not self.request.keeps_diff:
            yield "Fill in its README.md, and the summary in its patch.toml."

    def _left_out(self) -> Iterator[str]:
        by_reason = defaultdict(list)
        for path, reason in self.result.wanted.left_out.items():
            by_reason[reason].append(path)
        for reason, paths in by_reason.items():
            yield f"Left out ({reason}): {some_of(paths)}"

    def _untaken(self, *, is_saved: bool) -> Iterator[str]:
        """Yield the lines about the install's other changes."""
        can_be_taken = [change for change in self.result.untaken if change.option]
        if can_be_taken:
            options = dict.fromkeys(change.option for change in can_be_taken)
            yield "The install has other changes, which were not taken:"
            yield from _by_package(can_be_taken)
            yield "To take them too:"
            yield f"  {self._new_again(update=is_saved)} {' '.join(options)}"
        others = [change for change in self.result.untaken if not change.option]
        if others:
            yield "No patch can hold these, so install or copy them where you build the image:"
            yield from _by_package(others)

    def _new_again(self, *, update: bool, apply: bool = False) -> str:
        """Return the command of this run, to repeat with more options."""
        request = self.request
        words = ["patcher new", request.id]
        if update or request.updates:
            words.append("--update")
        if apply or request.applies:
            words.append("--apply")
        words += self._common_options()
        if self.base_spec:
            words.append(f"--base {quoted(self.base_spec)}")
        words += [f"--exclude {shlex.quote(pattern)}" for pattern in request.exclude]
        if not update:
            words += [f"--package {shlex.quote(name)}" for name in request.packages]
            words += [f"--include {shlex.quote(name)}" for name in request.top_level_files]
        return " ".join(words)

    def _common_options(self) -> list[str]:
        return [*self.setup.arguments, *repeated_target(self.target_spec)]

    def _next_steps(self, saved: Path, made: NewPatch) -> Iterator[str]:
        patch_id = self.request.id
        state = self._state(made).value
        apply = ["patcher apply", *self.result.wanted.follows, patch_id, *self.setup.arguments]
        yield from note_on_select(self.setup, patch_id)
        if self.diff:
            yield from self._notes_on_diff(self.diff, saved)
        if self.result.state is State.APPLIED:
            revert = " ".join(["patcher revert", patch_id, *self._common_options()])
            yield f"It is in place, and `{revert}` takes it out."
        elif self.result.state:
            yield f"In the target it reads `{state}`, so nothing was changed there."
        elif self.diff:
            yield f"Put it in place with `{' '.join(apply)}`."
        elif self.result.has_old_blocks:
            yield "The target still holds its earlier text and your edit. To put it in their place:"
            yield f"  {self._new_again(update=True, apply=True)}"
        else:
            base = quoted(self.base_spec or self.result.base.location)
            yield f"The target still holds your edit, so there the patch reads `{state}`,"
            yield "and `patcher revert` cannot take it out. To see it on clean files:"
            yield f"  {' '.join(apply)} --dry-run --target {base}"
            yield "To put it in place of your edit:"
            yield f"  {self._new_again(update=True, apply=True)}"

    def _notes_on_diff(self, diff: GivenDiff, saved: Path) -> Iterator[str]:
        patches = self.setup.registry.patches.values()
        if any(patch.path == Path(diff.name).resolve() for patch in patches):
            yield f"{diff.name} is a patch too, and makes the same change: remove it."
        series = saved.parent / SERIES_FILE
        if saved.is_file() and series.is_file():
            yield f"Add {saved.name} to {series}, or it is applied only when it is named."


def answer_notes(answers: Sequence[Answer]) -> Iterator[str]:
    """Yield a line for each doubt that was answered on the author's behalf."""
    for answer in answers:
        yield f"Accepted in {ANSWERS_FILE}, since you wrote it on this code: {answer.doubt}"


def note_on_select(setup: Setup, patch_id: str) -> Iterator[str]:
    """Yield a line if the configuration's `select` leaves a patch out."""
    patterns = setup.config.select
    if patterns is not None and not any(fnmatchcase(patch_id, each) for each in patterns):
        yield (
            f'Add "{patch_id}" to `select` in {setup.config.path}. Until then `patcher apply` '
            "leaves it out, and takes it out if it is in place."
        )


def _by_package(changes: list[Untaken]) -> Iterator[str]:
    """Yield a line for each package or top-level file that has changes."""
    texts = defaultdict(list)
    for change in changes:
        texts[change.path.partition("/")[0]].append(f"{change.path} ({change.how})")
    for of_package in texts.values():
        yield f"  {some_of(of_package)}"
