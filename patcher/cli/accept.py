"""The command `accept`: record a person's answer to each doubt."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from patcher.authoring.writer import FileChange, text_change, write_all
from patcher.checks import checked_plan
from patcher.cli import options
from patcher.cli.pin import target_or_pin
from patcher.engine.plan import Plan
from patcher.engine.questions import answers_for, upstream_answers_for
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.answers import answered, folder_for_answers, texts_with_answers
from patcher.registry.patch import Answer, Selection
from patcher.report.accept import print_accepted
from patcher.report.setup import Setup
from patcher.targets.kinds import locked_target


def accept(
    ids: options.Ids = None,
    upstream: Annotated[
        bool, Option("--upstream", help="Say that this code has the fix already.")
    ] = False,
    why: Annotated[str, Option("--why", metavar="TEXT", help="The reason, to be kept.")] = "",
    target: options.TargetOption = None,
    skip: options.Skip = None,
    assignments: options.Assignments = None,
    platform: options.Platform = None,
    build_args: options.BuildArgs = None,
    stage: options.Stage = None,
    strict: options.Strict = False,
    no_type_check: options.NoTypeCheck = False,
    patch_dirs: options.PatchDirs = None,
    config: options.ConfigOption = None,
    as_json: options.Json = False,
) -> None:
    """Answer the doubts that `check` shows, in accepted.toml.

    An answer holds until the patch or the code in doubt changes. The exit code is the one that
    `check` has afterwards.
    """
    if upstream and not ids:
        raise CannotRun("Name each patch whose fix this code has: `patcher accept ID --upstream`.")
    setup = options.load(config, patch_dirs, target, platform, build_args, stage=stage)
    selection = options.selection_of(setup, ids, skip, assignments, strict, no_type_check)
    named = [patch.id for patch in selection.selected]
    with locked_target(target_or_pin(setup, target), setup.target_options, writing=False) as opened:
        answers: list[Answer] = []
        if ids and (wider := _with_configured(selection, setup, skip, assignments)):
            # Some doubts arise only beside another patch, which the next `apply` will select.
            _answer_all(opened, wider, named, answers, upstream=upstream, why=why)
        planned = _answer_all(opened, selection, named, answers, upstream=upstream, why=why)
        options.refuse_empty(planned)
        changes = list(_changes(answers, setup, options.own_patches(setup, patch_dirs)))
        write_all(changes)
        files = [change.path for change in changes]
        print_accepted(planned, answers, files, setup, as_json=as_json)
    if not planned.ok:
        raise Exit(PatchFailed.exit_code)


def _with_configured(
    named: Selection, setup: Setup, skip: list[str] | None, assignments: list[str] | None
) -> Selection | None:
    """Return the named patches with those that a run with no IDs selects, if that adds any."""
    ids = {patch.id for patch in named.selected}
    try:
        configured = options.selection_of(setup, None, skip, assignments)
    except CannotRun:  # such a run would not start
        return None
    added = tuple(patch for patch in configured.selected if patch.id not in ids)
    if not added:
        return None
    others = tuple(patch for patch in configured.others if patch.id not in ids)
    return replace(named, selected=named.selected + added, others=others)


def _answer_all(
    target: Target,
    selection: Selection,
    ids: Collection[str],
    answers: list[Answer],
    *,
    upstream: bool,
    why: str,
) -> Plan:
    """Add to `answers` until no question is left, and return the plan that they give.

    A check may run only once the objection of an earlier one is cleared.
    """
    while True:
        patches = tuple(answered(patch, answers) for patch in selection.selected)
        planned = checked_plan(target, replace(selection, selected=patches))
        if upstream:
            found = upstream_answers_for(planned, why, ids)
        else:
            found = answers_for(planned, why, ids, everything=True)
        new = [answer for answer in found if answer not in answers]
        if not new:
            return planned
        answers += new


def _changes(answers: Sequence[Answer], setup: Setup, own_folder: Path) -> Iterator[FileChange]:
    """Yield the changes that record each answer in the folder of its patch."""
    ids_by_folder = defaultdict(list)
    for patch in setup.registry.patches.values():
        folder = folder_for_answers(patch, setup.registry.folders, own_folder)
        ids_by_folder[folder].append(patch.id)
    for folder, ids in ids_by_folder.items():
        here = [answer for answer in answers if answer.patch in ids]
        own_ids = [name for name in ids if not setup.registry.patches[name].built_in]
        for path, old, new in texts_with_answers(folder, here, own_ids):
            yield text_change(path, old, new)
