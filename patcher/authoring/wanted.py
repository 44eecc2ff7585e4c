"""Work out what a new patch must do: from a hand edit, or from a diff."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.authoring.revisions import (
    Revision,
    as_released,
    means_the_same,
    revisions,
    source_of,
    suspects,
)
from patcher.authoring.snapshot import Snapshot, result_of, without_blocks
from patcher.blocks.block import apply_blocks, at_new_rows, by_layer
from patcher.blocks.document import Document
from patcher.checks import checked_plan
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.diff import read_diff
from patcher.registry.diff_paths import is_excluded
from patcher.registry.patch import Patch, Selection
from patcher.syntax.text import Lines


@dataclass(frozen=True)
class Wanted:
    base: Target
    """Without blocks."""
    revisions: Sequence[Revision]
    left_out: Mapping[str, str]
    """Files that differ and are not among the revisions, each with the reason."""
    summary: str = ""
    follows: Sequence[str] = ()

    @property
    def edited(self) -> Target:
        return Snapshot(self.base, {revision.path: revision.new for revision in self.revisions})


def from_hand_edit(
    base: Target,
    target: Target,
    earlier: Sequence[Patch],
    packages: Iterable[str],
    exclude: Sequence[str],
    known: Collection[str] = (),
) -> Wanted:
    """`earlier` are the user's patches: an edit that one of them makes is not made again.

    `known` are the IDs that the new patch may follow.
    """
    for package in packages:
        for side in (base, target):
            if not side.files(package):
                raise CannotRun(
                    f"There is no package {package} beside {side.location}. "
                    "Give --base and --target environments that both have it."
                )
    inventory = Inventory(target)
    _refuse_damage(inventory, exclude)
    edited, before = without_blocks(inventory), without_blocks(Inventory(base))
    made = _made_already(before, edited, earlier)
    before = result_of(made) if made else before
    paths = suspects(before, edited, {target.package, *packages}, exclude)
    untouched = as_released(base, edited, paths) - before.replaced.keys()
    wanted = _sorted_out(
        before, revisions(before, edited, (p for p in paths if p not in untouched))
    )
    changed = {revision.path for revision in wanted.revisions}
    outcomes = [o for o in made.outcomes if o.state is State.PENDING] if made else []
    follows = [o.id for o in outcomes if any(site.file in changed for site in o.sites)]
    return _on_top_of_blocks(replace(wanted, follows=follows), inventory, known)


def _on_top_of_blocks(wanted: Wanted, inventory: Inventory, known: Collection[str]) -> Wanted:
    """Put an edited file's blocks on both sides, and follow their patches.

    The edit was made with that code in view: it may stand below it, or read what it binds.
    """
    found, follows, bases = [], list(wanted.follows), {}
    for revision in wanted.revisions:
        document = inventory.document(revision.path)
        patches = dict.fromkeys(block.patch for block in document.blocks)
        if patches and set(known) >= patches.keys() and (both := _with_blocks(revision, document)):
            revision, bases[revision.path] = both, both.old
            follows += [patch for patch in patches if patch not in follows]
        found.append(revision)
    return replace(wanted, base=Snapshot(wanted.base, bases), revisions=found, follows=follows)


def _with_blocks(revision: Revision, document: Document) -> Revision | None:
    """None if a block rests on the edit, which then came first."""
    old: Lines | None = source_of(revision.path, revision.old).lines if revision.old else None
    edited = document.base
    for layer in by_layer(document.blocks):
        moved = [block for block in at_new_rows(layer, edited, old) if block]
        if len(moved) < len(layer):
            return None
        old, edited = apply_blocks(old, moved), apply_blocks(edited, layer)
    return Revision(revision.path, *(document.codec.encode(side or ()) for side in (old, edited)))


def from_diff(base: Target, path: Path, exclude: Sequence[str]) -> Wanted:
    diff, before = read_diff(path, exclude), without_blocks(Inventory(base))
    planned = checked_plan(before, Selection((Patch("diff", path, diffs=diff.files),)))
    if not planned.ok:
        lines = "".join(f"  {problem}\n" for problem in problems_of(planned))
        raise PatchFailed(
            f"{path} does not fit {base.location}:\n{lines}Nothing was written. Give --base the "
            "release that it was made from, or leave a file out with `--exclude PATH`."
        )
    if not planned.has_work:
        raise CannotRun(
            f"{base.location} has the changes of {path} already. Give --base one that has not."
        )
    after = result_of(planned)
    wanted = _sorted_out(before, revisions(before, after, sorted(after.replaced)))
    skipped = dict.fromkeys(diff.skipped, "not installed, or excluded")
    return replace(wanted, left_out={**skipped, **wanted.left_out}, summary=diff.subject)


def problems_of(planned: Plan) -> list[str]:
    problems = (problem for outcome in planned.outcomes for problem in outcome.problems)
    return [": ".join([*problem.lines[:1], problem.message]) for problem in problems]


def _refuse_damage(inventory: Inventory, exclude: Sequence[str]) -> None:
    """Undoing a block that was edited by hand would drop that edit unseen."""
    for path, document in inventory.documents.items():
        for damage in () if is_excluded(path, exclude) else document.damage:
            raise PatchFailed(
                f"{path}:{damage.line}: a block of {damage.patch} {damage.reason}, and an edit "
                f"inside a block cannot become a patch. Change {damage.patch} itself, write an "
                "edit that `follows` it, or leave the file out with `--exclude`."
            )


def _made_already(base: Target, edited: Target, patches: Sequence[Patch]) -> Plan | None:
    """The plan that puts on the base those patches whose result the edited target holds."""
    found = checked_plan(edited, Selection(tuple(patches))).outcomes if patches else ()
    held = tuple(o.patch for o in found if o.patch and o.state is State.UPSTREAM)
    planned = checked_plan(base, Selection(held)) if held else None
    return planned if planned and planned.writes else None


def _sorted_out(base: Target, found: Iterable[Revision]) -> Wanted:
    kept, left_out = [], {}
    for revision in found:
        path, old, new = revision.path, revision.old, revision.new
        if revision.is_binary:
            left_out[path] = "not text"
        elif None not in (old, new) and means_the_same(
            source_of(path, old or b""), source_of(path, new or b"")
        ):
            left_out[path] = "only comments or layout differ"
        else:
            kept.append(revision)
    return Wanted(base, kept, left_out)
