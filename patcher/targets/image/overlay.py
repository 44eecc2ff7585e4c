"""An image's layers as one disk. They are read from the top down, and only as far as needed."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass

from patcher.errors import CannotRun
from patcher.targets.image import layer as entries
from patcher.targets.image.layer import Layer
from patcher.targets.image.manifest import Image
from patcher.targets.install.disk import too_large

_MAX_LINKS = 40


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

    def __init__(self, image: Image) -> None:
        self._image = image
        self._layers: list[Layer] = []
        self._unread = list(image.layers)
        self._showing: dict[str, tuple[list[int], bool]] = {}

    def read_next_layer(self) -> bool:
        """Add the next layer down, and return whether there was one."""
        if not self._unread:
            return False
        self._layers.append(Layer(self._image, self._unread.pop()))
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
            folders.update(folder for folder in layer.index if folder.endswith(endings))
        return sorted(filter(self.is_folder, folders))

    def is_binary(self, path: str) -> bool:
        found = self._resolve(path)
        return found is not None and found.kind in (entries.BINARY, entries.HUGE)

    def read_file(self, file: str) -> bytes | None:
        found = self._resolve(file)
        if found is None and self.exists(file):
            raise CannotRun(f"{file} is a broken symlink in {self._image.store.name}.")
        if found is None or found.kind == entries.FOLDER:
            return None
        if found.kind == entries.HUGE:
            raise too_large(file)
        if found.kind == entries.SPECIAL:
            raise CannotRun(f"{file} is not a regular file in {self._image.store.name}.")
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
        folder, _, name = path.rpartition("/")
        parent = self._resolve(folder)
        found = parent and self._lookup(parent.path, name)
        return found is not None and found.kind != entries.DELETED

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
            merged |= self._layers[position].index[folder]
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
            if entry != entries.FOLDER or entries.OPAQUE in layer.index[folder]:
                is_closed = True
                break
        self._showing[folder] = showing, is_closed
        return showing, is_closed
