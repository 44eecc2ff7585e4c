"""Merge a patch into a target as far as it goes, and leave the rest between markers."""

from dataclasses import replace

from patcher.authoring.bases import Bump, trace, version_of
from patcher.authoring.rebase_diff import merge_with_anchors
from patcher.authoring.rebase_patch import failing_files, mend
from patcher.authoring.snapshot import Snapshot, result_of
from patcher.authoring.stack import Stack, Stacked, patches_under, unchecked_plan
from patcher.checks import checked_plan
from patcher.drift.markers import Labels, MergedFiles, merge_files
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.patch import Patch, Selection


class NoBase(CannotRun):
    """A patch does not fit, and no release was found that it does fit."""


def merge_patch(stack: Stack, below: Target, bump: Bump) -> MergedFiles:
    """Return the files to lay over a text so that it has a patch, or conflicts in its place.

    `below` is the target with the patches under this one, and no markers. No check is made, so
    that a person can mend what one would object to.
    """
    patch = stack.patch
    planned = unchecked_plan(below, patch)
    if planned.ok:
        return MergedFiles(result_of(planned).replaced, ())
    past = trace([patch], [*stack.others, patch], bump)[patch.id]
    if past.stacked and (stuck := _stuck_under(stack, bump.target)):
        past.base = past.stacked.fit(patch, stuck)
        if not past.base:
            raise CannotRun(
                f"{patch.id} rests on {stuck[-1]}, which does not fit either. "
                f"Mend that one first, with `patcher edit {stuck[-1]}`."
            )
    # Whether a later release has merged it is for `rebase` to say. Here the code is wanted.
    mended = mend(planned, replace(past, merged=None, later=[]))
    if mended.ok:
        location = past.base.target.location if past.base else ""
        return MergedFiles(result_of(mended.plan).replaced, (), location)
    if not past.base:
        raise NoBase(
            f"{patch.id} does not fit, and there is no base to merge it from. {past.why_no_base} "
            "Name a release or an image that it fits with --base."
        )

    base, patched = past.base.target, result_of(past.base)
    fitting = _where_the_diff_fits(planned, past.base)
    labels = Labels(_name_of(below), _name_of(base), patch.id)
    paths = patched.replaced.keys() - fitting.keys()
    target = Snapshot(below, fitting)
    merged = merge_files(base, patched, target, paths, labels, merge_with_anchors)
    return replace(merged, files={**fitting, **merged.files})


def _stuck_under(stack: Stack, target: Target) -> list[str]:
    """Return the IDs of the patches under one that do not fit a target, the lowest last."""
    stacked = Stacked(target, stack.others)
    under = patches_under(stack.patch, stacked.patches)
    unfitting = [lower for lower in under if not stacked.fit(lower)]
    if not unfitting:
        return []
    # A person may have said that the target has one of them.
    checked = checked_plan(target, Selection(tuple(under), type_check=False))
    return [lower.id for lower in unfitting if checked.by_id[lower.id].fails]


def _where_the_diff_fits(planned: Plan, on_base: Plan) -> dict[str, bytes | None]:
    """Return each file in which all of a diff's hunks fit as they are, with those hunks in it."""
    patch, on_base_patch = planned.selection.selected[0], on_base.selection.selected[0]
    if patch.edits or patch.diff_path != on_base_patch.diff_path:
        return {}
    failing = failing_files(planned.outcomes[0])
    diffs = tuple(d for d in patch.diffs if d.kind == "change" and d.file not in failing)
    if not diffs:
        return {}
    made = unchecked_plan(planned.target, Patch(patch.id, patch.path, diffs=diffs, root=""))
    if not made.ok:
        return {}
    result = result_of(made)
    return {diff.file: result.read(diff.file) for diff in diffs}


def _name_of(target: Target) -> str:
    return f"{target.package} {version_of(target)}".strip()
