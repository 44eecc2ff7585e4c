"""Take patches to a target: mend each, or find that upstream has merged it, and save the result."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import tomlkit

from patcher.authoring.diff_rewrite import with_applied_upstream, with_new_hunks
from patcher.authoring.rebase_anchors import Step, rebase_anchors
from patcher.authoring.rebase_diff import DiffOnBase
from patcher.authoring.stack import Past, Stack, trace
from patcher.authoring.toml_text import PatchToml
from patcher.checks import checked_plan
from patcher.drift.candidates import Diagnosis
from patcher.drift.diagnose import diagnose, upstream_changes
from patcher.drift.merge import Conflict
from patcher.engine.outcome import Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.patch import FileDiff, Patch, Selection
from patcher.registry.paths import package_of
from patcher.registry.textfile import read_bytes, read_text
from patcher.syntax.text import with_newlines


class Verdict(str, Enum):
    FITS = "fits"
    MENDED = "mended"
    MERGED = "merged upstream"
    NEEDS_YOU = "needs you"


@dataclass(frozen=True)
class Rebased:
    """What became of one patch. In each plan the patch's own outcome is the first."""

    patch: Patch
    past: Past
    before: Plan
    plan: Plan
    """The target's plan, without and with the changes."""
    on_base: Plan | None = None
    """The base's plan with the changes, where the patch has to go on fitting that too."""
    texts: Mapping[Path, tuple[str, str]] = field(default_factory=dict)
    """The old and the new text of each of the patch's files that changes."""
    steps: Sequence[Step] = ()
    diagnoses: Mapping[Problem, Diagnosis] = field(default_factory=dict)
    conflicts: Sequence[Conflict] = ()
    merged: str = ""
    """The release that the changes record as having merged the patch."""
    objection: str = ""
    """Why it needs its author, where the plans do not say."""

    @property
    def outcome(self) -> Outcome:
        return self.plan.outcomes[0]

    @property
    def ok(self) -> bool:
        return self.plan.ok and not self.objection and (self.on_base is None or self.on_base.ok)

    @property
    def verdict(self) -> Verdict:
        if not self.ok:
            return Verdict.NEEDS_YOU
        if self.outcome.state_after is State.UPSTREAM:
            return Verdict.MERGED
        if self.texts:
            return Verdict.MENDED
        return Verdict.FITS


@dataclass(frozen=True)
class Bump:
    """Where the patches are to go, and what may be used on the way."""

    target: Target
    base: Target | None = None
    """A release that the patches fit, if the user has named one."""
    may_fetch: bool = True
    type_check: bool = True


def rebase_one(stack: Stack, bump: Bump) -> Rebased:
    """Rebase one patch, which is stacked on those that it follows."""
    name = stack.patch.id
    planned = stack.plan(bump.target)
    for lower in planned.outcomes[1:]:
        raise CannotRun(
            f"{name} follows {lower.id}, which is {lower.state.value}. Mend that one first."
        )
    may_fetch = bump.may_fetch and planned.outcomes[0].state is State.DRIFTED
    past = trace([stack], bump.target, bump.base, may_fetch)[name]
    if (base := bump.base) and not (past.base or past.merged):
        raise CannotRun(f"{name} does not fit {base.location}. Give --base a release that it fits.")
    return _type_checked(_mend(stack, planned, past), stack, bump)


def rebase_all(patches: Sequence[Patch], bump: Bump) -> list[Rebased]:
    """Rebase each patch that fails, after those that it follows and among all that pass by then."""
    whole = checked_plan(bump.target, Selection(tuple(patches), type_check=bump.type_check))
    passing = {patch.id: patch for patch in patches if not whole.by_id[patch.id].fails}
    stacks = {patch.id: _among(patch, patches) for patch in patches}
    to_trace = [stacks[patch.id] for patch in patches if _has_a_past(patch, whole.by_id[patch.id])]
    pasts = trace(to_trace, bump.target, bump.base, bump.may_fetch)

    results: dict[str, Rebased] = {}
    for patch in _lower_first(patches):
        own = replace(whole, by_id={patch.id: whole.by_id[patch.id]})
        past = pasts.get(patch.id, Past(stacks[patch.id]))
        rebased = Rebased(patch, past, own, own)
        stack = _among(patch, list(passing.values()))
        if patch.id in passing:
            rebased = _mend(stack, own, past)
        elif blocker := _blocker(stacks[patch.id], whole, results):
            rebased = replace(rebased, objection=f"it follows {blocker}: mend that one first")
        else:
            rebased = _type_checked(_mend(stack, stack.plan(bump.target), past), stack, bump)
        if rebased.ok:
            passing[patch.id] = _reloaded(rebased)
        results[patch.id] = rebased
    return list(results.values())


def _among(patch: Patch, patches: Sequence[Patch]) -> Stack:
    return Stack(patch, tuple(other for other in patches if other.id != patch.id))


def _has_a_past(patch: Patch, outcome: Outcome) -> bool:
    """Return whether older releases could mend a patch, or say when upstream merged it."""
    if outcome.state is State.DRIFTED:
        return True
    return outcome.state_after is State.UPSTREAM and not patch.built_in and not patch.merged


def _lower_first(patches: Sequence[Patch]) -> list[Patch]:
    by_id = {patch.id: patch for patch in patches}
    graph = {patch.id: sorted(patch.follows & by_id.keys()) for patch in patches}
    try:
        return [by_id[name] for name in TopologicalSorter(graph).static_order()]
    except CycleError:  # The plans report it.
        return list(patches)


def _blocker(stack: Stack, whole: Plan, results: Mapping[str, Rebased]) -> str:
    """Return the ID of a patch that still fails, and that the stack's own patch rests on."""
    # Only a plan's patches have the installed paths of their diffs.
    paths = {outcome.id: outcome.patch.paths for outcome in whole.outcomes if outcome.patch}
    patch = stack.patch
    for lower in stack.lower().others:
        rests_on_it = lower.id in patch.requires or paths[lower.id] & paths[patch.id]
        if rests_on_it and lower.id in results and not results[lower.id].ok:
            return lower.id
    return ""


def _type_checked(rebased: Rebased, stack: Stack, bump: Bump) -> Rebased:
    """Plan a patch that has passed everything else once more, with the type check."""
    if not bump.type_check or rebased.verdict not in (Verdict.FITS, Verdict.MENDED):
        return rebased
    proof = Stack(_reloaded(rebased), stack.others).plan(bump.target, type_check=True)
    if rebased.texts:
        return replace(rebased, plan=proof)
    return replace(rebased, before=proof, plan=proof)


def _mend(stack: Stack, planned: Plan, past: Past) -> Rebased:
    """Return a patch mended, or marked as merged, or with what stands in the way of both."""
    unchanged = Rebased(stack.patch, past, planned, planned)
    diff = None
    if past.base and (on_base := past.base.outcomes[0].patch) and on_base.diffs:
        diff = DiffOnBase(on_base, past.stack.text_below(past.base))
    mended = unchanged
    if planned.outcomes[0].state is State.DRIFTED:
        mended = _follow_the_code(stack, unchanged, diff)
    release = _merging_release(planned, past, diff)
    if not release:
        return mended
    if mended.verdict in (Verdict.FITS, Verdict.MENDED):
        objection = f"upstream had it in {release}, but the target does not: was it taken back?"
        return replace(mended, objection=objection)
    return _mark_as_merged(stack, unchanged, release)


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
    return past.merged


def _follow_the_code(stack: Stack, rebased: Rebased, diff: DiffOnBase | None) -> Rebased:
    """Carry a drifted patch's diff to the target, and then move its anchors."""
    past = rebased.past
    if diff:
        try:
            carried = _carry_diff(stack, rebased, diff)
            if carried.texts:
                stack = replace(stack, patch=_reloaded(carried))
                carried = replace(carried, plan=stack.plan(rebased.plan.target))
            rebased = carried
        except CannotRun as error:  # The other patches of a bump can still be mended.
            return replace(rebased, objection=f"its new hunks cannot be saved: {error}")
    if stack.patch.path.name != PATCH_FILE:
        return replace(rebased, diagnoses=diagnose(rebased.plan, past.base))

    old = read_text(stack.patch.path)
    moved = rebase_anchors(stack, old, rebased.plan, past.base)
    on_base = None
    if moved.steps and past.base and not rebased.texts:
        on_base = Stack(moved.stack.patch, past.stack.others).plan(past.base.target)
    texts = dict(rebased.texts)
    if moved.steps:
        texts[stack.patch.path] = old, moved.text
    conflicts = list(rebased.conflicts)
    if past.base:
        conflicts += upstream_changes(moved.plan, past.base)
    return replace(
        rebased,
        plan=moved.plan,
        on_base=on_base,
        texts=texts,
        steps=moved.steps,
        diagnoses=moved.diagnoses,
        conflicts=conflicts,
    )


def _carry_diff(stack: Stack, rebased: Rebased, diff: DiffOnBase) -> Rebased:
    failing = [p.part.file for p in rebased.outcome.problems if isinstance(p.part, FileDiff)]
    carried = diff.carry(stack.text_below(rebased.plan), failing)
    if carried.conflicts or not carried.hunks:
        return replace(rebased, conflicts=carried.conflicts)
    path = _diff_file(rebased.patch)
    old = read_text(path)
    new = with_new_hunks(old, path, list(diff.kinds), carried.hunks)
    return replace(rebased, texts={path: (old, new)})


def _diff_file(patch: Patch) -> Path:
    if patch.path.name != PATCH_FILE:
        return patch.path
    return patch.path.parent / str(tomlkit.parse(read_text(patch.path))["diff"])


def _mark_as_merged(stack: Stack, rebased: Rebased, release: str) -> Rebased:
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
    rebased = replace(rebased, texts={path: (old, new)}, merged=release)
    stack = replace(stack, patch=_reloaded(rebased))
    return replace(rebased, plan=stack.plan(rebased.plan.target))


def _reloaded(rebased: Rebased) -> Patch:
    """Return the patch as its new texts will load, in the same order among the other patches."""
    patch = rebased.patch
    if not rebased.texts:
        return patch
    files = {}
    if patch.path.name == PATCH_FILE:
        files = {name: read_bytes(path) for name, path in _files_in(patch.path.parent)}
    for path, (_, new) in rebased.texts.items():
        files[path.relative_to(patch.path.parent).as_posix()] = new.encode()
    text = read_text(patch.path)
    if patch.path in rebased.texts:
        _, text = rebased.texts[patch.path]
    package = rebased.plan.target.package
    loaded = parse_patch(text, patch.path, built_in=patch.built_in, package=package, files=files)
    return replace(loaded.bind(patch.values), follows=patch.follows)


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in filter(Path.is_file, folder.rglob("*")):
        if "__pycache__" not in path.parts:
            yield path.relative_to(folder).as_posix(), path


def destination_of(patch: Patch, own_patches: Path) -> Path:
    """Return where a rebased patch is saved. A built-in one goes among the user's own."""
    if patch.built_in:
        return own_patches.absolute() / patch.id / PATCH_FILE
    return patch.path


def save(rebased: Rebased, own_patches: Path) -> None:
    """Write each new text whole or not at all. A built-in patch is saved as the user's copy."""
    patch = rebased.patch
    for path, (old, _) in rebased.texts.items():
        if read_text(path) != old:
            raise CannotRun(f"{path} was changed while patcher was running. Run it again.")
    if patch.built_in:
        _save_copy(rebased, destination_of(patch, own_patches).parent)
        return
    for path, (_, new) in rebased.texts.items():
        final = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".", dir=final.parent) as hidden:
            draft = Path(hidden, final.name)
            draft.write_bytes(new.encode())
            shutil.copymode(final, draft)
            os.replace(draft, final)


def _save_copy(rebased: Rebased, copy: Path) -> None:
    """Copy a patch's files but not their modes, since an installed patcher may be read-only."""
    if copy.exists():
        raise CannotRun(f"{copy} is taken. Name another folder for your copy with --patch-dir.")
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=copy.parent) as hidden:
        draft = Path(hidden, copy.name)
        for name, path in _files_in(rebased.patch.path.parent):
            content = path.read_bytes()
            if path in rebased.texts:
                content = rebased.texts[path][1].encode()
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        os.replace(draft, copy)
