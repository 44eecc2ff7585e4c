"""Read a layer once, and keep its names and its text files in one file of the cache.

After the cache's first line come the text files, each a zstd frame with a checksum. Then comes the
index, as JSON in one more frame, and that frame's offset in eight bytes. No name in a layer ever
becomes a name on disk.
"""

import json
import os
import posixpath
import tarfile
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import IO

import zstandard

from patcher.engine.target import size_limit
from patcher.errors import CannotRun
from patcher.syntax.text import is_python
from patcher.targets import cache
from patcher.targets.image.manifest import Descriptor, Image
from patcher.targets.image.stream import Tar, check_limit, members, stream_layer

MAX_TEXT_BYTES = 8 * 2**30
MAX_NAMES = 1_000_000

# The kinds of entry. Only a text file's content is kept.
FOLDER = "d"
TEXT = "t"
BINARY = "b"
HUGE = "H"
SYMLINK = "l"
HARDLINK = "h"
SPECIAL = "s"
DELETED = "-"

OPAQUE = ".wh..wh..opq"
"""The name that hides all that lower layers have in its folder."""

_WHITEOUT = ".wh."
Index = dict[str, dict[str, str]]
"""The entries by folder and name. The root folder is the empty string.

An entry is a kind's letter, then a link's target, a text's `OFFSET:SIZE` in the cache's file, or a
binary file's in the tar. Strings keep the names of a large image in little memory.
"""


class Layer:
    """A layer in the cache. It stays readable if the cache is cleared meanwhile."""

    def __init__(self, image: Image, descriptor: Descriptor) -> None:
        """Open the layer, after fetching it if it is not in the cache."""
        self._image = image
        self._descriptor = descriptor
        self._path = cache.path_of("layer", descriptor.digest.replace(":", "-"))
        self._label = f"layer {descriptor.digest.partition(':')[2][:12]} of {image.store.name}"
        self.index: Index = {}
        if not self._load():
            self._fetch()

    def entry(self, folder: str, name: str) -> str | None:
        return self.index.get(folder, {}).get(name)

    def entries_in(self, folder: str) -> Mapping[str, str]:
        return self.index.get(folder, {})

    def folders(self) -> Iterable[str]:
        return self.index

    def read(self, entry: str, path: str) -> bytes:
        """Return a file's bytes. For a binary file, that takes the whole layer once more."""
        start, size = map(int, entry[1:].split(":"))
        if entry[0] == BINARY:
            label = f"{self._label}, for {path}"
            return stream_layer(
                self._image, self._descriptor, label, lambda tar: tar.read_at(start, size)
            )
        try:
            return zstandard.decompress(os.pread(self._file, size, start))
        except (zstandard.ZstdError, OSError, MemoryError):
            cache.delete([self._path])
            raise CannotRun(
                f"The cache's {self._path.name} was corrupt, and has been removed. Run it again."
            ) from None

    def _load(self) -> bool:
        """Read the index from the cache, and return whether it was there."""
        if (file := cache.open_file(self._path)) is None:
            return False
        with file:
            try:
                end = file.seek(-8, os.SEEK_END)
                start = file.seek(min(int.from_bytes(file.read(8), "big"), end))
                self.index = json.loads(zstandard.decompress(file.read(end - start)))
            except (zstandard.ZstdError, OSError, ValueError, MemoryError):
                cache.note_corrupt(self._path)
                return False
            self._keep_open(file)
        return True

    def _fetch(self) -> None:
        try:
            with cache.new_file(self._path, self._image.store.name) as file:
                write = partial(_write_layer, file=file)
                self.index = stream_layer(self._image, self._descriptor, self._label, write)
                self._keep_open(file)
        except OSError as error:
            raise CannotRun(
                f"Cannot keep {self._label} in {self._path.parent}: {error.strerror}. "
                "Make room there, or set PATCHER_CACHE_DIR to another folder."
            ) from error

    def _keep_open(self, file: IO[bytes]) -> None:
        self._file = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._file)


def _write_layer(tar: Tar, file: IO[bytes]) -> Index:
    """Write a layer's text files and its index, and return the index."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    index: Index = {"": {}}
    names = text_bytes = 0

    def file_entry(member: tarfile.TarInfo, path: str) -> str:
        nonlocal text_bytes
        if member.size > size_limit(path) or member.issparse():
            return HUGE
        tar.seek(member.offset_data)
        content = tar.read(min(member.size, 1024))
        if b"\0" in content and not is_python(path):
            return f"{BINARY}{member.offset_data}:{member.size}"
        content += tar.read(member.size - len(content))
        text_bytes += member.size
        check_limit(text_bytes, MAX_TEXT_BYTES, "bytes of text")
        return f"{TEXT}{file.tell()}:{file.write(compressor.compress(content))}"

    for member in members(tar):
        names += 1
        check_limit(names, MAX_NAMES, "files")
        path = rooted(member.name)
        folder, _, name = path.rpartition("/")
        if not name or name.endswith(".pyc") or "/__pycache__" in path:
            continue
        if name.startswith(_WHITEOUT) and name != OPAQUE:
            _add_whiteout(index, folder, name.removeprefix(_WHITEOUT))
        elif member.isdir():
            add_folder(index, path)
        elif member.issym():
            add_folder(index, folder)[name] = SYMLINK + member.linkname
        elif member.islnk():
            linked = rooted(member.linkname)
            linked_folder, _, linked_name = linked.rpartition("/")
            own = index.get(linked_folder, {}).get(linked_name)
            if own == FOLDER:  # No file system has a hard link to a folder.
                own = SPECIAL
            add_folder(index, folder)[name] = own or HARDLINK + linked
        elif member.isfile():
            add_folder(index, folder)[name] = file_entry(member, path)
        else:
            add_folder(index, folder)[name] = SPECIAL
    start = file.tell()
    file.write(compressor.compress(json.dumps(index, separators=(",", ":")).encode()))
    file.write(start.to_bytes(8, "big"))
    return index


def add_folder(index: Index, path: str) -> dict[str, str]:
    """Return a folder's entries, after adding it and its parents if the layer has not."""
    entries = index.setdefault(path, {})
    while path:
        parent, _, name = path.rpartition("/")
        siblings = index.setdefault(parent, {})
        earlier = siblings.get(name)
        if earlier == FOLDER:
            break
        if earlier:
            # The folder takes the place of something deleted, so it starts empty.
            index[path][OPAQUE] = SPECIAL
        siblings[name] = FOLDER
        path = parent
    return entries


def _add_whiteout(index: Index, folder: str, name: str) -> None:
    """Hide a name in the lower layers. A whiteout never hides what its own layer has."""
    if add_folder(index, folder).setdefault(name, DELETED) == FOLDER:
        index[f"{folder}/{name}"][OPAQUE] = SPECIAL


def rooted(name: str) -> str:
    """Return a name as a path from the image's root, which no `..` can leave."""
    return posixpath.normpath("/" + name.lstrip("/")).rstrip("/")
