"""Turn a hand edit into the blocks of its patch, so that `patcher revert` can take it out."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from patcher.authoring.snapshot import Snapshot, result_of, written
from patcher.authoring.wanted import Wanted, lost_comments, means_the_same, problems_of, source_of
from patcher.blocks.block import Block, apply_blocks, at_new_rows, by_layer
from patcher.blocks.document import Document, Write, writes_for
from patcher.checks import checked_plan
from patcher.engine.draft import in_safe_order
from patcher.engine.inventory import Inventory
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.registry.discovery import Registry
from patcher.registry.patch import Patch, Selection
from patcher.syntax.text import decode

_NOTHING = "Nothing was written. Without --apply, the patch is only saved."


def plan_beside(
    target: Target, patches: Collection[Patch], registry: Registry, *, type_check: bool
) -> Plan:
    """Plan to put patches in place, leaving all others as they are. Raise PatchFailed if not."""
    ids = {patch.id for patch in patches}
    others = tuple(patch for patch in registry.patches.values() if patch.id not in ids)
    planned = checked_plan(target, Selection(tuple(patches), others=others, type_check=type_check))
    if not planned.ok:
        lines = "".join(f"  {problem}\n" for problem in problems_of(planned))
        raise PatchFailed(f"The patch cannot be put into {target.location}:\n{lines}{_NOTHING}")
    return planned


def adoption(
    edited: Snapshot, base: Target, wanted: Wanted, patch: Patch, registry: Registry
) -> list[Write]:
    """Return the writes that take each file from the hand edit to the patch in one step.

    `edited` lies over the install, and shows any earlier blocks of the patch as hand edits.
    """
    patches, paths = _in_the_same_files(patch, wanted)
    inventory, base_inventory = Inventory(edited), Inventory(base)
    undone: dict[str, bytes | None] = {}
    for path in sorted(paths):
        for write in _undo(inventory, path, base_inventory.baseline(path)):
            undone[write.path] = write.new
    # The new code has been type-checked on the base.
    planned = plan_beside(Snapshot(edited, undone), patches, registry, type_check=False)
    _refuse_losses(inventory, result_of(planned), paths)

    install, final = edited.under, written(planned)
    likes = {write.path: write.like for write in planned.writes}
    writes = []
    for path in {*edited.replaced, *undone, *final.replaced}:
        old, new = install.read(path), final.read(path)
        is_added = path in paths and undone.get(path, old) is None and new is not None
        if old != new or is_added:
            writes.append(Write(path, old, new, likes.get(path), adopts=is_added))
    return in_safe_order(writes)


def _in_the_same_files(patch: Patch, wanted: Wanted) -> tuple[list[Patch], set[str]]:
    """Return the patch with the saved hand edits that share its files, and all of their files."""
    patches = [patch]
    paths = {changed.path for changed in wanted.changes}
    is_growing = True
    while is_growing:
        is_growing = False
        for saved, files in wanted.saved.items():
            is_required = any(saved.id in other.requires for other in patches)
            if saved not in patches and (is_required or paths.intersection(files)):
                patches.append(saved)
                paths.update(files)
                is_growing = True
    return patches, paths


def _undo(inventory: Inventory, path: str, original: bytes | None) -> Iterator[Write]:
    """Yield the writes that give a file its original text, with other patches' blocks on it."""
    document = inventory.document(path)
    if not document.blocks:
        yield Write(path, document.disk, original)
        return
    clean = replace(document, baseline=None)
    if original is not None:
        lines, codec = decode(path, original)
        clean = replace(document, baseline=lines, codec=codec)
    blocks = _blocks_moved(document, clean)
    try:
        yield from writes_for(clean, blocks, clean.codec, inventory.package_of(path))
    except ValueError as error:
        raise PatchFailed(f"{path} cannot be written safely: {error}. {_NOTHING}") from None


def _blocks_moved(document: Document, clean: Document) -> list[Block]:
    """Return a document's blocks at the rows that they have without the hand edit."""
    blocks = []
    edited, original = document.baseline, clean.baseline
    for layer in by_layer(document.blocks):
        moved = []
        for block, moved_block in zip(layer, at_new_rows(layer, edited, original), strict=True):
            if moved_block is None:
                raise PatchFailed(
                    f"{document.path}: a block of {block.patch} rests on your edit. "
                    f"Run `patcher revert {block.patch}` first. {_NOTHING}"
                )
            moved.append(moved_block)
        blocks += moved
        edited, original = apply_blocks(edited, layer), apply_blocks(original, moved)
    return blocks


def _refuse_losses(inventory: Inventory, result: Target, paths: Collection[str]) -> None:
    """Stop unless each file keeps the code and the comments that it has now."""
    for path in sorted(paths):
        document = inventory.document(path)
        lines = apply_blocks(document.baseline, document.blocks)
        now = source_of(path, document.codec.encode(lines or ()))
        afterwards = source_of(path, result.read(path) or b"")
        if not means_the_same(now, afterwards):
            raise PatchFailed(
                f"{path}: the patches would not give the code that it has. {_NOTHING}"
            )
        if lost := lost_comments(now, afterwards):
            raise PatchFailed(
                f"{path}: the comment `{min(lost)}` is in no patch, and would be erased. {_NOTHING}"
            )
