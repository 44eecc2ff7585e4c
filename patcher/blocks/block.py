"""Blocks: what a patch did to a file, as rows to replace. Later layers build on earlier ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

from patcher.syntax.source import Lines

Whole = Literal["", "added", "deleted"]


@dataclass(frozen=True)
class Block:
    patch: str
    edit: str
    row: int
    """In the text that the layers below give, without markers."""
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


def by_layer(blocks: Iterable[Block]) -> list[list[Block]]:
    """Blocks are always listed by layer, then in the order of the text."""
    return [list(layer) for _, layer in groupby(blocks, key=lambda block: block.layer)]


def apply_blocks(lines: Lines | None, blocks: Iterable[Block]) -> Lines | None:
    """The text with the blocks in place. None stands for no file."""
    for layer in by_layer(blocks):
        below, result, row = lines or (), list[str](), 0
        for block in layer:
            result += [*below[row : block.row], *block.new]
            row = block.stop
        result += below[row:]
        lines = None if not result and any(b.whole == "deleted" for b in layer) else result
    return lines


def differences(old: Lines, new: Lines) -> list[tuple[int, int, int, int]]:
    """The rows `old[a:b]` that become `new[c:d]`, as `(a, b, c, d)`."""
    head, most = 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    tail = 0
    while tail < most - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    return [
        (a + head, b + head, c + head, d + head)
        for tag, a, b, c, d in matcher.get_opcodes()
        if tag != "equal"
    ]


def carried(blocks: Sequence[Block], old: Lines | None, new: Lines | None) -> list[Block | None]:
    """Each block at its row in `new`, or None where the lines that it rests on have changed."""
    if not blocks or old == new:
        return list(blocks)
    if old is None or new is None:
        return [None for _ in blocks]
    changed = differences(old, new)

    def carry(block: Block) -> Block | None:
        if any(a < block.stop and block.row < b for a, b, _, _ in changed):
            return None
        shift = sum((d - c) - (b - a) for a, b, c, d in changed if b <= block.row)
        return replace(block, row=block.row + shift)

    return list(map(carry, blocks))
