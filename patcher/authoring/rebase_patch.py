"""Take one patch to a target: mend it, or write down the release that has merged it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from patcher.authoring.bases import Past
from patcher.authoring.diff_rewrite import with_applied_upstream, with_new_hunks
from patcher.authoring.pins import Kept, label_of
from patcher.authoring.rebase_anchors import Step, rebase_anchors
from patcher.authoring.rebase_diff import DiffOnBase
from patcher.authoring.stack import unchecked_plan
from patcher.authoring.toml_text import PatchToml
from patcher.drift.beneath import ChangedFunction
from patcher.drift.candidates import Diagnosis
from patcher.drift.diagnose import diagnose, upstream_changes
from patcher.drift.merge import Conflict
from patcher.engine.outcome import Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.errors import CannotRun
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.older_texts import older_path, with_older_text
from patcher.registry.patch import Answer, FileDiff, Patch
from patcher.registry.paths import package_of
from patcher.registry.textfile import read_bytes, read_text
from patcher.syntax.text import with_newlines

Texts = Mapping[Path, tuple[str | None, str]]
"""The old and the new text of each file that changes. None stands for no file."""


class Verdict(str, Enum):
    FITS = "fits"
    MENDED = "mended"
    MERGED = "merged upstream"
    NEEDS_YOU = "needs you"


@dataclass(frozen=True)
class Rebased:
    """What became of one patch. Each plan shows this patch's outcome and no other."""

    patch: Patch
    past: Past
    before: Plan
    plan: Plan
    """The target's plan, without and with the changes."""
    new: Patch
    """The patch as it will load once the changes are saved."""
    texts: Texts = field(default_factory=dict)
    steps: Sequence[Step] = ()
    diagnoses: Mapping[Problem, Diagnosis] = field(default_factory=dict)
    conflicts: Sequence[Conflict] = ()
    merged: str = ""
    """The release that the changes record as having merged the patch."""
    objection: str = ""
    """Why it needs its author, where the plans do not say."""
    waits_for: str = ""
    """A patch under it that has to be mended first."""
    kept: Kept = field(default_factory=Kept)
    answers: Sequence[Answer] = ()
    """Answers that were given for the old text, and hold for the new one."""
    beneath: Sequence[ChangedFunction] = ()

    @property
    def outcome(self) -> Outcome:
        return self.plan.outcomes[0]

    @property
    def ok(self) -> bool:
        return self.plan.ok and not self.objection

    @property
    def is_to_be_saved(self) -> bool:
        return self.ok and bool(self.texts)

    @property
    def lacks_a_base(self) -> bool:
        """Whether it needs its author, and no base was found that might have helped."""
        return not self.ok and not self.past.base and bool(self.past.why_no_base)

    @property
    def verdict(self) -> Verdict:
        if not self.ok:
            return Verdict.NEEDS_YOU
        if self.outcome.state_after is State.UPSTREAM:
            return Verdict.MERGED
        if self.texts:
            return Verdict.MENDED
        return Verdict.FITS


def mend(planned: Plan, past: Past) -> Rebased:
    """Return a patch mended, or marked as merged, or with what stands in the way of both.

    `planned` is the patch's own plan. What comes of it has yet to pass the checks.
    """
    unchanged = Rebased(past.patch, past, planned, planned, past.patch)
    diff = None
    if past.base and past.base.selection.selected[0].diffs:
        diff = DiffOnBase(past.base)
    mended = unchanged
    if planned.outcomes[0].state is State.DRIFTED:
        mended = _follow_the_code(unchanged, diff)
    release = _merging_release(planned, past, diff)
    if not release:
        return mended
    if mended.verdict in (Verdict.FITS, Verdict.MENDED):
        objection = f"upstream had it in {release}, but the target does not: was it taken back?"
        return replace(mended, objection=objection)
    return _mark_as_merged(unchanged, release)


def _merging_release(planned: Plan, past: Past, diff: DiffOnBase | None) -> str:
    """Return the first release that has all of a patch, if that can be said for every use of it."""
    patch, package = planned.outcomes[0].patch, planned.target.package
    assert patch
    if patch.parameters or any(package_of(path, package) != package for path in patch.paths):
        return ""
    if diff and not patch.edits and not patch.files:
        for version, files in past.later:
            if diff.is_in(files):
                return version
        return ""  # Hunks can read as upstream where a line that they remove has only moved.
    return past.merging_release()


def _follow_the_code(rebased: Rebased, diff: DiffOnBase | None) -> Rebased:
    """Carry a drifted patch's diff to the target, and then move its anchors."""
    base = rebased.past.base
    if diff:
        try:
            rebased = _carry_diff(rebased, diff)
        except CannotRun as error:  # The other patches of a bump can still be mended.
            return replace(rebased, objection=f"its new hunks cannot be saved: {error}")
    path = rebased.patch.path
    if path.name != PATCH_FILE:
        if rebased.conflicts:  # They say more than a search for the nearest lines would.
            return rebased
        return replace(rebased, diagnoses=diagnose(rebased.plan, base))

    old = read_text(path)
    moved = rebase_anchors(rebased.new, old, rebased.plan, base)
    if moved.steps:
        rebased = replace(rebased, texts={**rebased.texts, path: (old, moved.text)})
        rebased = replace(rebased, new=_reloaded(rebased))
    conflicts = list(rebased.conflicts)
    if base:
        conflicts += upstream_changes(moved.plan, base)
    return replace(
        rebased, plan=moved.plan, steps=moved.steps, diagnoses=moved.diagnoses, conflicts=conflicts
    )


def failing_files(outcome: Outcome) -> list[str]:
    """Return the files in which a patch's diff does not fit."""
    return [problem.part.file for problem in outcome.problems if isinstance(problem.part, FileDiff)]


def _carry_diff(rebased: Rebased, diff: DiffOnBase) -> Rebased:
    target, main = rebased.plan.target, rebased.patch.diff_path
    assert main
    is_older = diff.path != main
    carried = diff.carry(target, diff.kinds if is_older else failing_files(rebased.outcome))
    if carried.conflicts or not carried.hunks:
        return replace(rebased, conflicts=carried.conflicts)
    new = with_new_hunks(read_text(diff.path), diff.path, list(diff.kinds), carried.hunks)
    # What comes of an older text must not take the place of the main one, which is another pin's.
    path = older_path(main, label_of(target)) if is_older else main
    old = read_text(path) if path.exists() else None
    return _with_texts(rebased, {path: (old, new)})


def _mark_as_merged(rebased: Rebased, release: str) -> Rebased:
    path = rebased.patch.path
    old = read_text(path)
    if path.name == PATCH_FILE:
        toml = PatchToml(with_newlines(old))
        toml.set_key("merged", release)
        new = toml.text
        if "\r\n" in old:
            new = with_newlines(new, "\r\n")
    else:
        new = with_applied_upstream(old, path, release)
    return _with_texts(replace(rebased, merged=release), {path: (old, new)})


def _with_texts(rebased: Rebased, texts: Texts) -> Rebased:
    new = _reloaded(replace(rebased, texts=texts))
    return replace(rebased, texts=texts, new=new, plan=unchecked_plan(rebased.plan.target, new))


def _reloaded(rebased: Rebased) -> Patch:
    """Return the patch as its new texts will load, in the same order among the other patches."""
    patch, package = rebased.patch, rebased.plan.target.package
    texts = {path: new for path, (_, new) in rebased.texts.items()}
    files = {}
    if patch.path.name == PATCH_FILE:
        for name, path in files_in(patch.path.parent):
            files[name] = texts[path].encode() if path in texts else read_bytes(path)
    text = texts.get(patch.path) or read_text(patch.path)
    loaded = parse_patch(text, patch.path, built_in=patch.built_in, package=package, files=files)
    loaded = replace(
        loaded.bind(patch.values), follows=patch.follows, older=patch.older, answers=patch.answers
    )
    for path in texts.keys() - {patch.path, patch.diff_path}:
        loaded = with_older_text(loaded, path.stem.partition("@")[2], texts[path], path, package)
    return loaded


def files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and the path of each file in a patch's folder."""
    for path in filter(Path.is_file, folder.rglob("*")):
        if "__pycache__" not in path.parts:
            yield path.relative_to(folder).as_posix(), path
