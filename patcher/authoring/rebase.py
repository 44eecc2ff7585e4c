"""Rebase a patch: turn its diagnosis into a new `patch.toml`, and prove that one by planning."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from patcher.authoring.toml_text import PatchToml, Value
from patcher.checks import checked_plan
from patcher.drift.adapt import CannotAdapt, adapted
from patcher.drift.candidates import Diagnosis
from patcher.drift.diagnose import diagnose
from patcher.engine.outcome import Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.patch import Edit, EditShape, Need, Patch, Selection, Shape, Tripwire
from patcher.registry.textfile import read_text
from patcher.syntax.pattern import Pattern
from patcher.syntax.text import with_newlines
from patcher.targets.releases.fetch import recent_releases

_ROUNDS = 3
"""An edit that fits again can bring a need to light, and that need a tripwire."""
_RELEASES_TRIED = 5


@dataclass(frozen=True)
class Stack:
    """A patch and those that it follows, all with their parameters bound."""

    patch: Patch
    lower: tuple[Patch, ...] = ()

    def plan(self, target: Target) -> Plan:
        """Return the plan with the top patch's outcome first, and then the lower ones that fail."""
        made = checked_plan(target, Selection((*self.lower, self.patch)))
        shown = {self.patch.id: made.by_id[self.patch.id]}
        for outcome in made.outcomes:
            if outcome.fails:
                shown[outcome.id] = outcome
        return replace(made, by_id=shown)

    def first_fit(self, targets: Iterable[Target]) -> Plan | None:
        """Return the plan for the first target in which the patch has its sites."""
        for made in map(self.plan, targets):
            if made.ok and made.outcomes[0].state_after is State.APPLIED:
                return made
        return None


@dataclass(frozen=True)
class Step:
    """An edit, a need or a tripwire that was moved, and the diagnosis that moved it."""

    what: str
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Rebased:
    old: str
    new: str
    """The text of the `patch.toml`, before and after."""
    steps: tuple[Step, ...]
    before: Plan
    plan: Plan
    """The plans of the old text and of the new one, for the target."""
    base_plan: Plan | None
    diagnoses: Mapping[Problem, Diagnosis]

    @property
    def outcome(self) -> Outcome:
        return self.plan.outcomes[0]

    @property
    def ok(self) -> bool:
        return self.plan.ok and (self.base_plan is None or self.base_plan.ok)


def find_base(
    stack: Stack, drifted: Plan, given: Target | None, may_fetch: bool
) -> tuple[Plan | None, str]:
    """Return the plan for a release that the patch fits, or None and the reason."""
    if given:
        if fitting := stack.first_fit([given]):
            return fitting, ""
        raise CannotRun(
            f"{stack.patch.id} does not fit {given.location}. Give --base a release that it fits."
        )
    has_lost_anchor = any(p.match and p.match.shape for p in drifted.outcomes[0].problems)
    if not (may_fetch and has_lost_anchor):
        return None, ""
    package = drifted.target.package
    version = drifted.target.version(package) or ""
    try:
        # The target's own release is tried too, since the target may differ from it.
        requirement = f"{package}<={Version(version).public}"
        with closing(recent_releases(requirement, package, _RELEASES_TRIED)) as releases:
            return stack.first_fit(releases), "The patch fits none of the last releases."
    except InvalidVersion:
        return None, f"{version or 'This one'} is not a release's version."
    except CannotRun as error:
        return None, str(error).partition("\n")[0]


def rebase_patch(stack: Stack, text: str, drifted: Plan, base: Plan | None) -> Rebased:
    """Move what can be moved in a `patch.toml`, given the stack's plans for a target and a base."""
    target = drifted.target
    label = f"{target.package} {target.version(target.package) or 'of no known version'}"
    diagnoses = dict(diagnose(drifted, base))
    current = drifted
    new = text
    steps: list[Step] = []
    for _ in range(_ROUNDS):
        problems = [p for p in current.outcomes[0].problems if p in diagnoses]
        problems = [problem for problem in problems if diagnoses[problem].can_rebase]
        if not problems:
            break
        toml = PatchToml(with_newlines(new))
        written = parse_patch(new, stack.patch.path, package=target.package)
        moved = []
        for problem in problems:
            assert isinstance(problem.part, (Edit, Need, Tripwire))
            what = _amend(toml, problem.part, diagnoses[problem], stack.patch, written, label)
            if what:
                moved.append(Step(what, diagnoses[problem]))
        if not moved:
            break
        steps += moved
        new = toml.text
        if "\r\n" in text:
            new = with_newlines(new, "\r\n")
        stack = replace(stack, patch=_reloaded(stack.patch, new, target.package))
        current = stack.plan(target)
        diagnoses.update(diagnose(current, base))
    if base and steps:
        base = stack.plan(base.target)
    return Rebased(text, new, tuple(steps), drifted, current, base, diagnoses)


def _reloaded(patch: Patch, text: str, package: str) -> Patch:
    """Return the patch with a new text. It still follows the patches that say they precede it."""
    loaded = parse_patch(text, patch.path, built_in=patch.built_in, package=package)
    return replace(loaded.bind(patch.values), follows=patch.follows)


def _amend(
    toml: PatchToml,
    part: Edit | Need | Tripwire,
    diagnosis: Diagnosis,
    patch: Patch,
    written: Patch,
    label: str,
) -> str:
    """Write a diagnosis into the TOML, and return the part's name, or nothing if that fails.

    `written` is the patch with `$size` where `patch` has the parameter's value.
    """
    if isinstance(part, Tripwire):
        for allowance in diagnosis.allowances:
            toml.allow(patch.tripwires.index(part), allowance.file, allowance.count)
        return f"the tripwire on `{part.text}`"
    as_written: Edit | Need
    if isinstance(part, Edit):
        index = patch.edits.index(part)
        kind, name, as_written = "edit", part.name, written.edits[index]
    else:
        index = patch.needs.index(part)
        kind, name, as_written = "need", f"need {index + 1}", written.needs[index]
    candidate = diagnosis.proposal
    assert candidate
    shape = as_written.shapes[part.shapes.index(candidate.shape)]
    try:
        new_keys = _keys(adapted(shape, candidate))
    except CannotAdapt:  # Upstream changed what a parameter stands for.
        return ""
    old_keys = _keys(shape)
    changed = {key: value for key, value in new_keys.items() if value != old_keys[key]}
    if list(changed) == ["file"]:
        toml.add_file(kind, index, shape.variant, candidate.file)
    else:
        toml.add_variant(kind, index, shape.variant, changed, label)
    return name


def _keys(shape: Shape) -> dict[str, Value]:
    """Return those keys of a shape's table that a rebase may change."""
    keys: dict[str, Value] = {"file": shape.file, "scope": shape.scope}
    keys["under"] = list(map(_text, shape.under))
    if isinstance(shape.anchor, Pattern):
        keys["find"] = _text(shape.anchor)
    elif isinstance(shape.anchor, str):
        keys["find_text"] = shape.anchor
    if isinstance(shape, EditShape):
        keys[shape.action] = _text(shape.code)
    keys["fixed"] = list(map(_text, shape.fixed))
    return keys


def _text(part: Pattern | str) -> str:
    if isinstance(part, str):
        return part
    if "\n" in part.text:  # The closing quotes then stand on a line of their own.
        return part.text + "\n"
    return part.text


def destination_of(patch: Patch, own_patches: Path) -> Path:
    """Return where a rebased patch is saved. A built-in one goes among the user's own."""
    if patch.built_in:
        return own_patches.absolute() / patch.id / PATCH_FILE
    return patch.path


def save(rebased: Rebased, source: Path, destination: Path) -> None:
    """Write the new text whole or not at all. Another destination gets a copy of the folder."""
    if read_text(source) != rebased.old:
        raise CannotRun(f"{source} was changed while patcher was running. Run it again.")
    if source == destination:
        _replace_file(destination.resolve(), rebased.new)
    else:
        _copy_patch(source.parent, destination.parent, rebased.new)


def _replace_file(path: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as hidden:
        draft = Path(hidden, path.name)
        draft.write_bytes(text.encode())
        shutil.copymode(path, draft)
        os.replace(draft, path)


def _copy_patch(folder: Path, copy: Path, toml: str) -> None:
    """Copy a patch's files but not their modes, since an installed patcher may be read-only."""
    if copy.exists():
        raise CannotRun(f"{copy} is taken. Name another folder for your copy with --patch-dir.")
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=copy.parent) as hidden:
        draft = Path(hidden, copy.name)
        draft.mkdir()
        for file in filter(Path.is_file, folder.iterdir()):
            shutil.copyfile(file, draft / file.name)
        (draft / PATCH_FILE).write_bytes(toml.encode())
        os.replace(draft, copy)
