"""What is kept of a build that is not installed, and its form in the cache.

That form is a gzip stream: a line of JSON, then the bytes that the JSON gives the sizes of. One
stream is read faster than thousands of files, and its CRC covers all of it.
"""

import gzip
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from patcher.targets import cache

MAX_READ = 512 * 2**20
"""The most bytes that one read may unpack: about ten times the sources of a release."""


@dataclass(frozen=True)
class Contents:
    """The files of a wheel or a commit, under the paths that an installer would give them."""

    version: str
    paths: frozenset[str]
    """Every file."""
    held: Mapping[str, bytes]
    """The Python sources, the metadata, and any other file that has been asked for."""


def pack(contents: Contents, labels: Mapping[str, object]) -> bytes:
    """Return the contents as one stream, with some labels for the caller's own use."""
    sizes = {path: len(data) for path, data in contents.held.items()}
    header = {**labels, "version": contents.version, "paths": sorted(contents.paths), "held": sizes}
    body = b"".join([json.dumps(header).encode(), b"\n", *contents.held.values()])
    return gzip.compress(body, compresslevel=3)


def unpack(packed: bytes) -> tuple[Contents, dict[str, str | None]] | None:
    """Return the contents and the labels that `pack` was given, or None if they are corrupt."""
    # gzip ends with the unpacked size. A buffer of that size saves copying all of it once more.
    size = min(int.from_bytes(packed[-4:], "little"), MAX_READ)
    try:
        body = BytesIO(zlib.decompress(packed, wbits=zlib.MAX_WBITS | 16, bufsize=size))
        header = json.loads(body.readline())
        held = {path: body.read(size) for path, size in header.pop("held").items()}
        return Contents(header.pop("version"), frozenset(header.pop("paths")), held), header
    except (zlib.error, ValueError, KeyError, AttributeError, TypeError):
        return None


def cached_contents(path: Path, source: str, fetch: Callable[[], Contents]) -> Contents:
    """Return the contents in a file of the cache, after fetching them if they are not there."""
    if file := cache.open_file(path):
        with file:
            if found := unpack(file.read()):
                return found[0]
        cache.note_corrupt(path)
    contents = fetch()
    try:
        with cache.new_file(path, source) as file:
            file.write(pack(contents, {}))
    except OSError as error:
        cache.note_unwritable(path, error)
    return contents
