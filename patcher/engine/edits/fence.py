"""Gather changes into blocks: whole lines, between rows where a marker can stand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from patcher.blocks.block import Block, apply_blocks
from patcher.engine.edits.change import Change, rank_of
from patcher.syntax.source import Source
from patcher.syntax.text import split_lines


class Overlap(Exception):
    """Two patches, or two edits of one, want the same line."""

    def __init__(self, one: str, other: str, row: int) -> None:
        self.patches, self.row = (one, other), row


@dataclass(frozen=True)
class Claim:
    """Rows that a patch changes; with none, the point between two that it inserts at."""

    patch: str
    row: int
    stop: int


def claim_of(patch: str, change: Change, source: Source) -> Claim:
    if change.whole:
        return Claim(patch, -1, len(source.lines) + 1)
    row = source.row(change.start)
    if change.rank is not None:
        return Claim(patch, row, row)
    return Claim(patch, row, source.row(max(change.start, change.end - 1)) + 1)


def overlaps(claims: Sequence[Claim]) -> Iterator[Overlap]:
    """Each pair of claims by different patches that share a line, or where one splits the other."""
    open_claims: list[Claim] = []
    for claim in sorted(claims, key=lambda claim: (claim.row, claim.stop)):
        open_claims = [other for other in open_claims if other.stop > claim.row]
        for other in open_claims:
            if other.patch != claim.patch:
                yield Overlap(other.patch, claim.patch, max(claim.row, 0))
        open_claims.append(claim)


def blocks_of(stamp: Block, changes: Sequence[Change], source: Source) -> list[Block]:
    """One patch's changes, in the order of the text, as blocks like `stamp`. Raises Overlap."""
    groups: list[tuple[int, int, list[Change]]] = []
    for change in changes:
        row, stop = _rows(change, source)
        if groups and row < groups[-1][1]:
            if change.start < groups[-1][2][-1].end:
                raise Overlap(stamp.patch, stamp.patch, row)
            first, last, members = groups.pop()
            groups.append((first, max(last, stop), [*members, change]))
        else:
            groups.append((row, stop, [change]))
    blocks = (_block(stamp, source, *group) for group in groups)
    return [block for block in blocks if block.old != block.new or block.whole]


def _rows(change: Change, source: Source) -> tuple[int, int]:
    row, stop = source.row(change.start), source.row(change.end)
    head = source.text[source.starts[row] : change.start]
    ends_line = change.end == source.starts[stop] and (head + change.text())[-1:] in (
        "",
        "\n",
        "\r",
    )
    return row, stop if ends_line else min(stop + 1, len(source.lines))


def _block(stamp: Block, source: Source, row: int, stop: int, changes: list[Change]) -> Block:
    text, cursor = "", source.starts[row]
    for change in changes:
        text += source.text[cursor : change.start] + change.text()
        cursor = change.end
    text += source.text[cursor : source.starts[stop]]
    if text and not text.endswith(("\n", "\r")):
        text += source.newline
    old, new = list(source.lines[row:stop]), split_lines(text)
    # Fence only what differs, but keep a line, so that the block has its place among insertions.
    while len(old) > 1 and new and old[0] == new[0]:
        row, old, new = row + 1, old[1:], new[1:]
    while len(old) > 1 and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    edit = "+".join(dict.fromkeys(change.edit for change in changes))
    return replace(
        stamp, edit=edit, row=row, old=tuple(old), new=tuple(new), whole=changes[0].whole
    )


def in_text_order(blocks: Sequence[Block]) -> list[Block]:
    """One order whichever patch was applied first, so that equal inputs give equal bytes."""
    return sorted(blocks, key=lambda b: (b.row, b.stop, rank_of(b.new), b.patch))


def widened(blocks: Sequence[Block], old: Source, new: Source) -> list[Block]:
    """The blocks, grown out of any string or continued line. Raises Overlap."""
    result: list[Block] = []
    index = shift = 0

    def takes_marker(row: int) -> bool:
        return old.takes_marker(row) and new.takes_marker(row + shift)

    while index < len(blocks):
        first = blocks[index]
        row = stop = first.row
        while not takes_marker(row):
            row -= 1
        top, members = row + shift, list[Block]()
        while not members or not takes_marker(stop):
            if index < len(blocks) and blocks[index].row == stop:
                block = blocks[index]
                if block.patch != first.patch:
                    raise Overlap(first.patch, block.patch, stop)
                members.append(block)
                index, stop, shift = index + 1, block.stop, shift + len(block.new) - len(block.old)
            else:
                stop += 1
        edit = "+".join(dict.fromkeys(name for b in members for name in b.edit.split("+")))
        lines = tuple(old.lines[row:stop]), tuple(new.lines[top : stop + shift])
        result.append(replace(first, edit=edit, row=row, old=lines[0], new=lines[1]))
    return result


def with_blocks(source: Source, blocks: Sequence[Block]) -> Source:
    return Source(source.path, apply_blocks(source.lines, blocks) or ())
