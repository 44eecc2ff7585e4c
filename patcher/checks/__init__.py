"""Checks read a plan and object to it. Each is a file of this package, named in a list below.

Commands plan through the functions here, so that no plan goes unchecked.
"""

from collections.abc import Callable, Collection, Iterable, Iterator

from patcher.checks.duplicates import duplicate_definitions
from patcher.checks.imports import missing_imports
from patcher.checks.merged import reworded_copies
from patcher.checks.names import unbound_names
from patcher.checks.prebuilt import prebuilt_kernels
from patcher.checks.upstream import surviving_anchors
from patcher.engine.inventory import Inventory
from patcher.engine.optional import edits_that_yield, without_edits
from patcher.engine.outcome import Problem
from patcher.engine.plan import Plan, plan
from patcher.engine.rewrite import FileCheck, Revision
from patcher.engine.target import Target
from patcher.registry.patch import Selection

FILE_CHECKS: list[FileCheck] = [unbound_names, duplicate_definitions]
"""These read one changed file. They run while its trees are at hand, since parsing is slow."""

PLAN_CHECKS: list[Callable[[Plan], Iterable[Problem]]] = [
    missing_imports,
    reworded_copies,
    surviving_anchors,
    prebuilt_kernels,
]
"""These read the finished plan, with every file as it will be."""


def checked_plan(target: Target, selection: Selection) -> Plan:
    """Plan to bring a selection into place, and run every check.

    If the new code of an optional edit is objected to, the plan is made again without that edit.
    """
    inventory = Inventory(target)
    made = _checked(plan(inventory, selection, check_file))
    yielding = dict(edits_that_yield(made))
    if yielding:
        made = _checked(plan(inventory, without_edits(selection, yielding), check_file))
        for warning in yielding.values():
            made.add(warning)
    return made


def plan_revert(inventory: Inventory, ids: Collection[str], *, force: bool = False) -> Plan:
    """Plan to take patches out. With `force`, even blocks that someone has edited go."""
    selection = Selection(unwanted=frozenset(ids))
    return _checked(plan(inventory, selection, check_file, named=ids, force=force))


def plan_report(inventory: Inventory, ids: Collection[str]) -> Plan:
    """Plan no change, to report what is in place."""
    return plan(inventory, Selection(), check_file, named=ids)


def check_file(revision: Revision) -> Iterator[Problem]:
    for check in FILE_CHECKS:
        yield from check(revision)


def _checked(made: Plan) -> Plan:
    for check in PLAN_CHECKS:
        for problem in list(check(made)):
            made.add(problem)
    return made
