"""Turn the diagnosis of a patch's anchors into a new `patch.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from patcher.authoring.stack import unchecked_plan
from patcher.authoring.toml_text import PatchToml, Value
from patcher.drift.adapt import CannotAdapt, adapted
from patcher.drift.candidates import Diagnosis
from patcher.drift.diagnose import diagnose
from patcher.engine.outcome import Problem
from patcher.engine.plan import Plan
from patcher.registry.load import parse_patch
from patcher.registry.patch import Edit, EditShape, Need, Patch, Shape, Tripwire
from patcher.syntax.pattern import Pattern
from patcher.syntax.text import with_newlines

_ROUNDS = 3
"""An edit that fits again can bring a need to light, and that need a tripwire."""


@dataclass(frozen=True)
class Step:
    """An edit, a need or a tripwire that was moved, and the diagnosis that moved it."""

    what: str
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Reanchored:
    text: str
    """The new `patch.toml`."""
    steps: tuple[Step, ...]
    patch: Patch
    plan: Plan
    """The new patch, and its unchecked plan for the target."""
    diagnoses: Mapping[Problem, Diagnosis]


def rebase_anchors(patch: Patch, text: str, drifted: Plan, base: Plan | None) -> Reanchored:
    """Move what can be moved in a `patch.toml`, given its own plans for a target and a base."""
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
        written = parse_patch(new, patch.path, package=target.package)
        moved = []
        for problem in problems:
            assert isinstance(problem.part, (Edit, Need, Tripwire))
            what = _amend(toml, problem.part, diagnoses[problem], patch, written, label)
            if what:
                moved.append(Step(what, diagnoses[problem]))
        if not moved:
            break
        steps += moved
        new = toml.text
        if "\r\n" in text:
            new = with_newlines(new, "\r\n")
        written = parse_patch(new, patch.path, package=target.package)
        patch = _with_parts_of(patch, written)
        current = unchecked_plan(target, patch)
        diagnoses.update(diagnose(current, base))
    return Reanchored(new, tuple(steps), patch, current, diagnoses)


def _with_parts_of(patch: Patch, written: Patch) -> Patch:
    """Return the patch with the edits, needs and tripwires of its new text."""
    bound = written.bind(patch.values)
    return replace(patch, edits=bound.edits, needs=bound.needs, tripwires=bound.tripwires)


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
