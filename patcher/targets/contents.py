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


def save_contents(path: Path, source: str, contents: Contents, labels: Mapping[str, str]) -> None:
    """Put the contents in the cache, with some labels for the caller's own use."""
    sizes = {path: len(data) for path, data in contents.held.items()}
    header = {**labels, "version": contents.version, "paths": sorted(contents.paths), "held": sizes}
    body = b"".join([json.dumps(header).encode(), b"\n", *contents.held.values()])
    cache.write(path, source, gzip.compress(body, compresslevel=3))


def load_contents(path: Path) -> tuple[Contents, dict[str, str]] | None:
    """Return the contents and their labels from the cache, or None if absent or corrupt."""
    packed = cache.read(path)
    if packed is None:
        return None
    # gzip ends with the unpacked size. A buffer of that size saves copying all of it once more.
    size = min(int.from_bytes(packed[-4:], "little"), MAX_READ)
    try:
        body = BytesIO(zlib.decompress(packed, wbits=zlib.MAX_WBITS | 16, bufsize=size))
        header = json.loads(body.readline())
        held = {path: body.read(size) for path, size in header.pop("held").items()}
        return Contents(header.pop("version"), frozenset(header.pop("paths")), held), header
    except (zlib.error, ValueError, KeyError, AttributeError, TypeError):
        cache.note_corrupt(path)
        return None


def cached_contents(path: Path, source: str, fetch: Callable[[], Contents]) -> Contents:
    """Return the contents in a file of the cache, after fetching them if they are not there."""
    if found := load_contents(path):
        return found[0]
    contents = fetch()
    save_contents(path, source, contents, {})
    return contents
