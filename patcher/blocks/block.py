"""A block is whole lines that a patch put in the place of others. Blocks lie in layers."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from patcher.syntax.differences import Difference, differences
from patcher.syntax.text import Lines

Whole = Literal["", "added", "deleted"]
"""Whether a block adds or deletes the file itself."""


@dataclass(frozen=True)
class Block:
    patch: str
    edit: str
    row: int
    """Its row in the text that the layers below give, without markers."""
    old: tuple[str, ...]
    new: tuple[str, ...]
    layer: int = 0
    on: tuple[str, ...] = ()
    """The patches that this one was declared to follow when it was applied."""
    recipe: str = ""
    """A digest of the patch's new code for this file, to notice an older text of the patch."""
    whole: Whole = ""
    home: str = field(default="", compare=False)
    """A digest of the path of the file that it was written in, where its markers have one."""
    closed: bool = field(default=False, compare=False)
    """Whether it opens a suite, and no code beside it belonged to that when it was written."""

    @property
    def stop(self) -> int:
        return self.row + len(self.old)

    @property
    def growth(self) -> int:
        """The number of lines by which it makes the text longer."""
        return len(self.new) - len(self.old)


def by_layer(blocks: Iterable[Block]) -> list[list[Block]]:
    """Group blocks by layer. Blocks are always listed by layer, then in the order of the text."""
    return [list(layer) for _, layer in groupby(blocks, key=lambda block: block.layer)]


def apply_blocks(lines: Lines | None, blocks: Iterable[Block]) -> Lines | None:
    """Return the text with the blocks in place. None stands for a file that does not exist."""
    for layer in by_layer(blocks):
        below = lines or ()
        result: list[str] = []
        row = 0
        for block in layer:
            result += below[row : block.row]
            result += block.new
            row = block.stop
        result += below[row:]
        lines = result
        if not result and any(block.whole == "deleted" for block in layer):
            lines = None
    return lines


def at_new_rows(
    blocks: Sequence[Block], old: Lines | None, new: Lines | None
) -> list[Block | None]:
    """Return each block of `old` at its row in `new`, or None if the block's lines changed."""
    if not blocks or old == new:
        return list(blocks)
    if old is None or new is None:
        return [None] * len(blocks)
    changed = differences(old, new)
    return [_at_new_row(block, changed) for block in blocks]


def _at_new_row(block: Block, changed: list[Difference]) -> Block | None:
    above = bisect_right(changed, block.row, key=lambda difference: difference[0].stop)
    if above < len(changed) and changed[above][0].start < block.stop:
        return None
    if not above:
        return block
    old_rows, new_rows = changed[above - 1]
    return replace(block, row=block.row + new_rows.stop - old_rows.stop)
