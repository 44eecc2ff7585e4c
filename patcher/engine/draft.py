"""The files of a plan as they take shape, layer by layer."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from patcher.blocks.block import Block, apply_blocks, carried
from patcher.blocks.codec import Codec
from patcher.blocks.document import Document
from patcher.engine.inventory import Inventory
from patcher.syntax.source import Lines, Source


@dataclass(eq=False)
class Draft:
    document: Document
    codec: Codec
    lines: Lines | None
    """The text with the layers so far."""
    blocks: list[Block] = field(default_factory=list)
    unchanged: set[tuple[str, int]] = field(default_factory=set)
    """Each patch, with its layer, whose blocks here are the ones in place."""

    def source(self) -> Source | None:
        return None if self.lines is None else Source(self.document.path, self.lines)

    def in_place(self, layer: int) -> dict[str, list[Block | None]]:
        """Each patch's blocks of that layer at their rows here; None for one that has lost its."""
        blocks = [block for block in self.document.blocks if block.layer == layer]
        below = self.document.below(layer) if blocks else None
        by_patch = defaultdict(list)
        for block, moved in zip(blocks, carried(blocks, below, self.lines), strict=True):
            by_patch[block.patch].append(moved)
        return by_patch

    def add_layer(self, layer: int, blocks: list[Block]) -> None:
        made = defaultdict(list)
        for block in blocks:
            made[block.patch].append(block)
        self.unchanged |= {(p, layer) for p, old in self.in_place(layer).items() if old == made[p]}
        self.blocks += blocks
        self.lines = apply_blocks(self.lines, blocks)

    def changed_patches(self) -> set[str]:
        blocks = (*self.document.blocks, *self.blocks)
        return {b.patch for b in blocks if (b.patch, b.layer) not in self.unchanged}

    def owners(self) -> Lines:
        """For each row so far, the patch that wrote it, or ""."""
        signed = [replace(block, new=(block.patch,) * len(block.new)) for block in self.blocks]
        return apply_blocks([""] * len(self.document.base or ()), signed) or ()


class Drafts(dict[str, Draft]):
    """By path; a file is opened when first asked for."""

    def __init__(self, inventory: Inventory) -> None:
        super().__init__()
        self.inventory = inventory
        for path in list(inventory.documents):
            self.__missing__(path)

    def __missing__(self, path: str) -> Draft:
        document = self.inventory.document(path)
        self[path] = Draft(document, document.codec, document.base)
        return self[path]
