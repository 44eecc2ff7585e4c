"""One file of a target, as its baseline and the blocks on it; and the writes that change it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from patcher.blocks.block import Block, apply_blocks, by_layer
from patcher.blocks.codec import Codec, decode
from patcher.blocks.markers import Damage, Unwoven, unweave, weave
from patcher.blocks.undo import UndoFile, make_undo, remark, unmarked
from patcher.engine.target import Write
from patcher.syntax.source import Lines
from patcher.syntax.text import is_python


@dataclass(frozen=True, eq=False)
class Document:
    path: str
    disk: bytes | None
    codec: Codec = Codec()  # noqa: RUF009
    base: Lines | None = None
    """Today's text with our blocks undone, so with everyone else's edits. None: no such file."""
    blocks: tuple[Block, ...] = ()
    damage: tuple[Damage, ...] = ()
    undo_files: Sequence[UndoFile] = ()
    marker_rows: Sequence[int] = ()

    def below(self, layer: int) -> Lines | None:
        return apply_blocks(self.base, (block for block in self.blocks if block.layer < layer))

    def line_on_disk(self, layer: int, row: int) -> int:
        """The line that an editor would show for a row of the text below `layer`."""
        for blocks in by_layer(block for block in self.blocks if block.layer >= layer):
            row += sum(len(block.new) - len(block.old) for block in blocks if block.stop <= row)
        for marker in self.marker_rows:
            row += marker <= row
        return row + 1


def open_document(path: str, disk: bytes | None, undo_files: Sequence[UndoFile] = ()) -> Document:
    if disk is None:
        for undo in undo_files:
            stored = unweave(path, undo.marked)
            if apply_blocks(stored.base, stored.blocks) is None:
                return Document(path, None, undo.codec, stored.base, stored.blocks, (), undo_files)
        return Document(path, None, undo_files=undo_files)
    lines, codec = decode(path, disk)
    found = unweave(path, lines) if is_python(path) else _from_undo(path, lines, undo_files)
    rows = found.marker_rows if is_python(path) else ()
    return Document(path, disk, codec, found.base, found.blocks, found.damage, undo_files, rows)


def _from_undo(path: str, lines: Lines, undo_files: Sequence[UndoFile]) -> Unwoven:
    for undo in undo_files:
        if unmarked(path, undo.marked) == lines:
            return unweave(path, undo.marked)
    if not undo_files or any(unweave(path, undo.marked).base == lines for undo in undo_files):
        return Unwoven(lines)
    found = unweave(path, remark(path, undo_files[0].marked, lines))
    # A block that holds its old lines again was undone by hand, or by a fresh copy of the file.
    blocks = tuple(block for block in found.blocks if block.new != block.old)
    damage = tuple(harm for harm in found.damage if any(b.patch == harm.patch for b in blocks))
    return replace(found, blocks=blocks, damage=damage)


def writes_for(
    document: Document, blocks: Sequence[Block], codec: Codec, package: str
) -> Iterator[Write]:
    """The writes that leave `blocks` on the document, proved to read back. Raises ValueError."""
    path, base = document.path, document.base
    marked, top = weave(path, base, blocks), apply_blocks(base, blocks)
    inline = is_python(path) and top is not None
    new = None if top is None else codec.encode(marked if inline else top)
    undo_files = [make_undo(package, path, codec, marked)] if blocks and not inline else []

    check = open_document(path, new, undo_files)
    if (
        check.damage
        or list(check.blocks) != list(blocks)
        or baseline_bytes(check) != baseline_bytes(document)
    ):
        raise ValueError("its blocks would not undo themselves")
    if not document.blocks and baseline_bytes(document) != document.disk:
        raise ValueError(f"it does not survive decoding as {codec.encoding}")

    stale = {undo.path: undo for undo in document.undo_files}
    for undo in undo_files:
        if not stale.pop(undo.path, None):
            yield Write(
                undo.path, None, undo.data, like=path if document.disk is not None else None
            )
    if new != document.disk:
        # The undo file of a deleted file has kept its mode.
        yield Write(
            path,
            document.disk,
            new,
            like=next(iter(stale), None) if document.disk is None else None,
        )
    for undo in stale.values():
        yield Write(undo.path, undo.data, None)


def baseline_bytes(document: Document) -> bytes | None:
    return None if document.base is None else document.codec.encode(document.base)
