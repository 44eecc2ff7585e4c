"""Keep releases on disk, one file each.

A file is a gzip stream: a line of JSON, then the bytes that the JSON gives the sizes of. One
stream is read faster than thousands of files, and its CRC covers all of it. Files arrive by rename,
so processes share the folder with no lock.
"""

import gzip
import json
import os
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from patcher.errors import CannotRun
from patcher.targets.progress import note
from patcher.targets.wheel import MAX_READ, Contents

FORMAT = 1
_RELEASE, _LISTING, _PARTIAL = ".release", ".listing", ".partial"


@dataclass(frozen=True, order=True)
class Entry:
    """The cache's place for one release."""

    name: str
    version: Version

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def path(self) -> Path:
        return folder() / f"{self}{_RELEASE}"

    @property
    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:  # another process has cleared it
            return 0


@dataclass(frozen=True)
class Stored:
    """A release, and the wheel that it came from. No URL is kept: one may hold a secret."""

    wheel: str
    sha256: str | None
    contents: Contents


def folder() -> Path:
    """Return the folder of the cache, which need not exist."""
    if chosen := os.environ.get("PATCHER_CACHE_DIR"):
        root = Path(chosen)
    elif os.path.isabs(xdg := os.environ.get("XDG_CACHE_HOME", "")):
        root = Path(xdg, "patcher")
    else:
        root = Path("~/.cache/patcher")
    return Path(os.path.expanduser(root), f"releases-v{FORMAT}")


def entries() -> list[Entry]:
    """Return the cached releases, oldest first."""
    found = []
    for path in _files(_RELEASE):
        name, _, version = path.stem.partition("==")
        with suppress(InvalidVersion):
            found.append(Entry(name, Version(version)))
    return sorted(found)


def load(entry: Entry) -> Stored | None:
    """Return a release, or None if it is absent or corrupt."""
    if (found := _read(entry.path)) is None:
        return None
    header, body = found
    held = {path: body.read(size) for path, size in header["held"].items()}
    contents = Contents(header["version"], frozenset(header["paths"]), held)
    return Stored(header["wheel"], header["sha256"], contents)


def save(entry: Entry, stored: Stored) -> None:
    contents = stored.contents
    header = {
        "wheel": stored.wheel,
        "sha256": stored.sha256,
        "version": contents.version,
        "paths": sorted(contents.paths),
        "held": {path: len(data) for path, data in contents.held.items()},
    }
    _write(entry.path, header, contents.held.values())


def load_listing(name: str) -> list[Version]:
    """Return the versions that the indexes offered when they last answered."""
    if (found := _read(folder() / f"{name}{_LISTING}")) is None:
        return []
    header, _ = found
    return list(map(Version, header["versions"]))


def save_listing(name: str, versions: Sequence[Version]) -> None:
    _write(folder() / f"{name}{_LISTING}", {"versions": [str(version) for version in versions]})


def remove(unwanted: Iterable[Entry]) -> None:
    _delete(entry.path for entry in unwanted)


def clear() -> None:
    """Delete every file that patcher put in the cache, and nothing else."""
    _delete(_files(_RELEASE, _LISTING, _PARTIAL))


def _files(*suffixes: str) -> list[Path]:
    try:
        return [path for path in folder().iterdir() if path.suffix in suffixes]
    except OSError:
        return []


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise CannotRun(f"Cannot delete {path}: {error.strerror}.") from error


def _read(path: Path) -> tuple[dict[str, Any], BytesIO] | None:
    """Return a file's JSON header and the rest of it, or None if it is absent or corrupt."""
    try:
        packed = path.read_bytes()
    except OSError:
        return None
    # gzip ends with the unpacked size. A buffer of that size saves copying all of it once more.
    size = min(int.from_bytes(packed[-4:], "little"), MAX_READ)
    with suppress(zlib.error, ValueError):
        body = BytesIO(zlib.decompress(packed, wbits=zlib.MAX_WBITS | 16, bufsize=size))
        header = json.loads(body.readline())
        # The name is inside too, so that a file copied over another is not believed.
        if isinstance(header, dict) and header.get("file") == path.name:
            return header, body
    note(f"The cache's {path.name} is corrupt; it will be fetched again.")
    return None


def _write(path: Path, header: Mapping[str, object], body: Iterable[bytes] = ()) -> None:
    line = json.dumps({"format": FORMAT, "file": path.name, **header}).encode()
    partial = path.with_name(f"{uuid.uuid4().hex}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(gzip.compress(b"".join([line, b"\n", *body]), compresslevel=3))
        partial.replace(path)
    except OSError as error:
        # The run has what it needs; only the next one is slower.
        note(f"Cannot write {path}: {error.strerror}. Set PATCHER_CACHE_DIR to another folder.")
    finally:
        with suppress(OSError):
            partial.unlink()
