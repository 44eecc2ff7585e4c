"""A package's RECORD: rows for the files that patches add, and hashes that show others' edits."""

import base64
import csv
import hashlib
import io
import os
from collections.abc import Callable, Collection, Iterable

from patcher.syntax.text import is_python
from patcher.targets.installed import Install
from patcher.targets.metadata import dist_info_of
from patcher.targets.reading import text_of

_SOURCE_SUFFIXES = (".py", ".pyi", ".json", ".jinja", ".cu", ".cuh", ".h", ".hpp", ".cpp", ".txt")
_MAX_COMPARED_BYTES = 2**21
_HASHES = ("sha256", "sha384", "sha512")


def record_of(install: Install, path: str) -> str | None:
    """The RECORD that should list a path. A source tree's files are not the installer's."""
    package = install.package_of(path)
    if package is None or (package.editable and "/" in path):
        return None
    dist_info = dist_info_of(package)
    record = dist_info and os.path.join(dist_info, "RECORD")
    return record if record and os.path.isfile(record) else None


def with_rows(record: bytes, paths: Iterable[str]) -> bytes:
    """A RECORD that lists the paths too, so that pip and uv remove them with the package.

    The rows go first, where `without_rows` can undo them however the last line ends.
    """
    listed = {row[0] for row in _rows(record.decode(errors="surrogateescape"))}
    ending = b"\r\n" if b"\r\n" in record else b"\n"
    return b"".join(_own_row(path) + ending for path in sorted(set(paths) - listed)) + record


def without_rows(record: bytes, paths: Iterable[str]) -> bytes:
    """A RECORD without the rows that `with_rows` gave the paths. Upstream's own rows stay."""
    own = {_own_row(path) for path in paths}
    lines = record.splitlines(keepends=True)
    return b"".join(line for line in lines if line.rstrip(b"\r\n") not in own)


def foreign_edits(
    install: Install, baseline: Callable[[str], bytes | None], among: Collection[str] | None = None
) -> list[str]:
    """The main package's sources that differ from RECORD even with our blocks undone."""
    prefix = f"{install.package}/"
    record = record_of(install, prefix)
    edited = []
    for path, recorded, size in _rows(text_of(record) if record else ""):
        if among is not None and path not in among:
            continue
        algorithm, _, digest = recorded.partition("=")
        if not (path.startswith(prefix) and path.endswith(_SOURCE_SUFFIXES)):
            continue
        if algorithm not in _HASHES or (size.isdecimal() and int(size) > _MAX_COMPARED_BYTES):
            continue
        content = baseline(path)
        # Slimmed images drop data files; only a missing module is worth a mention.
        if is_python(path) if content is None else not _matches(content, algorithm, digest):
            edited.append(path)
    return sorted(edited)


def _matches(content: bytes, algorithm: str, digest: str) -> bool:
    actual = hashlib.new(algorithm, content).digest()
    # The standard says base64, but some repackagers write hex.
    return digest.rstrip("=") in (
        base64.urlsafe_b64encode(actual).decode().rstrip("="),
        actual.hex(),
    )


def _rows(record: str) -> list[list[str]]:
    try:
        return [row for row in csv.reader(io.StringIO(record, newline="")) if len(row) == 3]
    except csv.Error:
        return []


def _own_row(path: str) -> bytes:
    row = io.StringIO()
    csv.writer(row).writerow([path, "", ""])
    return row.getvalue().removesuffix("\r\n").encode(errors="surrogateescape")
