"""Undo data for files that cannot hold markers: other languages, and files that a patch deleted.

An undo file holds the text as it would be with markers. It is named by its content, so that while
a run replaces it the old and the new one lie side by side, and one of them fits the file.
"""

import base64
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from patcher.blocks.block import differences
from patcher.blocks.codec import Codec
from patcher.blocks.markers import digest, find_markers, outside_blocks
from patcher.errors import CannotRun
from patcher.registry.paths import OWN_FOLDER, check_path
from patcher.syntax.source import Lines
from patcher.syntax.text import split_lines

FORMAT = 1


@dataclass(frozen=True)
class UndoFile:
    path: str
    data: bytes
    file: str
    """The file that it is about."""
    codec: Codec
    marked: Lines


def undo_folder(package: str) -> str:
    return f"{package}/{OWN_FOLDER}/undo/"


def make_undo(package: str, file: str, codec: Codec, marked: Lines) -> UndoFile:
    record = {
        "format": FORMAT,
        "file": file,
        "encoding": codec.encoding,
        "final_newline": codec.final_newline,
        "text": base64.b64encode("".join(marked).encode("utf-8", "surrogateescape")).decode(),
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
        text = base64.b64decode(record["text"]).decode("utf-8", "surrogateescape")
        codec = Codec(record["encoding"], record["final_newline"])
        return UndoFile(path, data, check_path(record["file"]), codec, split_lines(text))
    except (ValueError, KeyError, TypeError):
        raise CannotRun(
            f"{path} holds undo data of a patch, and was changed. Reinstall the package."
        ) from None


def unmarked(path: str, marked: Lines) -> list[str]:
    rows = {marker.row for marker in find_markers(path, marked)}
    return [line for row, line in enumerate(marked) if row not in rows]


def remark(path: str, marked: Lines, lines: Lines) -> list[str]:
    """`lines` with the markers of `marked`, from which others' edits may have made it differ."""
    above: dict[int, list[tuple[bool, str]]] = defaultdict(list)
    for count, marker in enumerate(find_markers(path, marked)):
        above[marker.row - count].append((marker.begins, marked[marker.row]))

    def take(rows: Sequence[int], begins: bool | None = None) -> list[str]:
        return [line for row in rows for side, line in above[row] if begins in (None, side)]

    plain, result, row = unmarked(path, marked), list[str](), 0
    for a, b, c, d in differences(plain, lines):
        for kept in range(row, a):
            result += [*take([kept]), plain[kept]]
        split = outside_blocks([side for side, _ in above[a]]) if a == b else len(above[a])
        result += take([a])[:split]
        above[a] = above[a][split:]
        inside = range(a + 1, b)
        result += [*take(inside, True), *lines[c:d], *take(inside, False)]
        row = b
    for kept in range(row, len(plain)):
        result += [*take([kept]), plain[kept]]
    return result + take([len(plain)])
