"""The `test` command."""

import math
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from typer import Exit, Option

from patcher.checks import plan_report
from patcher.cli import options
from patcher.cli.pin import beside_pin
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import State
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.patch import Patch, Selection
from patcher.report.setup import Setup
from patcher.report.testing import Tested, print_tested, showing_progress
from patcher.targets.kinds import locked_target
from patcher.testing.python import find_python
from patcher.testing.stacks import Stacks
from patcher.testing.trial import run_trial

_DEFAULT_TIMEOUT = 300


def test(
    ids: options.Ids = None,
    target: options.TargetOption = None,
    python: Annotated[
        str | None,
        Option(
            "--python",
            metavar="PYTHON",
            help="A Python or a venv that has vLLM's dependencies. Default: the install's.",
        ),
    ] = None,
    timeout: Annotated[
        float,
        Option("--timeout", metavar="SECONDS", help="Stop a test after this long. Default: 300."),
    ] = _DEFAULT_TIMEOUT,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    stage: options.Stage = None,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Run each patch's test with and without it, and import its modules.

    Both run on a copy. The target is never written, and may be patched or not.
    """
    if not 0 < timeout < math.inf:
        raise CannotRun(f"--timeout {timeout:g}: give a number of seconds above 0.")
    setup = options.load(config, patch_dirs, target, platform, build_args, stage=stage)
    selection = options.selection_of(setup, ids, skip, assignments)
    if ids:
        selection = _without_companions(selection)
    with locked_target(target, setup.target_options, writing=False) as opened:
        if opened.folder_of(opened.package):
            setup = beside_pin(setup, opened, target)
        found = find_python(python, target, opened)
        inventory = Inventory(opened, setup.registry.patches.values())
        lower = _lower_patches(setup, selection, inventory.in_place(), skip or [])
        _refuse_damage(inventory, [*selection.selected, *lower], setup)
        stacks = Stacks(inventory, selection, lower)
        if not stacks.tested:
            raise CannotRun(options.NONE_SELECTED)
        with showing_progress() as progress:
            results = run_trial(opened, stacks, found, timeout, progress)
    tested = Tested(opened, found.path, results, _own_options(python, timeout), assignments or [])
    print_tested(tested, setup, as_json=as_json)
    if not tested.ok:
        raise Exit(PatchFailed.exit_code)


def _without_companions(selection: Selection) -> Selection:
    """Return a selection of the named patches alone. A test costs too much to come along."""
    named = tuple(patch for patch in selection.selected if patch.id not in selection.companions)
    unnamed = tuple(patch for patch in selection.selected if patch.id in selection.companions)
    return replace(selection, selected=named, others=selection.others + unnamed)


def _lower_patches(
    setup: Setup, selection: Selection, in_place: set[str], skip: list[str]
) -> list[Patch]:
    """Return the other patches that the tested ones would rest on.

    Those are the ones that they require, and those that they follow and that are in use.
    """
    in_use = in_place - selection.unwanted
    with suppress(CannotRun):  # Another patch may lack a parameter, and that is no obstacle here.
        in_use.update(patch.id for patch in options.selection_of(setup, None, skip, None).selected)
    patches = list(selection.selected)
    for patch in patches:
        wanted = patch.requires | (patch.follows & in_use)
        wanted -= {*skip, *(known.id for known in patches)}
        patches += options.as_configured(setup, sorted(wanted))
    return patches[len(selection.selected) :]


def _refuse_damage(inventory: Inventory, patches: list[Patch], setup: Setup) -> None:
    """Refuse a patch whose lines in the target were edited. The copies would not have that edit."""
    if not any(document.damage for document in inventory.documents.values()):
        return
    ids = inventory.in_place() & {patch.id for patch in patches}
    for outcome in plan_report(inventory, ids, patches).outcomes:
        if outcome.id in ids and outcome.state is State.DAMAGED:
            check = " ".join(["patcher check", outcome.id, *setup.arguments])
            raise PatchFailed(
                f"{outcome.id} is damaged in the target, so a test of the patch would say nothing "
                f"of the code that runs there. `{check}` shows the edit, and how to go on."
            )


def _own_options(python: str | None, timeout: float) -> list[str]:
    """Return the options that only this command has, as a suggested command repeats them."""
    typed = []
    if python:
        typed.append(f"--python {shlex.quote(python)}")
    if timeout != _DEFAULT_TIMEOUT:
        typed.append(f"--timeout {timeout:g}")
    return typed
