"""Read a patch's further edits from an install, unless taking them would lose a part of it."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from patcher.authoring.old_patch import OldPatch, is_near, old_patch, text_of
from patcher.authoring.snapshot import Snapshot, drafted, without_blocks
from patcher.authoring.wanted import Wanted, problems_of, quick_plan, source_of, standing_alone
from patcher.blocks.block import Block
from patcher.blocks.document import Document
from patcher.blocks.markers import find_markers
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import Kind, State
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.discovery import Registry
from patcher.registry.load import PATCH_FILE
from patcher.registry.patch import Edit, EditShape, Part, Patch, WholeFile
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.differences import Difference, differences
from patcher.syntax.source import Source
from patcher.syntax.text import decode, is_python, with_newlines
from patcher.targets import cache

_WORD = re.compile(r"\w+")
_SAME_INSERTION = 0.5
"""A hand edit that adds this share of the words of an insertion is that insertion, reworked."""


def patch_to_update(patch_id: str, registry: Registry) -> Patch:
    """Return the patch with this ID. Raise CannotRun unless hand edits can say all that it does."""
    patch = registry.get(patch_id)
    has_diff = any(part.kind != "delete" for part in patch.diffs + patch.outside)
    if patch.built_in:
        why = "is built in. Make a patch of your own on top of it"
    elif patch.parameters:
        why = f"has parameters. Use `patcher edit {patch_id}`"
    elif has_diff or patch.path.name != PATCH_FILE:
        why = f"is a diff. Use `patcher edit {patch_id}`"
    else:
        return patch
    raise CannotRun(f"{patch_id} cannot be updated: it {why}.")


def as_hand_edit(target: Target, patch: Patch, registry: Registry) -> Snapshot:
    """Return the target as if the patch's blocks, edited or not, had been typed by hand."""
    inventory = Inventory(target)
    _refuse_followers(inventory, patch, registry)
    replaced: dict[str, bytes | None] = {}
    for path, document in inventory.documents.items():
        owners = {block.patch for block in document.blocks}
        owners.update(damage.patch for damage in document.damage)
        if patch.id not in owners:
            continue
        if f"/{OWN_FOLDER}/" in path:
            if document.damage:
                raise PatchFailed(
                    f"{path} was edited, and is only a copy of a helper of {patch.id}. Make the "
                    f"change in {patch.path.parent}, and run `patcher revert --force {patch.id}`."
                )
            replaced[path] = None
        elif is_python(path) and document.disk is not None:
            replaced[path] = _without_markers(document, patch.id)
        elif owners == {patch.id}:
            replaced.update(dict.fromkeys(undo.path for undo in document.undo_files))
        else:
            others = " ".join(sorted(owners - {patch.id}))
            raise PatchFailed(
                f"{path} has no markers to tell the lines of {patch.id} from those of others. "
                f"Run `patcher revert {others}` first."
            )
    return Snapshot(target, replaced)


def updated_patch(patch: Patch, wanted: Wanted, inventory: Inventory) -> OldPatch:
    """Return what a patch does to the base, once it is clear that the target started from it."""
    planned = quick_plan(wanted.base, [standing_alone(patch)])
    problems = planned.outcomes[0].problems
    # An edit that has drifted may have been made again by hand, and then gets a variant.
    if not all(
        problem.kind is Kind.MISS and isinstance(problem.part, Edit) for problem in problems
    ):
        lines = "".join(f"  {problem}\n" for problem in problems_of(planned))
        raise PatchFailed(
            f"{patch.id} does not fit {wanted.base.location}:\n{lines}"
            f"Nothing was written. Mend it with `patcher edit {patch.id}`."
        )
    old = old_patch(planned, patch.id)
    if patch.id in inventory.in_place():
        return replace(old, outdated=_outdated_files(planned, inventory, patch.id))
    result = drafted(planned)
    for place in _changes_not_made(result, wanted):
        raise PatchFailed(
            f"The target lacks what {patch.id} does at {place}, so an update would drop that. "
            f"Run `patcher apply {patch.id}` first. Nothing was written."
        )
    # Where the target and the patch differ, either may hold the author's later word.
    taken = (cache.read(_record_of(patch.path)) or b"").decode().split()
    outdated = {}
    for match in old.made:
        if _digest(match.part) not in taken:
            outdated[match.file] = source_of(match.file, result.read(match.file) or b"").text
    return replace(old, outdated=outdated)


def record_as_taken(patch: Patch, path: Path) -> None:
    """Remember the parts that were taken from an install: the next update may replace those."""
    parts: list[Part] = [*patch.edits, *patch.files, *patch.diffs]
    digests = " ".join(map(_digest, parts))
    cache.write(_record_of(path), str(path), digests.encode())


def _record_of(path: Path) -> Path:
    return cache.path_of("draft", hashlib.sha256(bytes(path.resolve())).hexdigest())


def _digest(part: Part | None) -> str:
    """Return a digest of the code that a part of a patch puts in."""
    code: object = None
    if isinstance(part, Edit):
        code = [text_of(shape.code) for shape in part.shapes if isinstance(shape, EditShape)]
    elif isinstance(part, WholeFile):
        code = part.content
    return hashlib.sha256(ascii(code).encode()).hexdigest()


def _outdated_files(planned: Plan, inventory: Inventory, patch_id: str) -> dict[str, str]:
    """Return the text that a plan gives each file whose blocks in the target are from another."""
    outdated = {}
    for path, draft in planned.drafts.items():
        if not draft.blocks or f"/{OWN_FOLDER}/" in path:
            continue
        document = inventory.document(path)
        blocks = [block for block in document.blocks if block.patch == patch_id]
        is_same = _recipes(blocks) == _recipes(draft.blocks)
        # The lines of a block that was edited by hand say nothing of where it came from.
        if is_same and not document.damage:
            is_same = _words(blocks) == _words(draft.blocks)
        if not is_same:
            outdated[path] = with_newlines("".join(draft.lines or ()))
    return outdated


def _recipes(blocks: Sequence[Block]) -> set[str]:
    return {block.recipe for block in blocks}


def _words(blocks: Sequence[Block]) -> list[list[str]]:
    return ["".join(block.new).split() for block in blocks]


def _refuse_followers(inventory: Inventory, patch: Patch, registry: Registry) -> None:
    """Stop if the target holds a patch on top of this one, since its code would be taken too."""
    followers = [other for other in registry.patches.values() if patch.id in other.follows]
    for other in followers:
        if other.id in inventory.in_place():
            raise PatchFailed(
                f"{other.id} is in place on top of {patch.id}. Run `patcher revert {other.id}` "
                "first, and apply it again afterwards."
            )
        if other.parameters:
            continue
        planned = quick_plan(without_blocks(inventory), [standing_alone(other)])
        if planned.outcomes[0].state is State.UPSTREAM:
            raise PatchFailed(
                f"The target holds the edit of {other.id}, which follows {patch.id}. Put both in "
                f"place with `patcher new {other.id} --update --apply`, and revert {other.id}."
            )


def _without_markers(document: Document, patch_id: str) -> bytes:
    lines, codec = decode(document.path, document.disk or b"")
    rows = {mark.row for mark in find_markers(document.path, lines) if mark.patch == patch_id}
    return codec.encode([line for row, line in enumerate(lines) if row not in rows])


def _changes_not_made(result: Snapshot, wanted: Wanted) -> Iterator[str]:
    """Yield each place where the patch changes the base, and the hand edit changes nothing."""
    for path, patched in result.replaced.items():
        old, edited = wanted.base.read(path), wanted.edited.read(path)
        if patched == old or f"/{OWN_FOLDER}/" in path:
            continue
        if edited == old:
            yield path
        base, by_hand, by_patch = (source_of(path, data or b"") for data in (old, edited, patched))
        hand_edits = differences(base.lines, by_hand.lines)
        for rows, new_rows in differences(base.lines, by_patch.lines):
            # The same insertion may be placed on either side of some blank lines.
            near = [hand_edit for hand_edit in hand_edits if is_near(rows, hand_edit[0])]
            inserted = set()
            if not rows:
                inserted = _added_words(base, by_patch, [(rows, new_rows)])
            shared = inserted & _added_words(base, by_hand, near)
            if not near or len(shared) < _SAME_INSERTION * len(inserted):
                yield f"{path}:{rows.start + 1}"


def _added_words(old: Source, new: Source, differing: Iterable[Difference]) -> set[str]:
    """Return the words that a text gains in some of the stretches in which it differs."""
    words = Counter[str]()
    for old_rows, new_rows in differing:
        words.update(_WORD.findall("".join(new.lines[new_rows.start : new_rows.stop])))
        words.subtract(_WORD.findall("".join(old.lines[old_rows.start : old_rows.stop])))
    return set(+words)
