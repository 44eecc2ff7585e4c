"""`patcher rebase`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from patcher.authoring.bases import releases_up_to
from patcher.authoring.rebase import Rebased, Stack, rebase_patch, save
from patcher.cli import options
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.load import PATCH_FILE
from patcher.registry.patch import Patch
from patcher.registry.textfile import read_text
from patcher.report.console import Line, show
from patcher.report.diagnosis import by_hand, diagnosis_json, diagnosis_lines
from patcher.report.diffs import file_diff, print_diff
from patcher.report.machine import plan_json, print_json, target_json
from patcher.report.setup import Setup, heading
from patcher.report.states import state_lines
from patcher.targets.kinds import locked_target, open_target

Base = Annotated[
    str | None,
    Option(
        "--base",
        metavar="TARGET",
        help="A release that the patch fits, to compare with. "
        "Default: the newest one up to the target's version.",
    ),
]


def rebase(
    patch_id: options.Id,
    write: Annotated[bool, Option("--write", help="Save the new patch.toml.")] = False,
    base: Base = None,
    no_base: Annotated[bool, Option("--no-base", help="Fetch no release to compare with.")] = False,
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Re-anchor a drifted patch, so that it fits both releases."""
    setup = options.load(config, patch_dirs)
    stack = _stack(setup, patch_id, skip, assignments)
    patch = stack.patch
    text = read_text(patch.path) if patch.path.name == PATCH_FILE else ""
    with locked_target(target, setup.target_options, writing=False) as found:
        planned = stack.plan(found)
        for lower in planned.outcomes[1:]:
            raise CannotRun(
                f"{patch_id} follows {lower.id}, which is {lower.state.value}. Mend that one first."
            )
        has_lost_anchor = any(p.finding and p.finding.shape for p in planned.outcomes[0].problems)
        earlier, why_none = None, ""
        if base:
            earlier = _given_base(stack, base)
        elif has_lost_anchor and not no_base:
            earlier, why_none = _found_base(stack, found)
        rebased = rebase_patch(stack, text, planned, earlier)

    path = _destination(patch, patch_dirs[0] if patch_dirs else setup.config.home / "patches")
    if written := write and rebased.ok and bool(rebased.steps):
        save(rebased, patch.path, path)
    name = f"{patch_id}/{PATCH_FILE}"
    diff = "".join(file_diff(name, rebased.old.encode(), rebased.new.encode()))
    if as_json:
        steps = [{"what": step.what} | diagnosis_json(step.diagnosis) for step in rebased.steps]
        print_json(
            plan_json(rebased.plan if written else rebased.before, rebased.ok)
            | setup.as_json()
            | {"moved": steps, "diff": diff, "written": str(path) if written else None}
            | {"base": earlier and target_json(earlier.target)}
            | {"rebased": plan_json(rebased.plan, rebased.ok)["patches"][0]}
        )
    else:
        named = earlier.target.location if earlier else f"none. {why_none}".strip(". ")
        show([*heading(found, setup), [(f"base: {named}", "dim")], "", *_step_lines(rebased)])
        if diff:
            print_diff(diff + "\n")
        show([*_proof_lines(rebased), "", *_closing(rebased, patch, path, written)])
    if not rebased.ok:
        raise Exit(PatchFailed.exit_code)


def _stack(
    setup: Setup, patch_id: str, skip: list[str] | None, assignments: list[str] | None
) -> Stack:
    """The patch, and those under it that `apply` would select with it."""
    usual = {patch.id for patch in options.selection_of(setup, [], skip, assignments).selected}
    ids = [patch_id]
    for patch in map(setup.registry.get, ids):
        ids += sorted((patch.requires | (patch.follows & usual)).difference(ids))
    bound = {p.id: p for p in options.selection_of(setup, ids, [], assignments).selected}
    return Stack(bound.pop(patch_id), tuple(bound.values()))


def _given_base(stack: Stack, spec: str) -> Plan:
    if fitting := stack.first_fit([open_target(spec, setup.target_options)]):
        return fitting
    raise CannotRun(f"{stack.patch.id} does not fit {spec}. Give --base a release that it fits.")


def _found_base(stack: Stack, target: Target) -> tuple[Plan | None, str]:
    """Or why there is none. Rebasing goes on without one, and has less to go by."""
    try:
        with closing(releases_up_to(target)) as releases:
            return stack.first_fit(releases), "The patch fits none of the last releases."
    except CannotRun as error:
        return None, str(error).partition("\n")[0]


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
        yield "And on the base:"
        yield from state_lines(rebased.base_plan)


def _closing(rebased: Rebased, patch: Patch, path: Path, written: bool) -> Iterator[Line]:
    if not rebased.ok:
        yield "Nothing was written."
        if any(p.diagnosis and p.diagnosis.wants_base for p in rebased.outcome.problems):
            yield "A release that it fits may settle this: name one with --base."
        if rebased.outcome.state is State.DRIFTED:
            yield from by_hand(rebased.outcome)
    elif not rebased.steps:
        yield f"{patch.id} has not drifted: there is nothing to rebase."
    elif written:
        yield f"Wrote {path}" + ", which replaces the built-in patch." * patch.built_in
    else:
        whose = "your own copy, " if patch.built_in else ""
        yield f"Read the change, then add --write to save it as {whose}{path}"
