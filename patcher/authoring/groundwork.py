"""The code on which one patch is edited: a target, and the other patches that lie under it."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from patcher.authoring.edit_folder import Origin, Record
from patcher.authoring.snapshot import Snapshot, drafted, without_blocks
from patcher.authoring.stack import unchecked_plan
from patcher.authoring.wanted import quick_plan, standing_alone
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Outcome
from patcher.engine.plan import Plan, plan
from patcher.engine.target import Target
from patcher.registry.folder import stacked
from patcher.registry.patch import Patch, Selection
from patcher.registry.textfile import read_bytes
from patcher.syntax.text import is_python


@dataclass(frozen=True)
class Groundwork:
    bare: Snapshot
    """The target with no patch."""
    patches: Sequence[Patch]
    """The patches that lie on it."""
    planned: Plan
    below: Snapshot
    """The code that those give, with no markers."""

    def plan_of(self, patch: Patch) -> Plan:
        """Return the plan of one more patch on this code. No check has read it."""
        return unchecked_plan(self.below, patch)

    def changing(self, paths: Collection[str]) -> list[str]:
        """Return the IDs of the patches that change any of some files."""
        ids: set[str] = set()
        for path, draft in self.planned.drafts.items():
            if path in paths:
                ids.update(block.patch for block in draft.blocks)
        return sorted(ids)

    def origin(self, patch: Patch | None, record: Record, files: Iterable[str] = ()) -> Origin:
        """Return the digests of a patch and of this code, as far as a folder shows it."""
        paths = {*record.files, *files}
        for package in record.packages:
            paths.update(filter(is_python, self.bare.files(package)))
        of_target = {path: self.bare.read(path) for path in paths}
        return Origin(
            patch=_digest(_content_of(patch) if patch else {}),
            target=_digest({path: data for path, data in of_target.items() if data is not None}),
            under=_digest(dict(self.below.replaced)),
        )


def groundwork(target: Target, patches: Sequence[Patch]) -> Groundwork:
    """Return a target with those of the patches that fit it, whether a check objects or not."""
    bare = without_blocks(Inventory(target, patches))
    planned = quick_plan(bare, patches)
    while stuck := {outcome.id for outcome in planned.outcomes if is_stuck(outcome)}:
        patches = [patch for patch in patches if patch.id not in stuck]
        planned = quick_plan(bare, patches)
    if not planned.ok:  # A file to which a check objects has no blocks.
        needed = [patch for patch in patches if not planned.by_id[patch.id].skip_reason]
        alone = Selection(tuple(map(standing_alone, needed)))
        planned = plan(Inventory(bare), alone, lambda _: ())
    return Groundwork(bare, patches, planned, drafted(planned))


def is_stuck(outcome: Outcome) -> bool:
    """Return whether a patch fails in a way that no answer can clear."""
    return bool(outcome.problems) and not outcome.can_be_accepted


def restacked(new: Patch, others: Sequence[Patch]) -> list[Patch]:
    """Return a changed patch and the others, each following what its series will make it follow."""
    by_id = {patch.id: patch for patch in (*others, new)}
    declared = {name: set[str]() for name in by_id}
    for patch in by_id.values():
        for later in patch.precedes & by_id.keys():
            declared[later].add(patch.id)
    series = []
    for patch in (by_id[name] for name in new.series if name in by_id):
        follows = patch.follows if patch.toml else frozenset(declared[patch.id])
        series.append(replace(patch, follows=follows))
    return list((by_id | {patch.id: patch for patch in stacked(series)}).values())


def _content_of(patch: Patch) -> dict[str, bytes | None]:
    content: dict[str, bytes | None] = {
        f"${name}": ascii(v).encode() for name, v in patch.values.items()
    }
    content |= {whole.file: whole.content for whole in patch.files}
    content |= patch.helpers
    for text in (patch, *patch.older.values()):
        for path in filter(None, (text.path, text.diff_path)):
            content[path.name] = read_bytes(path)
    return content


def _digest(files: dict[str, bytes | None]) -> str:
    total = hashlib.sha256()
    for name, data in sorted(files.items()):
        total.update(ascii((name, data and len(data))).encode() + (data or b""))
    return total.hexdigest()
