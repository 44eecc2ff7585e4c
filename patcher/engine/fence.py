"""Gather changes into blocks: whole lines, between rows where a marker can stand."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from patcher.blocks.block import Block, apply_blocks
from patcher.engine.change import Change, rank_of
from patcher.syntax.source import Source
from patcher.syntax.text import split_lines


class Overlap(Exception):
    """Two patches, or two edits of one patch, want the same line."""

    def __init__(self, one: str, other: str, row: int) -> None:
        self.patches = (one, other)
        self.row = row


def blocks_of(template: Block, changes: Sequence[Change], source: Source) -> list[Block]:
    """Turn one patch's changes, given in the order of the text, into blocks like `template`.

    Changes that share a line share a block. Raise Overlap if two share a character.
    """
    groups: list[tuple[range, list[Change]]] = []
    for change in changes:
        rows = _rows_to_fence(change, source)
        if groups and rows.start < groups[-1][0].stop:
            earlier_rows, earlier = groups.pop()
            if change.start < earlier[-1].end:
                raise Overlap(template.patch, template.patch, rows.start)
            rows = range(earlier_rows.start, max(earlier_rows.stop, rows.stop))
            groups.append((rows, [*earlier, change]))
        else:
            groups.append((rows, [change]))
    blocks = [_block(template, source, rows, members) for rows, members in groups]
    return [block for block in blocks if block.old != block.new or block.whole]


def _rows_to_fence(change: Change, source: Source) -> range:
    row, stop = source.row(change.start), source.row(change.end)
    if change.end == source.starts[stop]:
        new_text = source.text[source.starts[row] : change.start] + change.text()
        if not new_text or new_text.endswith(("\n", "\r")):
            return range(row, stop)
    return range(row, min(stop + 1, len(source.lines)))


def _block(template: Block, source: Source, rows: range, changes: list[Change]) -> Block:
    text = ""
    cursor = source.starts[rows.start]
    for change in changes:
        text += source.text[cursor : change.start] + change.text()
        cursor = change.end
    text += source.text[cursor : source.starts[rows.stop]]
    if text and not text.endswith(("\n", "\r")):
        text += source.newline

    row = rows.start
    old, new = tuple(source.lines[row : rows.stop]), tuple(split_lines(text))
    # Fence only what differs, but keep a line, so that the block has its place among insertions.
    while len(old) > 1 and new and old[0] == new[0]:
        row, old, new = row + 1, old[1:], new[1:]
    while len(old) > 1 and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    edit = _joined_names(change.edit for change in changes)
    return replace(template, edit=edit, row=row, old=old, new=new, whole=changes[0].whole)


def _joined_names(edits: Iterable[str]) -> str:
    """Return the name of a block that holds several edits, such as `first+second`."""
    return "+".join(dict.fromkeys("+".join(edits).split("+")))


def in_text_order(blocks: Iterable[Block]) -> list[Block]:
    """Sort blocks in one way whichever patch came first, so that equal inputs give equal bytes."""
    return sorted(
        blocks, key=lambda block: (block.row, block.stop, rank_of(block.new), block.patch)
    )


def widened(blocks: Sequence[Block], old: Source, new: Source) -> list[Block]:
    """Grow each block out of any string or continued line, where no marker can stand.

    Blocks that meet are joined. Raise Overlap if they belong to different patches.
    """
    result = []
    waiting = list(reversed(blocks))
    shift = 0  # how much further down a row of `old` is in `new`

    def takes_marker(row: int) -> bool:
        return old.takes_marker(row) and new.takes_marker(row + shift)

    while waiting:
        first = waiting[-1]
        row = stop = first.row
        while not takes_marker(row):
            row -= 1
        new_row = row + shift
        members: list[Block] = []
        while not members or not takes_marker(stop):
            if waiting and waiting[-1].row == stop:
                block = waiting.pop()
                if block.patch != first.patch:
                    raise Overlap(first.patch, block.patch, stop)
                members.append(block)
                stop = block.stop
                shift += block.growth
            else:
                stop += 1
        edit = _joined_names(block.edit for block in members)
        old_lines, new_lines = tuple(old.lines[row:stop]), tuple(new.lines[new_row : stop + shift])
        result.append(replace(first, edit=edit, row=row, old=old_lines, new=new_lines))
    return result


def with_blocks(source: Source, blocks: Sequence[Block]) -> Source:
    return Source(source.path, apply_blocks(source.lines, blocks) or ())
