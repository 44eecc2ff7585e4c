"""The files of a plan as they take shape, layer by layer, and the writes that save them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

from patcher.blocks.block import Block, apply_blocks, at_new_rows
from patcher.blocks.document import Document, Write
from patcher.blocks.undo import undo_folder
from patcher.engine.edited import EditedFile, Editing
from patcher.engine.inventory import Inventory
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.source import Source
from patcher.syntax.text import Codec, Lines, without_ends

_FLAG = b"patcher 1: this package holds patches. `patcher revert` takes them out.\n"


@dataclass(eq=False)
class Draft:
    """One file: its baseline with the blocks that have been planned so far."""

    document: Document
    codec: Codec
    lines: Lines | None
    blocks: list[Block] = field(default_factory=list)
    stranded: set[str] = field(default_factory=set)
    """The patches that are left alone, but whose blocks rest on lines that would change."""
    _unchanged: set[tuple[str, int]] = field(default_factory=set)
    """Each patch, with its layer, whose planned blocks are the very ones that are in place."""

    @property
    def path(self) -> str:
        return self.document.path

    def source(self) -> Source | None:
        if self.lines is None:
            return None
        return Source(self.path, self.lines)

    def in_place(self, layer: int) -> dict[str, list[Block | None]]:
        """Return each patch's blocks that are on disk in a layer, at their rows in the draft.

        None stands for a block whose lines a lower layer has now changed.
        """
        blocks = [block for block in self.document.blocks if block.layer == layer]
        by_patch: dict[str, list[Block | None]] = defaultdict(list)
        if blocks:
            moved = at_new_rows(blocks, self.document.below(layer), self.lines)
            for block, moved_block in zip(blocks, moved, strict=True):
                by_patch[block.patch].append(moved_block)
        return by_patch

    def add_layer(self, layer: int, blocks: list[Block], inventory: Inventory) -> None:
        damaged = {harm.patch for harm in self.document.damage if harm.is_edit}
        edited_file = EditedFile(Source(self.path, self.lines or ()))
        planned = defaultdict(list)
        for block in blocks:
            planned[block.patch].append(block)
        for patch, old_blocks in self.in_place(layer).items():
            if old_blocks == planned[patch]:
                self._unchanged.add((patch, layer))
            elif planned[patch] and None not in old_blocks:
                found = list(filter(None, old_blocks))
                if _differ_in_line_ends_alone(found, planned[patch]):
                    self._unchanged.add((patch, layer))
                elif patch in damaged:
                    editing = edited_file.editing(found, planned[patch])
                    if editing is Editing.REFORMATTED:
                        self._unchanged.add((patch, layer))
                        inventory.reformatted.add((self.path, patch))
                    elif editing is Editing.MIXED:
                        inventory.mixed.add((self.path, patch))
        self.blocks += blocks
        self.lines = apply_blocks(self.lines, blocks)

    def changed_patches(self) -> set[str]:
        """Return the patches whose blocks in this file would come, go or change."""
        blocks = (*self.document.blocks, *self.blocks)
        return {
            block.patch for block in blocks if (block.patch, block.layer) not in self._unchanged
        }

    def owners(self) -> Lines:
        """Return for each row the ID of the patch that wrote it, or "" if none did."""
        return self._owners(self.blocks)

    def owners_on_disk(self) -> Lines:
        """Return the same for the text as it is on disk, less its markers."""
        return self._owners(self.document.blocks)

    def _owners(self, blocks: Sequence[Block]) -> Lines:
        signed = [replace(block, new=(block.patch,) * len(block.new)) for block in blocks]
        return apply_blocks([""] * len(self.document.baseline or ()), signed) or ()


def _differ_in_line_ends_alone(found: list[Block], planned: list[Block]) -> bool:
    def plain(block: Block) -> Block:
        return replace(block, new=tuple(without_ends(block.new)))

    return list(map(plain, found)) == list(map(plain, planned))


class Drafts(dict[str, Draft]):
    """The drafts by path. Those with blocks are there at once, and any other on first use."""

    def __init__(self, inventory: Inventory) -> None:
        super().__init__()
        self.inventory = inventory
        for path in list(inventory.documents):
            self.__missing__(path)

    def __missing__(self, path: str) -> Draft:
        document = self.inventory.document(path)
        self[path] = Draft(document, document.codec, document.baseline)
        return self[path]

    def flag_writes(self) -> Iterator[Write]:
        """Give each patched package but the main one a flag file, by which later runs find it."""
        target = self.inventory.target
        patched = set()
        for path, draft in self.items():
            if draft.blocks or draft.document.damage:
                patched.add(self.inventory.package_of(path))
        for package in sorted(patched.union(target.patched_packages()) - {target.package}):
            path = _flag_path(package)
            old = target.read(path)
            if package in patched and old is None:
                yield Write(path, None, _FLAG)
            elif package not in patched and old is not None:
                yield Write(path, old, None)


class _Stage(IntEnum):
    """No code is ever in place without its helper, nor a changed file without its undo file."""

    WRITE_BOOKKEEPING = auto()
    WRITE_HELPER = auto()
    ADD_FILE = auto()
    CHANGE_FILE = auto()
    DELETE_FILE = auto()
    DELETE_HELPER = auto()
    DELETE_BOOKKEEPING = auto()


def in_safe_order(writes: list[Write]) -> list[Write]:
    """Order the writes so that a run may stop after any one of them."""
    return sorted(writes, key=lambda write: (_stage(write), write.path))


def is_bookkeeping(path: str) -> bool:
    """Say whether a file is an undo file or a flag file."""
    package = path.partition("/")[0]
    return path.startswith(undo_folder(package)) or path == _flag_path(package)


def _stage(write: Write) -> _Stage:
    is_deleted = write.new is None
    if is_bookkeeping(write.path):
        return _Stage.DELETE_BOOKKEEPING if is_deleted else _Stage.WRITE_BOOKKEEPING
    if f"/{OWN_FOLDER}/" in write.path:
        return _Stage.DELETE_HELPER if is_deleted else _Stage.WRITE_HELPER
    if is_deleted:
        return _Stage.DELETE_FILE
    return _Stage.ADD_FILE if write.old is None else _Stage.CHANGE_FILE


def _flag_path(package: str) -> str:
    return f"{package}/{OWN_FOLDER}/patched.txt"
