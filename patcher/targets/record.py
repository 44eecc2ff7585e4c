"""A package's RECORD: rows for the files that patches add, and hashes that show others' edits."""

import base64
import csv
import hashlib
import io
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from patcher.engine.target import Baseline
from patcher.syntax.text import is_python

SOURCE_SUFFIXES = (".py", ".pyi", ".json", ".jinja", ".cu", ".cuh", ".h", ".hpp", ".cpp", ".txt")
_MAX_COMPARED_BYTES = 2**21
_HASHES = ("sha256", "sha384", "sha512")


@dataclass(frozen=True)
class Row:
    """What RECORD says of one file. The hash and the size may be empty."""

    path: str
    algorithm: str
    digest: str
    size: str

    @property
    def is_compared(self) -> bool:
        """Return whether this is a source with a hash, and small enough to check on every run."""
        if self.size.isdecimal() and int(self.size) > _MAX_COMPARED_BYTES:
            return False
        return self.algorithm in _HASHES and self.path.endswith(SOURCE_SUFFIXES)

    def matches(self, content: bytes) -> bool:
        """Return whether the row has a hash, and it is that of `content`."""
        if self.algorithm not in _HASHES:
            return False
        actual = hashlib.new(self.algorithm, content).digest()
        # The standard says base64, but some repackagers write hex.
        spellings = base64.urlsafe_b64encode(actual).decode().rstrip("="), actual.hex()
        return self.digest.rstrip("=") in spellings


def rows_of(record: str) -> list[Row]:
    """Return the rows of a RECORD, or none if it does not parse."""
    rows = []
    try:
        for cells in csv.reader(io.StringIO(record, newline="")):
            if len(cells) == 3:
                algorithm, _, digest = cells[1].partition("=")
                rows.append(Row(cells[0], algorithm, digest, cells[2]))
    except csv.Error:
        return []
    return rows


def edited_sources(
    record: str, package: str, baseline: Baseline, among: Collection[str] | None
) -> list[str]:
    """Return the package's sources whose baseline differs from what RECORD says."""
    edited = []
    for row in rows_of(record):
        if among is not None and row.path not in among:
            continue
        if not row.path.startswith(f"{package}/") or not row.is_compared:
            continue
        content = baseline(row.path)
        if content is None:
            # Slimmed images drop data files, so only a missing module is worth a mention.
            if is_python(row.path):
                edited.append(row.path)
        elif not row.matches(content):
            edited.append(row.path)
    return sorted(edited)


def matching_paths(record: str, paths: Collection[str], read: Baseline) -> set[str]:
    """Return those of the paths whose bytes, as `read` gives them, have the hash in RECORD."""
    matching = set()
    for row in rows_of(record):
        if row.path in paths and row.matches(read(row.path) or b""):
            matching.add(row.path)
    return matching


def with_rows(record: bytes, paths: Iterable[str]) -> bytes:
    """Return a RECORD that lists the paths too, so that pip and uv remove them with the package.

    The rows go first, where `without_rows` can undo them however the last line ends.
    """
    ending = b"\r\n" if b"\r\n" in record else b"\n"
    missing = [path for path in sorted(set(paths)) if not _lists(record, path)]
    return b"".join(_own_row(path) + ending for path in missing) + record


def without_rows(record: bytes, paths: Iterable[str]) -> bytes:
    """Return a RECORD without the rows that `with_rows` gave the paths. Upstream's rows stay."""
    own = set(map(_own_row, paths))
    if not own:
        return record
    lines = record.splitlines(keepends=True)
    return b"".join(line for line in lines if line.rstrip(b"\r\n") not in own)


def _lists(record: bytes, path: str) -> bool:
    """Return whether a RECORD has a row for a path. Parsing its thousands of rows would be slow."""
    plain = _own_row(path).removesuffix(b",")
    quoted = b'"%b",' % plain.removesuffix(b",")
    return any(record.startswith(cell) or b"\n" + cell in record for cell in (plain, quoted))


def _own_row(path: str) -> bytes:
    row = io.StringIO()
    csv.writer(row).writerow([path, "", ""])
    return row.getvalue().removesuffix("\r\n").encode(errors="surrogateescape")
