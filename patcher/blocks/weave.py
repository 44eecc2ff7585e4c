"""Weave blocks into a text between their markers, and unweave them again."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from patcher.blocks.block import Block, Whole, apply_blocks, by_layer
from patcher.blocks.markers import Marker, digest, fenced, find_markers, from_base64, outermost_gap
from patcher.blocks.neighbours import compound_blocks
from patcher.blocks.regroup import our_lines_among, regrouped
from patcher.syntax.text import COMMENT, Lines, indentation, is_python, newline_of, with_newlines

_IMPORT = re.compile(r"\s*(from \S+ )?import ")
_DEFINITION = re.compile(r"\s*(@|(async def|def|class) )")


@dataclass(frozen=True)
class Damage:
    """What someone has done to a block."""

    patch: str
    edit: str
    line: int
    reason: str
    can_undo: bool
    """Whether the old lines are known for sure, and no line of someone else's would go."""
    body: Lines = ()
    only_gained_lines: bool = False
    """Whether our lines are all intact. The others then count as part of the baseline."""
    is_edit: bool = False
    """Whether the markers are intact, and it is our own lines that have changed."""


@dataclass(frozen=True)
class Unwoven:
    """A text, taken apart into its baseline and its blocks."""

    baseline: Lines | None
    """The text with every block undone, or None if the whole file is ours."""
    blocks: tuple[Block, ...] = ()
    damage: tuple[Damage, ...] = ()
    marker_rows: tuple[int, ...] = ()
    """The rows of the markers in the text as it was given."""


@dataclass(frozen=True)
class _Fence:
    """The rows from `start` to `stop`: a block with its markers, or a marker alone."""

    marker: Marker
    """The end marker, unless that is lost."""
    start: int
    stop: int
    body: Lines | None
    lost: str = ""
    """The side, "begin" or "end", whose marker is missing."""


def weave(path: str, baseline: Lines | None, blocks: Sequence[Block]) -> list[str]:
    """Return the text with the blocks in place, each between its markers."""
    lines = list(baseline or ())
    newline = newline_of(lines or apply_blocks(None, blocks[:1]) or ())
    closed = {block for block in blocks if block.closed}
    if is_python(path):
        closed |= {block for block, line in compound_blocks(baseline, blocks) if line is None}
    blocks = [replace(block, home=digest(path), closed=block in closed) for block in blocks]
    for layer in by_layer(blocks):
        markers = {marker.row: marker for marker in find_markers(path, lines)}
        # A block's rows do not count markers. This list leads from those to the rows of `lines`.
        unmarked = [row for row in range(-1, len(lines) + 1) if row not in markers]
        woven: list[str] = []
        cursor = 0
        for block in layer:
            start = unmarked[block.row + 1]
            stop = unmarked[block.stop] + 1
            if not block.old:
                start = stop = stop + outermost_gap([markers[row] for row in range(stop, start)])
            woven += lines[cursor:start]
            woven += fenced(block, lines[start:stop], newline)
            cursor = max(cursor, stop)
        lines = woven + lines[cursor:]
    return lines


def unweave(path: str, lines: Lines) -> Unwoven:
    """Undo every block, the top layer first. A damaged one is undone as far as it can be."""
    blocks: list[Block] = []
    damage: list[Damage] = []
    markers = find_markers(path, lines)
    marker_rows = tuple(marker.row for marker in markers)
    is_our_file = False
    while markers:
        top = max(marker.layer for marker in markers)
        lines, undone, harmed = _undo_layer(path, lines, markers, top)
        damage += harmed
        markers = find_markers(path, lines)
        lower_rows = [marker.row for marker in markers]
        blocks[:0] = [_without_markers(block, lower_rows) for block in undone]
        if undone:
            is_our_file = any(block.whole == "added" for block in undone)
    if is_our_file and not lines:
        return Unwoven(None, tuple(blocks), tuple(damage), marker_rows)
    return Unwoven(lines, tuple(blocks), tuple(damage), marker_rows)


def _undo_layer(
    path: str, lines: Lines, markers: list[Marker], layer: float
) -> tuple[Lines, list[Block], list[Damage]]:
    """Return the text with one layer undone, that layer's blocks, and the damage to them."""
    undone = _undo(_fences([marker for marker in markers if marker.layer == layer], lines), lines)
    _, _, damage = undone
    if not (damage and is_python(path)):
        return undone
    lines = regrouped(path, lines, layer)
    markers = [marker for marker in find_markers(path, lines) if marker.layer == layer]
    return _undo(_fences(markers, lines), lines)


def _undo(fences: Iterator[_Fence], lines: Lines) -> tuple[Lines, list[Block], list[Damage]]:
    result: list[str] = []
    blocks, damage = [], []
    cursor = 0
    newline = _only_newline(lines)
    for fence in fences:
        result += lines[cursor : fence.start]
        cursor = fence.stop
        block = _block_in(fence)
        if block and newline and _only_newline(block.old) not in ("", newline):
            # Someone has changed the file's line ends, which did not reach the encoded lines.
            block = replace(block, old=tuple(with_newlines(line, newline) for line in block.old))
        harm = _harm_to(fence, block)
        below: list[str] = []
        if block and harm and (rows := our_lines_among(block.new, fence.marker)):
            # Someone has only added lines. They stay, above and below the block.
            if len(rows) < len(block.new):
                can_undo = not _others_belong_to_ours(block, rows)
                harm = replace(harm, can_undo=can_undo, only_gained_lines=True, is_edit=False)
            result += block.new[: rows[0]]
            below = [
                line for row, line in enumerate(block.new) if row > rows[0] and row not in rows
            ]
            block = replace(block, new=tuple(block.new[row] for row in rows))
        if harm:
            damage.append(harm)
        if block:
            blocks.append(replace(block, row=len(result)))
            result += block.old
        result += below
    return [*result, *lines[cursor:]], blocks, damage


def _only_newline(lines: Lines) -> str:
    """Return LF or CRLF if all the lines end in it, or else ""."""
    text = "".join(lines)
    if "\r" not in text:
        return "\n"
    if text.count("\r\n") == len(lines):
        return "\r\n"
    return ""


def _others_belong_to_ours(block: Block, rows: Sequence[int]) -> bool:
    """Say whether someone has added a line to a definition that only our `rows` of a block make.

    Without those rows, such a line would become a part of the code next to it.
    """
    ours = [block.new[row] for row in rows if block.new[row].strip()]
    if block.old or block.whole or not (ours and _DEFINITION.match(ours[0])):
        return False
    for row, line in enumerate(block.new):
        if row not in rows and line.strip() and not line.lstrip().startswith(COMMENT):
            is_in_body = row > rows[0] and len(indentation(line)) > len(indentation(ours[0]))
            if is_in_body or (row < rows[-1] and line.lstrip().startswith("@")):
                return True
    return False


def _without_markers(block: Block, marker_rows: list[int]) -> Block:
    """Return the block with the markers of lower layers left out of its row and its old lines."""
    above = bisect_left(marker_rows, block.row)
    inside = set(marker_rows[above : bisect_left(marker_rows, block.stop)])
    old = tuple(line for row, line in enumerate(block.old, block.row) if row not in inside)
    return replace(block, row=block.row - above, old=old)


def _fences(markers: list[Marker], lines: Lines) -> Iterator[_Fence]:
    """Pair the markers of one layer."""
    waiting = markers[::-1]
    floor = 0
    while waiting:
        first = waiting.pop()
        if not waiting:
            fence = _lone(first, lines, floor, len(lines))
        elif first.is_closed_by(waiting[-1]):
            last = waiting.pop()
            fence = _Fence(last, first.row, last.row + 1, lines[first.row + 1 : last.row])
        else:
            fence = _lone(first, lines, floor, waiting[-1].row)
        yield fence
        floor = fence.stop


def _lone(marker: Marker, lines: Lines, floor: int, ceiling: int) -> _Fence:
    """Fence a marker that has no partner, with its block if the lines beside it have the sum."""
    lost = "end" if marker.begins else "begin"
    if marker.fields:
        count = marker.count
        start = marker.row + 1 if marker.begins else marker.row - count
        body = lines[start : start + count]
        if floor <= start <= ceiling - count and marker.was_written_for(body):
            stop = max(start + count, marker.row + 1)
            return _Fence(marker, min(start, marker.row), stop, body, lost)
    return _Fence(marker, marker.row, marker.row + 1, None, lost)


def _block_in(fence: _Fence) -> Block | None:
    """Return the block that a fence holds, or None if its old lines cannot be trusted."""
    marker, fields = fence.marker, fence.marker.fields
    if not fields or fence.body is None:
        return None
    was = fields["was"] or ""
    if not fields["sum"].startswith(digest(f"{marker.patch}/{marker.edit}{fields['fields']}{was}")):
        return None
    return Block(
        patch=marker.patch,
        edit=marker.edit,
        row=0,
        old=tuple(from_base64(was)),
        new=tuple(fence.body),
        layer=int(marker.layer),
        on=tuple(fields["on"].split(",")) if fields["on"] else (),
        recipe=fields["recipe"] or "",
        whole=cast(Whole, fields["whole"] or ""),
        home=fields["home"] or "",
        closed=bool(fields["closed"]),
    )


def _harm_to(fence: _Fence, block: Block | None) -> Damage | None:
    """Say what was done to a block, or return None if it is intact."""
    marker = fence.marker
    harm = Damage(
        marker.patch, marker.edit, fence.start + 1, "", block is not None, fence.body or ()
    )
    if marker.fields and fence.lost:
        return replace(harm, reason=f"lost its {fence.lost} marker")
    if not block:
        return replace(harm, reason="has a marker that was edited")
    if marker.was_written_for(block.new):
        return None
    # An import sorter may have joined an import of ours with one of upstream's.
    has_import = not block.whole and any(map(_IMPORT.match, block.new))
    has_more_lines = sum(bool(line.strip()) for line in block.new) > marker.count
    return replace(
        harm, reason="was edited", can_undo=not (has_import or has_more_lines), is_edit=True
    )
