"""Work out what `patcher edit` lays out: which patch, on which others, and how far it merges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from patcher.authoring.bases import Bump
from patcher.authoring.groundwork import Groundwork, groundwork
from patcher.authoring.old_diff import OldDiff
from patcher.authoring.rebase_merge import NoBase, merge_patch
from patcher.authoring.rough_merge import rough_merge
from patcher.authoring.snapshot import drafted
from patcher.authoring.source_folder import Files
from patcher.authoring.stack import Stack, lower_first, patches_under
from patcher.authoring.variants import label_of
from patcher.authoring.wanted import ChangedFile, quick_plan, standing_alone
from patcher.checks import checked_plan
from patcher.drift.markers import MergedFiles
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Kind, Outcome
from patcher.engine.plan import Plan
from patcher.engine.roots import place_diffs
from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.registry.load import parse_patch
from patcher.registry.patch import Patch, Selection


@dataclass(frozen=True)
class Layout:
    """What a folder is to hold."""

    id: str
    patch: Patch | None
    """None for a patch that is still to be written."""
    ground: Groundwork
    merged: MergedFiles
    left_out: Sequence[str]
    """The IDs of the user's patches that would lie under it, but do not fit."""
    paths: Sequence[str] = ()
    """The files that the patch is about."""
    was_merged: bool = False
    why_no_base: str = ""
    objections: Plan | None = None
    """The patch's own plan, if it has no conflict and yet fails."""
    beyond_sources: bool = False
    """Whether a need or a tripwire fails, which only a change of its `patch.toml` can mend."""

    @property
    def files(self) -> Files:
        """The files that differ from the target's own, and those that the patch is about."""
        below = self.ground.below
        named = {path: data for path in self.paths if (data := below.read(path)) is not None}
        unpatched = self.ground.bare.replaced
        return {**unpatched, **below.replaced, **named, **self.merged.files}


def needing_a_person(planned: Plan) -> list[Outcome]:
    """Return the patches that need mending, each after those that it follows."""
    patches = sorted(lower_first(planned.selection.selected), key=lambda patch: patch.built_in)
    outcomes = [planned.by_id[patch.id] for patch in patches]
    return list(filter(needs_mending, outcomes))


def needs_mending(outcome: Outcome) -> bool:
    """Return whether a patch fails for more than a doubt, or damage to its blocks in an install."""
    return not all(p.kind.is_doubt or p.kind is Kind.DAMAGE for p in outcome.problems)


def new_layout(patch_id: str, selected: Sequence[Patch], target: Target) -> Layout:
    """Return the target with the selected patches, on which a new one is to be written."""
    ground = groundwork(target, selected)
    return Layout(patch_id, None, ground, MergedFiles({}, ()), _left_out(selected, ground))


def layout_of(patch: Patch, others: Sequence[Patch], bump: Bump) -> Layout:
    """Return the target with the patches under one, and with that one as far as it merges."""
    lower = _lower(patch, others, bump.target)
    ground = groundwork(bump.target, lower)
    left_out = _left_out(lower, ground)
    _refuse_if_not_needed(patch, ground)
    planned = ground.plan_of(patch)
    outcome = planned.outcomes[0]
    layout = Layout(
        patch.id,
        patch,
        ground,
        MergedFiles(drafted(planned).replaced, ()),
        left_out,
        sorted((outcome.patch or patch).paths),
        beyond_sources=any(p.kind in (Kind.NEED, Kind.TRIPWIRE) for p in outcome.problems),
    )
    if not misses(outcome):
        return replace(layout, objections=_objections(patch, others, ground))
    try:
        merged = merge_patch(Stack(patch, tuple(others)), ground.below, bump)
    except NoBase as error:
        merged = rough_merge(planned, label_of(bump.target))
        layout = replace(layout, why_no_base=str(error))
    layout = replace(layout, merged=merged, was_merged=True)
    if merged.conflicts or not (as_merged := _as_diff(patch, merged, ground)):
        return layout
    return replace(layout, objections=_objections(as_merged, others, ground))


def misses(outcome: Outcome) -> bool:
    """Return whether an edit, a file or a hunk of a patch does not fit."""
    return any(problem.kind is Kind.MISS for problem in outcome.problems)


def _lower(patch: Patch, others: Sequence[Patch], target: Target) -> list[Patch]:
    """Return the patches that one follows, and those before it in a series that share a file.

    The hunks of a diff then quote the text that GNU patch would find, going through the series.
    """
    inventory = Inventory(target)
    earlier = list(takewhile(lambda name: name != patch.id, patch.series))
    paths = place_diffs(patch, inventory).paths
    neighbours = []
    for other in others:
        if other.id in earlier and not patch.toml and place_diffs(other, inventory).paths & paths:
            neighbours.append(other)
    upper = replace(patch, follows=patch.follows | {other.id for other in neighbours})
    return patches_under(upper, {other.id: other for other in others})


def _left_out(wanted: Sequence[Patch], ground: Groundwork) -> list[str]:
    return [patch.id for patch in wanted if patch not in ground.patches and not patch.built_in]


def _as_diff(patch: Patch, merged: MergedFiles, ground: Groundwork) -> Patch | None:
    """Return a stand-in for a patch that gives its merged files, for the checks to read."""
    changes = [
        ChangedFile(path, ground.below.read(path), new) for path, new in merged.files.items()
    ]
    path = Path(f"{patch.id}.diff")
    text = OldDiff(path).giving([changed for changed in changes if changed.old != changed.new])
    if not text:
        return None
    follows = frozenset(lower.id for lower in ground.patches)
    stand_in = parse_patch(text, path, package=ground.bare.package)
    return replace(stand_in, follows=follows, type_check=patch.type_check)


def _objections(patch: Patch, others: Sequence[Patch], ground: Groundwork) -> Plan | None:
    """Return a plan that shows one patch alone, if a check objects to it."""
    unchecked = [replace(other, type_check=False) for other in others]
    planned = checked_plan(ground.bare, Selection((*unchecked, patch)))
    outcome = planned.by_id[patch.id]
    if not outcome.problems or misses(outcome):
        return None
    return replace(planned, by_id={patch.id: outcome}, selection=Selection())


def _refuse_if_not_needed(patch: Patch, ground: Groundwork) -> None:
    outcome = quick_plan(ground.below, [standing_alone(patch)]).outcomes[0]
    if outcome.skip_reason and not outcome.problems:
        raise CannotRun(
            f"{patch.id} reads `{outcome.skip_reason.value}` on {ground.bare.location}, so none "
            "of it is there to edit. Give --target code that needs it, or start a new patch."
        )
