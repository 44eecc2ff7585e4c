"""Rebase a patch: turn its diagnosis into a new `patch.toml`, and prove that one by planning."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.authoring.amending import Amended
from patcher.authoring.toml_text import Value
from patcher.checks import checked_plan
from patcher.drift.carry import CannotCarry, carried
from patcher.drift.plans import diagnose
from patcher.drift.result import Candidate, Diagnosis
from patcher.engine.outcome import Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.patch import Edit, Need, Patch, Selection, Shape
from patcher.registry.textfile import read_text
from patcher.syntax.pattern import Pattern
from patcher.syntax.text import with_newlines

_ROUNDS = 3
"""An edit that fits again can bring a need to light, and that need a tripwire."""


@dataclass(frozen=True)
class Step:
    """One thing that was moved."""

    what: str
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Rebased:
    old: str
    new: str
    steps: tuple[Step, ...]
    before: Plan
    plan: Plan
    """Of the old text and the new, diagnosed."""
    base_plan: Plan | None

    @property
    def outcome(self) -> Outcome:
        return self.plan.outcomes[0]

    @property
    def ok(self) -> bool:
        return self.plan.ok and (self.base_plan is None or self.base_plan.ok)


@dataclass(frozen=True)
class Stack:
    """A patch, and those that it follows, all with their parameters bound."""

    patch: Patch
    lower: tuple[Patch, ...] = ()

    def plan(self, target: Target) -> Plan:
        """With the top patch's outcome first, and then only those below it that fail."""
        made = checked_plan(target, Selection((*self.lower, self.patch)))
        ours = [outcome for outcome in made.outcomes if outcome.id == self.patch.id]
        failing = [o for o in made.outcomes if o.fails and o.id != self.patch.id]
        return replace(made, outcomes=(*ours, *failing))

    def first_fit(self, targets: Iterable[Target]) -> Plan | None:
        """The plan for the first target in which the patch has its sites."""
        for made in map(self.plan, targets):
            if made.ok and made.outcomes[0].settles_as is State.APPLIED:
                return made
        return None


def rebase_patch(stack: Stack, text: str, drifted: Plan, base: Plan | None) -> Rebased:
    """`text` is the patch's file. The plans are the stack's, for the target and for a base."""
    patch, target = stack.patch, drifted.target
    before = diagnose(drifted, base)
    current, new, steps = before, text, list[Step]()
    for _ in range(_ROUNDS):
        problems = [
            p for p in current.outcomes[0].problems if p.diagnosis and p.diagnosis.can_rebase
        ]
        if not problems:
            break
        amended, unbound = Amended(with_newlines(new)), parse_patch(new, patch.path)
        label = f"{target.package} {target.version(target.package) or 'of no known version'}"
        made = [step for p in problems for step in _amend(amended, p, patch, unbound, label)]
        if not made:
            break
        steps += made
        new = with_newlines(amended.text, "\r\n" if "\r\n" in text else "\n")
        patch = replace(
            parse_patch(new, patch.path, built_in=patch.built_in).bind(patch.values),
            follows=patch.follows,  # others' `precedes` are in it
        )
        stack = replace(stack, patch=patch)
        current = diagnose(stack.plan(target), base)
    on_base = stack.plan(base.target) if base and steps else base
    return Rebased(text, new, tuple(steps), before, current, on_base)


def _amend(
    amended: Amended, problem: Problem, patch: Patch, unbound: Patch, label: str
) -> Iterator[Step]:
    """`unbound` is the patch with `$size` where `patch` has the value."""
    diagnosis = problem.diagnosis
    assert diagnosis
    if problem.tripwire:
        for allowance in diagnosis.allowances:
            amended.allow(patch.tripwires.index(problem.tripwire), allowance.file, allowance.count)
        yield Step(f"the tripwire on `{problem.tripwire.text}`", diagnosis)
        return
    candidate = diagnosis.proposal
    assert candidate
    kind, index, what, shape = _locate(candidate, patch, unbound)
    try:
        keys = _changed_keys(shape, carried(shape, candidate))
    except CannotCarry:  # upstream changed what a parameter stands for
        return
    if list(keys) == ["file"]:
        amended.add_file(kind, index, shape.variant, candidate.file)
    else:
        amended.add_variant(kind, index, shape.variant, keys, label)
    yield Step(what, diagnosis)


def _locate(candidate: Candidate, patch: Patch, unbound: Patch) -> tuple[str, int, str, Shape]:
    """The kind, index and name of the table that a candidate is for, and its shape as written."""
    tables: dict[str, tuple[Sequence[Edit | Need], Sequence[Edit | Need]]] = {
        "edit": (patch.edits, unbound.edits),
        "need": (patch.needs, unbound.needs),
    }
    return next(
        (kind, index, part.name if isinstance(part, Edit) else f"need {index + 1}", written)
        for kind, (parts, written_parts) in tables.items()
        for index, part in enumerate(parts)
        for shape, written in zip(part.shapes, written_parts[index].shapes, strict=True)
        if shape is candidate.shape
    )


def _changed_keys(old: Shape, new: Shape) -> dict[str, Value]:
    before, after = _keys(old), _keys(new)
    return {key: value for key, value in after.items() if value != before[key]}


def _keys(shape: Shape) -> dict[str, Value]:
    def text(part: Pattern | str) -> str:
        if isinstance(part, str):
            return part
        return part.text + "\n" * ("\n" in part.text)

    keys: dict[str, Value] = {"file": shape.file, "scope": shape.scope}
    keys["under"] = list(map(text, shape.under))
    if isinstance(shape.anchor, (Pattern, str)):
        keys["find" if isinstance(shape.anchor, Pattern) else "find_text"] = text(shape.anchor)
    if shape.action and shape.code is not None:
        keys[shape.action] = text(shape.code)
    return keys | {"fixed": list(map(text, shape.fixed))}


def save(rebased: Rebased, source: Path, destination: Path) -> None:
    """Write the new text whole or not at all. Another destination gets a copy of the folder."""
    if read_text(source) != rebased.old:
        raise CannotRun(f"{source} was changed while patcher was running. Run it again.")
    in_place = source == destination
    final = destination.resolve() if in_place else destination.parent
    if not in_place and final.exists():
        raise CannotRun(f"{final} is taken. Name another folder for your copy with --patch-dir.")
    final.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=final.parent) as hidden:
        draft = Path(hidden, final.name)
        if in_place:
            draft.write_bytes(rebased.new.encode())
            shutil.copymode(final, draft)
        else:
            _copy_folder(source.parent, draft)
            (draft / PATCH_FILE).write_bytes(rebased.new.encode())
        os.replace(draft, final)


def _copy_folder(folder: Path, copy: Path) -> None:
    """Not the modes: an installed patcher may be read-only, and the copy is there to be edited."""
    copy.mkdir()
    for file in filter(Path.is_file, folder.iterdir()):
        shutil.copyfile(file, copy / file.name)
