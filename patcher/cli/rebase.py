"""`patcher rebase`."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from patcher.authoring.rebase import Rebased, rebase_patch, save
from patcher.cli import options
from patcher.cli.steps import held
from patcher.engine.outcome import State
from patcher.errors import PatchFailed
from patcher.registry.load import PATCH_FILE
from patcher.registry.patch import Patch
from patcher.registry.textfile import read_text
from patcher.report.console import Line, show
from patcher.report.diagnosis import by_hand, diagnosis_json, diagnosis_lines
from patcher.report.diffs import file_diff, print_diff
from patcher.report.machine import plan_json, print_json
from patcher.report.origin import Origin, heading
from patcher.report.states import state_lines

Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="TARGET",
        help="A release that the patch fits. Code that it had already is ruled out, "
        "and the new patch is proved on it too.",
    ),
]


def rebase(
    patch_id: options.Id,
    write: Annotated[bool, Option("--write", help="Save the new patch.toml.")] = False,
    base: Base = None,
    target: options.TargetOption = None,
    assignments: options.Assignments = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Propose new anchors for a drifted patch, so that it fits both releases."""
    origin = options.load(config, patch_dirs)
    selection = options.selection_of(origin, _stack(origin, patch_id, assignments), [], assignments)
    patch = next(patch for patch in selection.selected if patch.id == patch_id)
    lower = [other for other in selection.selected if other is not patch]
    text = read_text(patch.path) if patch.path.name == PATCH_FILE else ""
    with (
        held(target, writing=False) as found,
        held(base, writing=False) if base else nullcontext() as earlier,
    ):
        rebased = rebase_patch(patch, text, lower, found, earlier)

    path = _destination(patch, patch_dirs[0] if patch_dirs else origin.config.home / "patches")
    if written := write and rebased.ok and bool(rebased.steps):
        save(rebased, patch.path, path)
    name = f"{patch_id}/{PATCH_FILE}"
    diff = "".join(file_diff(name, rebased.old.encode(), rebased.new.encode()))
    if as_json:
        steps = [{"what": step.what} | diagnosis_json(step.diagnosis) for step in rebased.steps]
        print_json(
            plan_json(rebased.plan if written else rebased.before, rebased.ok)
            | origin.as_json()
            | {"moved": steps, "diff": diff, "written": str(path) if written else None}
            | {"rebased": plan_json(rebased.plan, rebased.ok)["patches"][0]}
        )
    else:
        show([*heading(found, origin), "", *_step_lines(rebased)])
        if diff:
            print_diff(diff + "\n")
        show([*_proof_lines(rebased), "", *_closing(rebased, patch, path, written)])
    if not rebased.ok:
        raise Exit(PatchFailed.exit_code)


def _stack(origin: Origin, patch_id: str, assignments: list[str] | None) -> list[str]:
    """The patch, and those under it that `apply` would select with it."""
    usual = {patch.id for patch in options.selection_of(origin, [], [], assignments).selected}
    ids = [origin.registry.get(patch_id).id]
    for patch in map(origin.registry.get, ids):
        ids += sorted((patch.requires | (patch.follows & usual)).difference(ids))
    return ids


def _destination(patch: Patch, folder: Path) -> Path:
    return folder.absolute() / patch.id / PATCH_FILE if patch.built_in else patch.path


def _step_lines(rebased: Rebased) -> Iterator[Line]:
    for step in rebased.steps:
        for number, line in enumerate(diagnosis_lines(step.diagnosis)):
            yield ["  ", (f"{step.what}: ", "bold"), *line] if number == 0 else ["  ", *line]
    yield from [""] * bool(rebased.steps)


def _proof_lines(rebased: Rebased) -> Iterator[Line]:
    if rebased.steps:
        yield "With this change:"
    yield from state_lines(rebased.plan)
    if rebased.steps and rebased.base_plan:
        yield f"And on {rebased.base_plan.target.location}:"
        yield from state_lines(rebased.base_plan)


def _closing(rebased: Rebased, patch: Patch, path: Path, written: bool) -> Iterator[Line]:
    if not rebased.ok:
        yield "Nothing was written."
        if rebased.outcome.state is State.DRIFTED:
            yield from by_hand(rebased.outcome)
    elif not rebased.steps:
        yield f"{patch.id} has not drifted: there is nothing to rebase."
    elif written:
        yield f"Wrote {path}" + ", which replaces the built-in patch." * patch.built_in
    else:
        whose = "your own copy, " if patch.built_in else ""
        yield f"Read the change, then add --write to save it as {whose}{path}"
