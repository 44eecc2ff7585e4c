"""Write blocks into a text as marker comments, and read them back.

    # patcher:begin ID/EDIT v1 lines=1 recipe=0a1b2c sum=0123456789ab
    the new lines
    # patcher:end ID/EDIT v1 lines=1 recipe=0a1b2c sum=0123456789ab was=BASE64

`was` holds the old lines, encoded so that no `sed` or `grep` takes them for code. If they include
markers of a lower layer, those come back when this block is undone. Half of `sum` covers the
fields and `was`, half the new lines, so that an edit to the one leaves the other trusted.
"""

import base64
import hashlib
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from patcher.blocks.block import Block, Whole, by_layer
from patcher.errors import CannotRun
from patcher.syntax.source import Lines, Source, newline_of
from patcher.syntax.text import indentation, split_lines, with_newlines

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
    patch: str
    edit: str
    line: int
    reason: str
    can_undo: bool
    body: Lines = ()


@dataclass(frozen=True)
class Unwoven:
    base: Lines | None
    """The text with every block undone. None: the file is ours alone."""
    blocks: tuple[Block, ...] = ()
    damage: tuple[Damage, ...] = ()
    marker_rows: tuple[int, ...] = ()
    """In the text as it was given."""


@dataclass(frozen=True)
class Marker:
    row: int
    begins: bool
    patch: str
    edit: str
    fields: re.Match[str] | None
    """None if they were edited."""

    @property
    def layer(self) -> float:
        return int(self.fields["layer"] or 0) if self.fields else float("inf")


def digest(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]


def find_markers(path: str, lines: Lines) -> list[Marker]:
    """The marker lines, leaving out text in a string that only looks like one."""
    source, markers = Source(path, lines), []
    for row, line in enumerate(lines):
        head = _HEAD.match(line) if PREFIX in line else None
        if not head or not source.takes_marker(row):
            continue
        version = re.match(r" v(\d{1,9}) ", line[head.end() :])
        if version and int(version[1]) > FORMAT:
            raise CannotRun(f"{path}:{row + 1} was patched by a newer patcher. Upgrade patcher.")
        fields = _FIELDS.fullmatch(line, head.end())
        markers.append(Marker(row, head["side"] == "begin", head["patch"], head["edit"], fields))
    return markers


def outside_blocks(markers: Sequence[bool]) -> int:
    """Where among adjacent markers, given whether each begins, a line is in the fewest blocks."""
    depths = [0]
    for begins in markers:
        depths.append(depths[-1] + (1 if begins else -1))
    return depths.index(min(depths))


def weave(path: str, base: Lines | None, blocks: Sequence[Block]) -> list[str]:
    lines = list(base or ())
    newline = newline_of(lines or [line for block in blocks for line in block.new])
    for layer in by_layer(blocks):
        markers = {marker.row: marker for marker in find_markers(path, lines)}
        # Where each plain row is among the lines, between a row before the first and one after.
        at = [-1, *(row for row in range(len(lines)) if row not in markers), len(lines)]
        woven, cursor = list[str](), 0
        for block in layer:
            start, stop = at[block.row + 1], at[block.stop] + 1
            if not block.old:
                gap = [markers[row].begins for row in range(stop, start)]
                start = stop = stop + outside_blocks(gap)
            woven += [*lines[cursor:start], *_fenced(block, lines[start:stop], newline)]
            cursor = max(cursor, stop)
        lines = woven + lines[cursor:]
    return lines


def _fenced(block: Block, was_lines: Lines, newline: str) -> list[str]:
    was = base64.b64encode("".join(was_lines).encode("utf-8", "surrogateescape")).decode()
    optional = {
        "layer": block.layer,
        "on": ",".join(block.on),
        "file": block.whole,
        "recipe": block.recipe,
    }
    tag = f"{block.patch}/{block.edit} v{FORMAT} lines={len(block.new)}"
    tag += "".join(f" {name}={value}" for name, value in optional.items() if value)
    tag += f" sum={digest(tag + was)}{_body_sum(block.new)}"
    indent = indentation(next((line for line in block.new + block.old if line.strip()), ""))
    return [
        f"{indent}{PREFIX}begin {tag}{newline}",
        *block.new,
        f"{indent}{PREFIX}end {tag}{was and ' was='}{was}{newline}",
    ]


def _body_sum(lines: Lines) -> str:
    return digest(with_newlines("".join(lines)))


def unweave(path: str, lines: Lines) -> Unwoven:
    """Undo every block, the top layer first. A damaged one is undone as far as it can be."""
    blocks, damage, ours_alone = list[Block](), list[Damage](), False
    markers = find_markers(path, lines)
    rows = tuple(marker.row for marker in markers)
    while markers:
        top = max(marker.layer for marker in markers)
        undone, restored, cursor = list[str](), list[tuple[Block, int]](), 0
        for fence in _fences([marker for marker in markers if marker.layer == top], lines):
            block, harm = _read(fence)
            damage += filter(None, [harm])
            undone += lines[cursor : fence.start]
            if block:
                restored.append((block, len(undone)))
                undone += block.old
            cursor = fence.stop
        lines = [*undone, *lines[cursor:]]
        markers = find_markers(path, lines)
        hidden = [marker.row for marker in markers]
        blocks[:0] = [_without_markers(block, row, hidden) for block, row in restored]
        ours_alone = (
            any(block.whole == "added" for block, _ in restored) if restored else ours_alone
        )
    return Unwoven(None if ours_alone and not lines else lines, tuple(blocks), tuple(damage), rows)


def _without_markers(block: Block, row: int, markers: list[int]) -> Block:
    """The block by plain rows, given the row of its restored lines among lower markers."""
    above, through = bisect_left(markers, row), bisect_left(markers, row + len(block.old))
    inside = set(markers[above:through])
    old = tuple(line for at, line in enumerate(block.old, row) if at not in inside)
    return replace(block, row=row - above, old=old)


@dataclass(frozen=True)
class _Fence:
    """The rows from `start` to `stop`: a block with its markers, or a marker alone."""

    marker: Marker
    """The end marker, unless that is lost."""
    start: int
    stop: int
    body: Lines | None
    lost: str = ""


def _fences(markers: list[Marker], lines: Lines) -> Iterator[_Fence]:
    index, floor = 0, 0
    while index < len(markers):
        first, second = markers[index], markers[min(index + 1, len(markers) - 1)]
        is_pair = first.begins and not second.begins and first.fields and second.fields
        if is_pair and (first.patch, first.edit) == (second.patch, second.edit):
            fence = _Fence(second, first.row, second.row + 1, lines[first.row + 1 : second.row])
        else:
            fence = _lone(first, lines, floor, second.row if second is not first else len(lines))
        yield fence
        index, floor = index + (1 if fence.lost else 2), fence.stop


def _lone(marker: Marker, lines: Lines, floor: int, ceiling: int) -> _Fence:
    """A marker without its partner, and its block if the lines beside it still have the sum."""
    lost = "end" if marker.begins else "begin"
    if marker.fields:
        count = int(marker.fields["lines"])
        start = marker.row + 1 if marker.begins else marker.row - count
        body = lines[start : start + count]
        if floor <= start <= ceiling - count and marker.fields["sum"].endswith(_body_sum(body)):
            rows = (min(start, marker.row), max(start + count, marker.row + 1))
            return _Fence(marker, *rows, body, lost)
    return _Fence(marker, marker.row, marker.row + 1, None, lost)


def _read(fence: _Fence) -> tuple[Block | None, Damage | None]:
    marker, fields = fence.marker, fence.marker.fields

    def damage(reason: str, can_undo: bool) -> Damage:
        return Damage(
            marker.patch, marker.edit, fence.start + 1, reason, can_undo, fence.body or ()
        )

    lost = f"lost its {fence.lost} marker"
    if not fields:
        return None, damage("has a marker that was edited", False)
    was = fields["was"] or ""
    sealed = fields["sum"].startswith(
        digest(f"{marker.patch}/{marker.edit}{fields['fields']}{was}")
    )
    if fence.body is None or not sealed:
        return None, damage(lost if fence.lost else "has a marker that was edited", False)
    block = Block(
        patch=marker.patch,
        edit=marker.edit,
        row=0,
        old=tuple(split_lines(base64.b64decode(was).decode("utf-8", "surrogateescape"))),
        new=tuple(fence.body),
        layer=int(marker.layer),
        on=tuple(fields["on"].split(",")) if fields["on"] else (),
        recipe=fields["recipe"] or "",
        whole=cast(Whole, fields["whole"] or ""),
    )
    if fence.lost:
        return block, damage(lost, True)
    intact = fields["sum"].endswith(_body_sum(fence.body))
    return block, None if intact else damage("was edited", True)
