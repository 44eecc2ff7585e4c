"""Weave blocks into a text between marker comments, and unweave them again.

    # patcher:begin ID/EDIT v1 lines=1 recipe=0a1b2c sum=0123456789ab
    the new lines
    # patcher:end ID/EDIT v1 lines=1 recipe=0a1b2c sum=0123456789ab was=BASE64

`was` holds the old lines, encoded so that no `sed` or `grep` takes them for code. If they include
markers of a lower layer, those come back when this block is undone. Half of `sum` covers the
fields and `was`, and half the new lines, so that an edit to the one leaves the other trusted.
"""

import base64
import hashlib
import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from patcher.blocks.block import Block, Whole, apply_blocks, by_layer
from patcher.errors import CannotRun
from patcher.syntax.source import Source
from patcher.syntax.text import (
    Lines,
    first_filled,
    indentation,
    newline_of,
    split_lines,
    with_newlines,
)

FORMAT = 1
PREFIX = "# patcher:"

_HEAD = re.compile(rf"[ \t\f]*{PREFIX}(?P<side>begin|end) (?P<patch>[\w.-]+)/(?P<edit>\S+)")
_FIELDS = re.compile(
    rf"(?P<fields> v{FORMAT} lines=(?P<lines>\d{{1,9}})(?: layer=(?P<layer>\d{{1,9}}))?"
    r"(?: on=(?P<on>\S+))?(?: file=(?P<whole>added|deleted))?(?: recipe=(?P<recipe>\w+))?)"
    r" sum=(?P<sum>[0-9a-f]{12})(?: was=(?P<was>[A-Za-z0-9+/=]*))?\s*"
)


@dataclass(frozen=True)
class Damage:
    """What someone has done to a block."""

    patch: str
    edit: str
    line: int
    reason: str
    can_undo: bool
    """Whether the block's old lines are still known for sure."""
    body: Lines = ()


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
class Marker:
    row: int
    begins: bool
    patch: str
    edit: str
    fields: re.Match[str] | None
    """The fields after the names, or None if someone has made them unreadable."""

    @property
    def layer(self) -> float:
        if not self.fields:
            return math.inf
        return int(self.fields["layer"] or 0)

    def is_closed_by(self, other: "Marker") -> bool:
        if not (self.begins and not other.begins and self.fields and other.fields):
            return False
        return (self.patch, self.edit) == (other.patch, other.edit)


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


def digest(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]


def to_base64(lines: Lines) -> str:
    return base64.b64encode("".join(lines).encode("utf-8", "surrogateescape")).decode()


def from_base64(text: str) -> list[str]:
    return split_lines(base64.b64decode(text).decode("utf-8", "surrogateescape"))


def find_markers(path: str, lines: Lines) -> list[Marker]:
    """Return the marker lines. Text in a string that only looks like one is left out."""
    source = Source(path, lines)
    markers = []
    for row, line in enumerate(lines):
        head = PREFIX in line and _HEAD.match(line)
        if not head or not source.takes_marker(row):
            continue
        version = re.match(r" v(\d{1,9}) ", line[head.end() :])
        if version and int(version[1]) > FORMAT:
            raise CannotRun(f"{path}:{row + 1} was patched by a newer patcher. Upgrade patcher.")
        fields = _FIELDS.fullmatch(line, head.end())
        markers.append(Marker(row, head["side"] == "begin", head["patch"], head["edit"], fields))
    return markers


def outermost_gap(adjacent: Sequence[Marker]) -> int:
    """Return where among adjacent markers a new line lies inside the fewest blocks."""
    depths = [0]
    for marker in adjacent:
        depths.append(depths[-1] + (1 if marker.begins else -1))
    return depths.index(min(depths))


def weave(path: str, baseline: Lines | None, blocks: Sequence[Block]) -> list[str]:
    """Return the text with the blocks in place, each between its markers."""
    lines = list(baseline or ())
    newline = newline_of(lines or apply_blocks(None, blocks[:1]) or ())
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
            woven += _fenced(block, lines[start:stop], newline)
            cursor = max(cursor, stop)
        lines = woven + lines[cursor:]
    return lines


def _fenced(block: Block, old_lines: Lines, newline: str) -> list[str]:
    was = to_base64(old_lines)
    tag = f"{block.patch}/{block.edit} v{FORMAT} lines={len(block.new)}"
    optional = {
        "layer": block.layer,
        "on": ",".join(block.on),
        "file": block.whole,
        "recipe": block.recipe,
    }
    for name, value in optional.items():
        if value:
            tag += f" {name}={value}"
    tag += f" sum={digest(tag + was)}{_body_sum(block.new)}"
    indent = indentation(first_filled(block.new + block.old))
    begin = f"{indent}{PREFIX}begin {tag}"
    end = f"{indent}{PREFIX}end {tag}"
    if was:
        end += f" was={was}"
    return [begin + newline, *block.new, end + newline]


def _body_sum(lines: Lines) -> str:
    return digest(with_newlines("".join(lines)))


def unweave(path: str, lines: Lines) -> Unwoven:
    """Undo every block, the top layer first. A damaged one is undone as far as it can be."""
    blocks: list[Block] = []
    damage: list[Damage] = []
    markers = find_markers(path, lines)
    marker_rows = tuple(marker.row for marker in markers)
    is_our_file = False
    while markers:
        top = max(marker.layer for marker in markers)
        fences = _fences([marker for marker in markers if marker.layer == top], lines)
        lines, undone = _undo(fences, lines, damage)
        markers = find_markers(path, lines)
        lower_rows = [marker.row for marker in markers]
        blocks[:0] = [_without_markers(block, lower_rows) for block in undone]
        if undone:
            is_our_file = any(block.whole == "added" for block in undone)
    if is_our_file and not lines:
        return Unwoven(None, tuple(blocks), tuple(damage), marker_rows)
    return Unwoven(lines, tuple(blocks), tuple(damage), marker_rows)


def _undo(
    fences: Iterator[_Fence], lines: Lines, damage: list[Damage]
) -> tuple[Lines, list[Block]]:
    """Return the text with one layer undone, and that layer's blocks. Add to `damage`."""
    result: list[str] = []
    blocks = []
    cursor = 0
    for fence in fences:
        result += lines[cursor : fence.start]
        block = _block_in(fence, len(result))
        if block:
            blocks.append(block)
            result += block.old
        if reason := _harm_to(fence, block):
            patch, edit, body = fence.marker.patch, fence.marker.edit, fence.body or ()
            damage.append(Damage(patch, edit, fence.start + 1, reason, block is not None, body))
        cursor = fence.stop
    return [*result, *lines[cursor:]], blocks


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
        count = int(marker.fields["lines"])
        start = marker.row + 1 if marker.begins else marker.row - count
        body = lines[start : start + count]
        if floor <= start <= ceiling - count and marker.fields["sum"].endswith(_body_sum(body)):
            stop = max(start + count, marker.row + 1)
            return _Fence(marker, min(start, marker.row), stop, body, lost)
    return _Fence(marker, marker.row, marker.row + 1, None, lost)


def _block_in(fence: _Fence, row: int) -> Block | None:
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
        row=row,
        old=tuple(from_base64(was)),
        new=tuple(fence.body),
        layer=int(marker.layer),
        on=tuple(fields["on"].split(",")) if fields["on"] else (),
        recipe=fields["recipe"] or "",
        whole=cast(Whole, fields["whole"] or ""),
    )


def _harm_to(fence: _Fence, block: Block | None) -> str:
    """Say what was done to a block, or return "" if it is intact."""
    fields = fence.marker.fields
    if fields and fence.lost:
        return f"lost its {fence.lost} marker"
    if not (fields and block):
        return "has a marker that was edited"
    if not fields["sum"].endswith(_body_sum(block.new)):
        return "was edited"
    return ""
