"""Checks read a plan and object to it. Each is a file of this package, named in a list below.

Commands plan through the functions here, so that no plan is written unchecked.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from patcher.checks.absence import passes_on_absence
from patcher.checks.bytecode import stale_bytecode
from patcher.checks.cut_diffs import cut_diffs
from patcher.checks.cycles import import_cycles
from patcher.checks.deletions import moved_deletions
from patcher.checks.duplicates import duplicate_definitions
from patcher.checks.imports import missing_imports
from patcher.checks.in_place import broken_by_others
from patcher.checks.merged import reworded_copies
from patcher.checks.merged_version import early_merged_versions
from patcher.checks.missed_sites import missed_sites
from patcher.checks.names import unbound_names
from patcher.checks.overwritten import overwritten_values
from patcher.checks.prebuilt import prebuilt_kernels
from patcher.checks.redefined import redefined_below, replaced_from_outside
from patcher.checks.removal import unsafe_removals
from patcher.checks.rivals import rival_definitions
from patcher.checks.shadowed import shadowed_files
from patcher.checks.stale_caches import drop_repeated_warnings, stale_caches
from patcher.checks.startup import unread_pth_files
from patcher.checks.target import doubts_of_target
from patcher.checks.twice import inserted_twice
from patcher.checks.twins import hunks_with_twins
from patcher.checks.types import type_errors
from patcher.checks.unreachable import unreachable_code
from patcher.checks.untaken import untaken_branches
from patcher.checks.upstream import surviving_anchors
from patcher.engine.companions import misfits, with_fitting_companions
from patcher.engine.inventory import Inventory
from patcher.engine.optional import with_edits_yielding
from patcher.engine.outcome import Problem
from patcher.engine.plan import Plan, plan
from patcher.engine.questions import clear_answered, raise_doubts, said_to_be_upstream
from patcher.engine.rewrite import ChangedFile, FileCheck
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.patch import Answer, Patch, Selection

FILE_CHECKS: list[FileCheck] = [
    unbound_names,
    duplicate_definitions,
    redefined_below,
    replaced_from_outside,
    overwritten_values,
    unreachable_code,
    untaken_branches,
]
"""These read one changed file. They run while its trees are at hand, since parsing is slow."""

PLAN_CHECKS: list[Callable[[Plan], Iterable[Problem]]] = [
    cut_diffs,
    missing_imports,
    reworded_copies,
    surviving_anchors,
    moved_deletions,
    passes_on_absence,
    missed_sites,
    hunks_with_twins,
    early_merged_versions,
    prebuilt_kernels,
    unsafe_removals,
    rival_definitions,
    inserted_twice,
    shadowed_files,
    stale_bytecode,
    unread_pth_files,
    import_cycles,
    type_errors,
    broken_by_others,
    stale_caches,
    doubts_of_target,
]
"""These read the finished plan, with every file as it will be."""


def checked_plan(target: Target, selection: Selection) -> Plan:
    """Plan to bring a selection into place, and run every check.

    If the new code of an optional edit is objected to, the plan is made again without that edit.
    The same goes for a companion that does not fit.
    """
    inventory = Inventory(target, (*selection.selected, *selection.others))
    _look_into_damage(inventory, [patch for patch in selection.others if not patch.parameters])

    def planned(chosen: Selection) -> Plan:
        return _planned_as_answered(inventory, chosen)

    made = with_fitting_companions(selection, lambda chosen: with_edits_yielding(chosen, planned))
    raise_doubts(made)
    drop_repeated_warnings(made)
    return made


def _planned_as_answered(inventory: Inventory, selection: Selection) -> Plan:
    """Plan, and plan again without each patch of which someone has said that this code has it."""
    upstream: dict[str, Answer] = {}
    while True:
        made = plan(inventory, selection, check_file, upstream=upstream)
        clear_answered(made)
        if not misfits(made):  # Otherwise it is made again without them, and checked then.
            _checked(made)
        said = said_to_be_upstream(made)
        if said.keys() <= upstream.keys():
            return made
        upstream |= said


def plan_revert(
    inventory: Inventory, ids: Collection[str], *, force: bool = False, known: Iterable[Patch] = ()
) -> Plan:
    """Plan to take patches out. With `force`, even blocks that someone has edited go.

    The `known` patches show what a block was meant to hold. Reverting does not need them otherwise.
    """
    _look_into_damage(inventory, known)
    selection = Selection(unwanted=frozenset(ids))
    return _checked(plan(inventory, selection, check_file, named=ids, force=force))


def plan_report(inventory: Inventory, ids: Collection[str], known: Iterable[Patch] = ()) -> Plan:
    """Plan no change, to report what is in place."""
    _look_into_damage(inventory, known)
    return plan(inventory, Selection(), check_file, named=ids)


def _look_into_damage(inventory: Inventory, patches: Iterable[Patch]) -> None:
    """Plan each damaged patch afresh. That notes in the inventory if only its layout changed."""
    damaged: set[str] = set()
    for document in inventory.documents.values():
        damaged.update(damage.patch for damage in document.damage)
    if not damaged:
        return
    if to_plan := tuple(patch for patch in patches if patch.id in damaged):
        with suppress(CannotRun):
            plan(inventory, Selection(to_plan), lambda _: ())


def check_file(changed: ChangedFile) -> Iterator[Problem]:
    for check in FILE_CHECKS:
        yield from check(changed)


def _checked(made: Plan) -> Plan:
    for check in PLAN_CHECKS:
        if problems := list(check(made)):
            for problem in problems:
                made.add(problem)
            clear_answered(made)
    return made
