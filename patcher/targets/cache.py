"""The cache: one folder of files, each of which can be fetched again.

A file starts with a line of JSON that names it and says where it came from. Files arrive by
rename, so processes share the folder with no lock.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from patcher.errors import CannotRun
from patcher.targets.progress import note

_FORMATS = {
    "release": 2,
    "layer": 1,
    "manifest": 1,
    "commit": 1,
    "wheel": 1,
    "listing": 1,
    "draft": 1,
}
"""Each shelf, which is a kind of file, with the version of its format.

The version is in the name of the shelf's folder, so no patcher meets a format that it cannot read.
"""
LISTED_SHELVES = ("release", "layer", "manifest", "commit", "wheel")
"""The shelves that hold parts of targets. A listing only says what an index offered, and a
draft which edits `patcher new` has taken from an install."""
_PARTIAL = ".partial"


@dataclass(frozen=True)
class Item:
    """A file in the cache, as `patcher cache` lists it."""

    shelf: str
    source: str
    """The target that it was first fetched for, with no credentials."""
    path: Path
    size: int


def root() -> Path:
    """Return the folder of the whole cache, which need not exist."""
    if chosen := os.environ.get("PATCHER_CACHE_DIR"):
        folder = Path(chosen)
    elif os.path.isabs(xdg := os.environ.get("XDG_CACHE_HOME", "")):
        folder = Path(xdg, "patcher")
    else:
        folder = Path("~/.cache/patcher")
    return Path(os.path.expanduser(folder))


def path_of(shelf: str, key: str) -> Path:
    return _folder(shelf) / f"{key}.{shelf}"


def read(path: Path) -> bytes | None:
    """Return what follows a cached file's first line, or None if the file is absent."""
    file = open_file(path)
    if file is None:
        return None
    with file:
        return file.read()


def write(path: Path, source: str, content: bytes) -> None:
    """Add a file to the cache. A failure costs the next run some time, and so is only noted."""
    try:
        with new_file(path, source) as file:
            file.write(content)
    except OSError as error:
        _note_unwritable(path, error)


def open_file(path: Path) -> IO[bytes] | None:
    """Open a cached file at the byte after its first line. Return None if it is absent."""
    try:
        file = path.open("rb")
    except OSError:
        return None
    if _source_in(file, path) is None:
        file.close()
        note_corrupt(path)
        return None
    return file


@contextmanager
def new_file(path: Path, source: str) -> Iterator[IO[bytes]]:
    """Yield a file to fill, which joins the cache only if the block ends well.

    Where the cache cannot be written, the file is a temporary one. Either way, a duplicate of its
    descriptor can be read after the block.
    """
    with ExitStack() as stack:
        partial = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"{os.urandom(16).hex()}{_PARTIAL}")
            file: IO[bytes] = stack.enter_context(partial.open("w+b"))
            stack.callback(partial.unlink, missing_ok=True)
        except OSError as error:
            _note_unwritable(path, error)
            partial, file = None, stack.enter_context(tempfile.TemporaryFile())
        shelf = path.suffix.removeprefix(".")
        header = {"format": _FORMATS[shelf], "file": path.name, "source": source}
        file.write(json.dumps(header).encode() + b"\n")
        yield file
        file.flush()
        if partial:
            with suppress(OSError):  # Another process has cleared the cache.
                partial.replace(path)


def items(*shelves: str) -> list[Item]:
    """Return the files of some shelves, or of all listed ones, in the order of their sources."""
    found = []
    for shelf in shelves or LISTED_SHELVES:
        for path in _files_in(_folder(shelf), f".{shelf}"):
            with suppress(OSError), path.open("rb") as file:
                source = _source_in(file, path) or "(corrupt)"
                found.append(Item(shelf, source, path, path.stat().st_size))
    return sorted(found, key=lambda item: (item.source, item.path))


def clear() -> None:
    """Delete every shelf's files in any format, and what killed runs left of them."""
    for shelf in _FORMATS:
        for folder in root().glob(f"{shelf}s-v*"):
            delete(_files_in(folder, f".{shelf}", _PARTIAL))


def delete(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise CannotRun(f"Cannot delete {path}: {error.strerror}.") from error


def note_corrupt(path: Path) -> None:
    note(f"The cache's {path.name} is corrupt; it will be fetched again.")


def _note_unwritable(path: Path, error: OSError) -> None:
    note(f"Cannot write {path}: {error.strerror}. Set PATCHER_CACHE_DIR to another folder.")


def _folder(shelf: str) -> Path:
    return root() / f"{shelf}s-v{_FORMATS[shelf]}"


def _files_in(folder: Path, *suffixes: str) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if path.suffix in suffixes]
    except OSError:
        return []


def _source_in(file: IO[bytes], path: Path) -> str | None:
    """Return the source on a file's first line. A file copied over another has none."""
    with suppress(ValueError):
        header = json.loads(file.readline(2**16))
        if isinstance(header, dict) and header.get("file") == path.name:
            return str(header.get("source"))
    return None
