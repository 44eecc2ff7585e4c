"""A block is whole lines that a patch put in the place of others. Blocks lie in layers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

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


def differences(old: Lines, new: Lines) -> list[tuple[range, range]]:
    """Return each stretch of rows in `old` that differs, with the rows that `new` has for it."""
    most = min(len(old), len(new))
    head = 0
    while head < most and old[head] == new[head]:
        head += 1
    tail = 0
    while tail < most - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    found = []
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            old_rows = range(head + old_start, head + old_stop)
            found.append((old_rows, range(head + new_start, head + new_stop)))
    return found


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


def _at_new_row(block: Block, changed: list[tuple[range, range]]) -> Block | None:
    row = block.row
    for old_rows, new_rows in changed:
        if old_rows.start < block.stop and block.row < old_rows.stop:
            return None
        if old_rows.stop <= block.row:
            row += len(new_rows) - len(old_rows)
    return replace(block, row=row)
