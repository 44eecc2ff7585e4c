"""Undo files, for what cannot hold markers: files in other languages, and deleted files.

An undo file holds the text as it would be with markers. It is named by its content, so that while
a run replaces it the old and the new one lie side by side, and one of them fits the file.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from patcher.blocks.markers import (
    Marker,
    digest,
    find_markers,
    from_base64,
    outermost_gap,
    to_base64,
)
from patcher.blocks.weave import Unwoven, unweave
from patcher.errors import CannotRun
from patcher.registry.paths import OWN_FOLDER, check_path
from patcher.syntax.differences import differences
from patcher.syntax.text import Codec, Lines, newline_of, with_newlines

FORMAT = 1


@dataclass(frozen=True)
class UndoFile:
    path: str
    data: bytes
    file: str
    """The path of the file that it is about."""
    codec: Codec
    marked: Lines
    """That file's text, with markers."""


def undo_folder(package: str) -> str:
    return f"{package}/{OWN_FOLDER}/undo/"


def make_undo(package: str, file: str, codec: Codec, marked: Lines) -> UndoFile:
    record = {
        "format": FORMAT,
        "file": file,
        "encoding": codec.encoding,
        "final_newline": codec.final_newline,
        "text": to_base64(marked),
    }
    text = json.dumps(record, indent=1) + "\n"
    path = f"{undo_folder(package)}{digest(text, 16)}.json"
    return UndoFile(path, text.encode(), file, codec, marked)


def read_undo(path: str, data: bytes) -> UndoFile:
    try:
        record = json.loads(data)
        if record["format"] > FORMAT:
            raise CannotRun(f"{path} was written by a newer patcher. Upgrade patcher.")
        if not path.endswith(f"/{digest(data.decode(), 16)}.json"):
            raise ValueError
        codec = Codec(record["encoding"], record["final_newline"])
        return UndoFile(path, data, check_path(record["file"]), codec, from_base64(record["text"]))
    except (ValueError, KeyError, TypeError):
        raise CannotRun(
            f"{path} holds undo data of a patch, and was changed. Reinstall the package."
        ) from None


def unweave_by_undo(path: str, lines: Lines, undo_files: Sequence[UndoFile]) -> Unwoven:
    """Take apart a file that has no markers, by the markers in its undo files."""
    for undo in undo_files:
        if _without_markers(path, undo.marked) == lines:
            return replace(unweave(path, undo.marked), marker_rows=())
    if not undo_files or any(unweave(path, undo.marked).baseline == lines for undo in undo_files):
        return Unwoven(lines)
    marked = undo_files[0].marked
    newline = newline_of(lines)
    converts = newline != newline_of(_without_markers(path, marked))
    if converts:  # someone has changed the file's line ends
        marked = _converted(marked, newline)
    found = unweave(path, _with_markers(path, marked, lines))
    if converts and found.baseline:
        blocks = tuple(replace(block, old=_converted(block.old, newline)) for block in found.blocks)
        found = replace(found, baseline=_converted(found.baseline, newline), blocks=blocks)
    # A block that holds its old lines again was undone by hand, or by a fresh copy of the file.
    blocks = tuple(block for block in found.blocks if block.new != block.old)
    in_place = {block.patch for block in blocks}
    damage = tuple(harm for harm in found.damage if harm.patch in in_place)
    return Unwoven(found.baseline, blocks, damage)


def _converted(lines: Lines, newline: str) -> tuple[str, ...]:
    return tuple(with_newlines(line, newline) for line in lines)


def _line_by_line(changed: list[tuple[range, range]]) -> Iterator[tuple[range, range]]:
    """Split each stretch that kept its length, so that no block takes in a neighbouring line."""
    for old_rows, new_rows in changed:
        if len(old_rows) != len(new_rows):
            yield old_rows, new_rows
            continue
        for old_row, new_row in zip(old_rows, new_rows, strict=True):
            yield range(old_row, old_row + 1), range(new_row, new_row + 1)


def _without_markers(path: str, marked: Lines) -> list[str]:
    rows = {marker.row for marker in find_markers(path, marked)}
    return [line for row, line in enumerate(marked) if row not in rows]


def _with_markers(path: str, marked: Lines, edited: Lines) -> list[str]:
    """Put the markers of `marked` into `edited`, which is the same text after others' edits."""
    plain = _without_markers(path, marked)
    above: dict[int, list[Marker]] = defaultdict(list)
    for count, marker in enumerate(find_markers(path, marked)):
        above[marker.row - count].append(marker)
    result: list[str] = []

    def add(markers: Iterable[Marker]) -> None:
        result.extend(marked[marker.row] for marker in markers)

    def copy(start: int, stop: int) -> None:
        for row in range(start, stop):
            add(above[row])
            result.append(plain[row])

    cursor = 0
    for old_rows, new_rows in _line_by_line(differences(plain, edited)):
        copy(cursor, old_rows.start)
        adjacent = above[old_rows.start]
        # Lines that were only inserted go outside our blocks, where they can.
        split = len(adjacent) if old_rows else outermost_gap(adjacent)
        add(adjacent[:split])
        del adjacent[:split]
        inside = []
        for row in old_rows[1:]:
            inside += above[row]
        add(marker for marker in inside if marker.begins)
        result += edited[new_rows.start : new_rows.stop]
        add(marker for marker in inside if not marker.begins)
        cursor = old_rows.stop
    copy(cursor, len(plain))
    add(above[len(plain)])
    return result
