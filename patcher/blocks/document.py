"""One file of a target, as its baseline and the blocks on it; and the writes that change it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from patcher.blocks.block import Block, apply_blocks, by_layer
from patcher.blocks.markers import digest
from patcher.blocks.undo import UndoFile, make_undo, unweave_by_undo
from patcher.blocks.weave import Damage, unweave, weave
from patcher.syntax.text import Codec, Lines, decode, is_python


class Write(NamedTuple):
    """One file to create, replace or delete. None stands for a file that does not exist."""

    # This is no dataclass, since an exported file would take a fifth longer to import that module.
    path: str
    old: bytes | None
    new: bytes | None
    like: str | None = None
    """For a new file, the path of an existing one whose mode and owner it takes."""
    adopts: bool = False
    """Whether a file that was added by hand becomes a patch's, and so is listed like a new one."""


@dataclass(frozen=True, eq=False)
class Document:
    path: str
    disk: bytes | None
    codec: Codec
    baseline: Lines | None = None
    """Today's text with our blocks undone, and so with everyone else's edits."""
    blocks: tuple[Block, ...] = ()
    damage: tuple[Damage, ...] = ()
    undo_files: Sequence[UndoFile] = ()
    marker_rows: Sequence[int] = ()

    @property
    def baseline_bytes(self) -> bytes | None:
        if self.baseline is None:
            return None
        return self.codec.encode(self.baseline)

    @property
    def copied_blocks(self) -> list[Block]:
        """The blocks that were written in another file, from which someone has copied them."""
        return [block for block in self.blocks if block.home not in ("", digest(self.path))]

    def below(self, layer: int) -> Lines | None:
        """Return the text with only the blocks of lower layers in place."""
        return apply_blocks(self.baseline, (block for block in self.blocks if block.layer < layer))

    def line_on_disk(self, layer: int, row: int) -> int:
        """Return the line that an editor would show for a row of the text below `layer`."""
        for blocks, growths in self._growths:
            if blocks[0].layer >= layer:
                row += growths[bisect_right(blocks, row, key=lambda block: block.stop)]
        return row + bisect_right(self._rows_below_markers, row) + 1

    @cached_property
    def _growths(self) -> list[tuple[list[Block], list[int]]]:
        """Each layer's blocks, with the lines gained by none of them, the first one, and so on."""
        layers = []
        for blocks in by_layer(self.blocks):
            layers.append((blocks, [0, *accumulate(block.growth for block in blocks)]))
        return layers

    @cached_property
    def _rows_below_markers(self) -> list[int]:
        return [row - count for count, row in enumerate(self.marker_rows)]


def open_document(path: str, disk: bytes | None, undo_files: Sequence[UndoFile] = ()) -> Document:
    if disk is None:
        for undo in undo_files:
            stored = unweave(path, undo.marked)
            if apply_blocks(stored.baseline, stored.blocks) is None:  # a patch deleted the file
                return Document(
                    path, None, undo.codec, stored.baseline, stored.blocks, (), undo_files
                )
        return Document(path, None, Codec(), undo_files=undo_files)
    lines, codec = decode(path, disk)
    found = unweave(path, lines) if is_python(path) else unweave_by_undo(path, lines, undo_files)
    return Document(
        path, disk, codec, found.baseline, found.blocks, found.damage, undo_files, found.marker_rows
    )


def writes_for(
    document: Document, blocks: Sequence[Block], codec: Codec, package: str
) -> Iterator[Write]:
    """Yield the writes that leave exactly `blocks` on a document.

    Raise ValueError unless the result is proved to read back as those blocks on the same baseline.
    """
    path = document.path
    # A block stays closed, whatever someone has added beside it since it was written.
    closed = {block for block in document.blocks if block.closed}
    blocks = [replace(block, closed=block in closed) for block in blocks]
    marked = weave(path, document.baseline, blocks)
    patched = apply_blocks(document.baseline, blocks)
    new = None
    undo_files = []
    if patched is not None:
        new = codec.encode(marked if is_python(path) else patched)
    if blocks and (patched is None or not is_python(path)):
        undo_files.append(make_undo(package, path, codec, marked))
    read_back = open_document(path, new, undo_files)
    _prove_reads_back(document, blocks, read_back)
    if patched and read_back.codec.encoding != decode(path, codec.encode(patched))[1].encoding:
        raise ValueError("a marker would push its `coding` line below line 2, where it is ignored")

    stale = {undo.path: undo for undo in document.undo_files}
    exists = document.disk is not None
    for undo in undo_files:
        if not stale.pop(undo.path, None):
            yield Write(undo.path, None, undo.data, like=path if exists else None)
    if new != document.disk and exists:
        yield Write(path, document.disk, new)
    elif new != document.disk:
        # The undo file of a deleted file has kept its mode.
        yield Write(path, None, new, like=next(iter(stale), None))
    for undo in stale.values():
        yield Write(undo.path, undo.data, None)


def _prove_reads_back(old: Document, blocks: Sequence[Block], new: Document) -> None:
    if new.damage or list(new.blocks) != list(blocks) or new.baseline_bytes != old.baseline_bytes:
        raise ValueError("its blocks would not undo themselves")
    if not old.blocks and old.baseline_bytes != old.disk:
        raise ValueError(f"it does not survive decoding as {old.codec.encoding}")
