"""An image's layers as one disk. They are read from the top down, and only as far as needed."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

from patcher.errors import CannotRun
from patcher.targets.image import layer as entries
from patcher.targets.image.layer import Layer
from patcher.targets.image.manifest import Image
from patcher.targets.install.disk import too_large

_MAX_LINKS = 40


class Stackable(Protocol):
    """A layer of an image, or what a step of a Dockerfile would add to one."""

    def entry(self, folder: str, name: str) -> str | None: ...

    def entries_in(self, folder: str) -> Mapping[str, str]: ...

    def folders(self) -> Iterable[str]:
        """Return the folders that are known without a search."""

    def read(self, entry: str, path: str) -> bytes: ...


@dataclass(frozen=True)
class _Found:
    """A file or a folder, by a path with no link in it."""

    path: str
    entry: str
    layer: int
    """The position of the layer that has it, counted from the top."""

    @property
    def kind(self) -> str:
        return self.entry[0]


class Overlay:
    """A `Disk` of the layers that have been read so far, stacked as a container would see them."""

    def __init__(
        self,
        name: str,
        layers: Sequence[Stackable] = (),
        unread: Sequence[Callable[[], Stackable]] = (),
    ) -> None:
        """`layers` start with the topmost. `unread` fetch the rest, and start with the lowest."""
        self.name = name
        self._layers = list(layers)
        self._unread = list(unread)
        self._showing: dict[str, tuple[list[int], bool]] = {}

    @classmethod
    def of(cls, image: Image) -> "Overlay":
        unread = [cache(partial(Layer, image, descriptor)) for descriptor in image.layers]
        return cls(image.store.name, unread=unread)

    def under(self, layers: Sequence[Stackable]) -> "Overlay":
        """Return another disk, which has more layers on top. The topmost comes first."""
        return Overlay(self.name, [*layers, *self._layers], self._unread)

    def read_next_layer(self) -> bool:
        """Add the next layer down, and return whether there was one."""
        if not self._unread:
            return False
        self._layers.append(self._unread.pop()())
        self._showing.clear()
        return True

    def has_every_layer(self) -> bool:
        return not self._unread

    def is_decided(self, path: str) -> bool:
        """Return whether the layers read so far have this path, or delete it."""
        folder, _, name = path.rpartition("/")
        folder = self.real_path(folder).rstrip("/")
        _, is_closed = self._layers_in(folder)
        return is_closed or self._lookup(folder, name) is not None

    def folders_named(self, *names: str) -> list[str]:
        """Return the folders, anywhere in the image, that have one of these names."""
        endings = tuple(f"/{name}" for name in names)
        folders: set[str] = set()
        for layer in self._layers:
            folders.update(folder for folder in layer.folders() if folder.endswith(endings))
        return sorted(filter(self.is_folder, folders))

    def entry_at(self, path: str) -> str | None:
        """Return the entry that has a name. If that is a symlink, it is not followed."""
        folder, _, name = path.rpartition("/")
        parent = self._resolve(folder)
        found = parent and self._lookup(parent.path, name)
        if found is None or found.kind == entries.DELETED:
            return None
        if found.kind == entries.HARDLINK:
            return self._hardlinked(found).entry
        return found.entry

    def holder_of(self, path: str) -> tuple[Stackable, str] | None:
        """Return the layer that has a file, and the file's entry there."""
        found = self._resolve(path)
        if found is None or found.kind == entries.FOLDER:
            return None
        return self._layers[found.layer], found.entry

    def is_binary(self, path: str) -> bool:
        found = self._resolve(path)
        return found is not None and found.kind in (entries.BINARY, entries.HUGE)

    def read_file(self, file: str) -> bytes | None:
        found = self._resolve(file)
        if found is None and self.exists(file):
            raise CannotRun(f"{file} is a broken symlink in {self.name}.")
        if found is None or found.kind == entries.FOLDER:
            return None
        if found.kind == entries.HUGE:
            raise too_large(file)
        if found.kind == entries.SPECIAL:
            raise CannotRun(f"{file} is not a regular file in {self.name}.")
        return self._layers[found.layer].read(found.entry, file)

    def text_of(self, file: str) -> str:
        found = self._resolve(file)
        if found is None or found.kind != entries.TEXT:
            return ""
        content = self._layers[found.layer].read(found.entry, file)
        return content.decode(errors="surrogateescape").replace("\r\n", "\n")

    def names_in(self, folder: str) -> list[str]:
        found = self._resolve(folder)
        if found is None or found.kind != entries.FOLDER:
            return []
        return sorted(self._entries_in(found.path))

    def scan(self, folder: str) -> Iterator[tuple[str, bool]]:
        real = self.real_path(folder).rstrip("/")
        for name, entry in self._entries_in(real).items():
            if entry[0] != entries.SYMLINK or not self.is_folder(f"{real}/{name}"):
                yield name, entry == entries.FOLDER

    def exists(self, path: str) -> bool:
        return self.entry_at(path) is not None

    def is_folder(self, path: str) -> bool:
        found = self._resolve(path)
        return found is not None and found.kind == entries.FOLDER

    def is_file(self, path: str) -> bool:
        found = self._resolve(path)
        return found is not None and found.kind != entries.FOLDER

    def real_path(self, path: str) -> str:
        if found := self._resolve(path):
            return found.path or "/"
        folder, _, name = path.rpartition("/")
        return posixpath.join(self.real_path(folder), name)

    def _resolve(self, path: str) -> _Found | None:
        """Return what a path leads to. More layers are read if a link leads into them."""
        found = _Found("", entries.FOLDER, 0)
        rest = path.split("/")[::-1]
        links = 0
        linked_names = 0  # The next so many names in `rest` come from links.
        while rest:
            name = rest.pop()
            is_linked = linked_names > 0
            linked_names -= is_linked
            if found.kind != entries.FOLDER:
                return None
            if name == "..":
                found = _Found(found.path.rpartition("/")[0], entries.FOLDER, 0)
            if name in ("", ".", ".."):
                continue
            step = self._lookup(found.path, name)
            while step is None and is_linked and self.read_next_layer():
                step = self._lookup(found.path, name)
            if step is None or step.kind == entries.DELETED or links > _MAX_LINKS:
                return None
            if step.kind == entries.HARDLINK:
                step = self._hardlinked(step)
            if step.kind != entries.SYMLINK:
                found = step
                continue
            links += 1
            target = step.entry[1:].split("/")
            rest += reversed(target)
            linked_names += len(target)
            if not target[0]:
                found = _Found("", entries.FOLDER, 0)
        return found

    def _hardlinked(self, link: _Found) -> _Found:
        """Return a file that is a hard link into a lower layer, as it was in that layer."""
        entry, position = link.entry, link.layer
        while entry[0] == entries.HARDLINK:
            position += 1
            if position == len(self._layers) and not self.read_next_layer():
                return _Found(link.path, entries.SPECIAL, link.layer)
            folder, _, name = entry[1:].rpartition("/")
            entry = self._layers[position].entry(folder, name) or entry
        return _Found(link.path, entry, position)

    def _lookup(self, folder: str, name: str) -> _Found | None:
        """Return the topmost entry for a name, which may be a whiteout."""
        for position in self._layers_in(folder)[0]:
            if entry := self._layers[position].entry(folder, name):
                return _Found(f"{folder}/{name}", entry, position)
        return None

    def _entries_in(self, folder: str) -> dict[str, str]:
        merged: dict[str, str] = {}
        for position in reversed(self._layers_in(folder)[0]):
            merged |= self._layers[position].entries_in(folder)
        merged.pop(entries.OPAQUE, None)
        return {name: entry for name, entry in merged.items() if entry != entries.DELETED}

    def _layers_in(self, folder: str) -> tuple[list[int], bool]:
        """Return the layers whose entries show in a folder, and whether all lower ones are hid."""
        if folder in self._showing:
            return self._showing[folder]
        parent, _, name = folder.rpartition("/")
        candidates, is_closed = list(range(len(self._layers))), False
        if folder:
            candidates, is_closed = self._layers_in(parent)
        showing = []
        for position in candidates:
            layer = self._layers[position]
            entry = layer.entry(parent, name) if folder else entries.FOLDER
            if entry is None:
                continue
            if entry == entries.FOLDER:
                showing.append(position)
            if entry != entries.FOLDER or layer.entry(folder, entries.OPAQUE):
                is_closed = True
                break
        self._showing[folder] = showing, is_closed
        return showing, is_closed
