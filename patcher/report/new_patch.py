"""The report of `patcher new`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patcher.authoring.new_patch import NewPatch
from patcher.authoring.wanted import Wanted
from patcher.engine.outcome import State
from patcher.engine.phrases import count, some_of
from patcher.engine.target import Target
from patcher.report.console import Line, show
from patcher.report.machine import outcome_json, print_json, target_json
from patcher.report.setup import Setup, heading
from patcher.targets.network import without_secrets


@dataclass(frozen=True)
class NewReport:
    """What a run of `patcher new` compared, and what it found there."""

    setup: Setup
    target: Target
    base: Target
    base_spec: str | None
    """The base as the user named it."""
    diff: Path | None
    wanted: Wanted

    def nothing_to_make(self) -> str:
        """Return the error for a run that found no change."""
        message = (
            f"{self.target.location} has no edit that {self.base.location} and your patches lack. "
            "Edit its files first, or name another with --target."
        )
        if self.diff:
            message = f"{self.diff} changes no code."
        return "\n".join([message, *self._left_out()])

    def print_json(self, folder: Path, made: NewPatch) -> None:
        state = made.on_edited
        if self.diff:
            state = State.PENDING
        print_json(
            {
                "ok": True,
                "target": target_json(self.target),
                "patches": [outcome_json(made.on_base, {}) | {"state": state.value}],
                **self.setup.as_json(),
                "base": target_json(self.base),
                "folder": str(folder),
                "files": made.ways,
                "left_out": self.wanted.left_out,
                "lost_comments": made.lost_comments,
            }
        )

    def show(self, folder: Path, made: NewPatch) -> None:
        show([*heading(self.target, self.setup), f"base: {self.base.location}", ""])
        show([*self._summary(folder, made), "", *self._next_steps(folder.name, made)])

    def _summary(self, folder: Path, made: NewPatch) -> Iterator[Line]:
        for path, way in made.ways.items():
            yield ["  ", (f"{way:8}", "green"), f"  {path}"]
        yield ""
        yield from self._left_out()
        if made.lost_comments:
            yield f"Some of your comments are not in the patch: {some_of(made.lost_comments)}"
        if self.wanted.follows:
            yield f"It follows {some_of(self.wanted.follows)}, whose edits are in the same files."
        yield f"Wrote {folder}"
        yield f"Applied to the base, it gives your code in {count(len(made.ways), 'file')}."
        yield "Fill in its README.md, and the summary in its patch.toml."

    def _left_out(self) -> Iterator[str]:
        by_reason = defaultdict(list)
        for path, reason in self.wanted.left_out.items():
            by_reason[reason].append(path)
        for reason, paths in by_reason.items():
            yield f"Left out ({reason}): {some_of(paths)}"

    def _next_steps(self, patch_id: str, made: NewPatch) -> Iterator[str]:
        apply = " ".join(["patcher apply", *self.wanted.follows, patch_id, *self.setup.arguments])
        if self.diff:
            patches = self.setup.registry.patches.values()
            if any(patch.path == self.diff.resolve() for patch in patches):
                yield f"{self.diff} is a patch too, and makes the same change: remove it."
            yield f"Put it in place with `{apply}`."
            return
        state = made.on_edited.value
        yield f"The target still holds your edit, so there the patch reads `{state}`,"
        yield "and `patcher revert` cannot take it out. To see it on clean files:"
        base = without_secrets(self.base_spec or self.base.location)
        yield f"  {apply} --dry-run --target {shlex.quote(base)}"
        yield "To use it here, undo your edit or reinstall the package, then:"
        yield f"  {apply}"
