"""A stage's files: those of its image, with what each step has done to them.

A change is a layer that is worked out only where it is asked for. So the image behind a
`COPY --from` is fetched only if that COPY can reach what is being checked.
"""

import hashlib
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from patcher.targets.dockerfile.context import Context
from patcher.targets.dockerfile.instructions import Instruction
from patcher.targets.dockerfile.patterns import (
    Exclusions,
    has_wildcard,
    is_under,
    matching,
    overlaps,
)
from patcher.targets.image import layer as entries
from patcher.targets.image.overlay import Overlay

MAX_CHANGES = 2000


@dataclass(frozen=True, eq=False)
class Unknown:
    """A place that a step may have changed in a way which cannot be followed."""

    step: Instruction
    path: str
    """This may have wildcards. The empty string is every place."""
    reason: str
    """What the step does, as it would follow "this step" in a sentence."""
    inputs: Callable[[], Iterable[str]] = tuple
    """Return what the result depends on besides the step's text, such as a script's digest."""
    origin: str = ""
    """The URL that the place was filled from, spelled as a target."""

    @cached_property
    def digest(self) -> str:
        """Return a digest of all that an answer to this doubt holds for. Layout does not count."""
        texts = [" ".join(self.step.text.split()), *sorted(self.inputs())]
        return hashlib.sha256(ascii(texts).encode()).hexdigest()


class Written:
    """Files, folders and links that a step makes or deletes."""

    def __init__(
        self,
        step: Instruction,
        path: str,
        made: Mapping[str, str],
        read: Callable[[str], bytes | None] = lambda _: b"",
    ) -> None:
        """`made` has an entry for each path under `path`. `read` gets what follows its letter."""
        self.step = step
        self.path = path
        self.made = made
        self._read = read
        self._index: entries.Index = {"": {}}
        for each, entry in made.items():
            folder, _, name = each.rpartition("/")
            if entry == entries.FOLDER:
                entries.add_folder(self._index, each)
            else:
                entries.add_folder(self._index, folder)[name] = entry

    def entry(self, folder: str, name: str) -> str | None:
        return self.entries_in(folder).get(name)

    def entries_in(self, folder: str) -> Mapping[str, str]:
        return self._index.get(folder, {})

    def folders(self) -> Iterable[str]:
        return self._index

    def read(self, entry: str, path: str) -> bytes:
        return self._read(entry[1:]) or b""

    def touches(self, path: str) -> bool:
        """Return whether anything but a folder is made or deleted at a path, above it or in it."""
        if not overlaps(self.path, path):
            return False
        changed = (each for each, entry in self.made.items() if entry != entries.FOLDER)
        return any(is_under(each, path) or is_under(path, each) for each in changed)

    def settles(self, path: str) -> bool:
        """Return whether it no longer matters what was at a path before."""
        is_replaced = self.made.get(self.path, entries.FOLDER) != entries.FOLDER
        return is_replaced and is_under(path, self.path)


@dataclass(eq=False)
class Copied:
    """One source of a COPY, of a mount or of a `cp`. A folder's contents are copied."""

    step: Instruction
    path: str
    open_source: Callable[[], "Files"]
    pattern: str
    into_folder: bool = False
    """Whether a file keeps its name and goes into `path`."""
    exclusions: Exclusions | None = None
    parents_from: str | None = None
    """For `COPY --parents`, the folder below which the source's path is kept."""

    @cached_property
    def source(self) -> "Files":
        return self.open_source()

    @cached_property
    def _places(self) -> list[tuple[str, str]]:
        """Return where each file or folder comes from, and where it goes. The last comes first."""
        disk = self.source.disk
        places = []
        for path in reversed(matching(self.pattern, disk)):
            destination = self.path
            if self.parents_from is not None:
                destination += path.removeprefix(self.parents_from)
            elif self.into_folder and not disk.is_folder(path):
                destination += f"/{posixpath.basename(path)}"
            if disk.is_folder(path) or not self._is_excluded(posixpath.basename(path)):
                places.append((disk.real_path(path or "/").rstrip("/"), destination))
        return places

    def entry(self, folder: str, name: str) -> str | None:
        path = f"{folder}/{name}"
        if not is_under(path, self.path) or (path == self.path and self.into_folder):
            return entries.FOLDER if is_under(self.path, path) else None
        if name == entries.OPAQUE:
            return None
        for origin, destination in self._places:
            if not is_under(path, destination):
                if is_under(destination, path):
                    return entries.FOLDER
                continue
            rest = path.removeprefix(destination)
            entry = self.source.disk.entry_at(origin + rest) if origin + rest else entries.FOLDER
            if entry == entries.FOLDER or (entry and not (rest and self._is_excluded(rest))):
                is_link_or_folder = entry[0] in (entries.SYMLINK, entries.FOLDER)
                return entry if is_link_or_folder else entry[0] + origin + rest
        return None

    def entries_in(self, folder: str) -> Mapping[str, str]:
        places = self._places if is_under(folder, self.path) else [("", self.path)]
        names = set()
        for origin, destination in places:
            if is_under(folder, destination):
                names.update(self.source.disk.names_in(origin + folder.removeprefix(destination)))
            elif is_under(destination, folder):
                names.add(destination.removeprefix(folder).split("/")[1])
        found = {name: self.entry(folder, name) for name in names}
        return {name: entry for name, entry in found.items() if entry}

    def folders(self) -> Iterable[str]:
        parts = self.path.split("/")
        return ["/".join(parts[:count]) for count in range(2, len(parts) + 1)]

    def read(self, entry: str, path: str) -> bytes:
        return self.source.disk.read_file(entry[1:]) or b""

    def touches(self, path: str) -> bool:
        """Return whether anything is copied to a path."""
        folder, _, name = path.rpartition("/")
        return overlaps(self.path, path) and self.entry(folder, name) is not None

    def settles(self, path: str) -> bool:
        """Return whether it no longer matters what was at a path before."""
        folder, _, name = path.rpartition("/")
        return is_under(path, self.path) and self.entry(folder, name) not in (None, entries.FOLDER)

    def unknown_at(self, path: str) -> list[Unknown]:
        """Return what cannot be followed in the part of the source that goes to a path."""
        if not overlaps(self.path, path):
            return []
        found = []
        for origin, destination in self._places:
            if overlaps(destination, path):
                rest = path.removeprefix(destination) if is_under(path, destination) else ""
                found += self.source.unknown_at(origin + rest)
        if self._places and not has_wildcard(self.pattern):
            return found
        # What a step of the source has made cannot be listed. A name with a suffix is a file's.
        name = posixpath.basename(self.pattern)
        is_file = self.into_folder and posixpath.splitext(name)[1] and self.parents_from is None
        if is_file and not overlaps(f"{self.path}/{name}", path):
            return found
        makers = self.source.unknown_at(self.pattern)
        if not makers and not self._places:
            reason = f"copies {self.pattern[1:]}, which is not in {self.source.base.name}"
            makers = [Unknown(self.step, self.path, reason)]
        return [*found, *makers]

    def _is_excluded(self, path: str) -> bool:
        return self.exclusions is not None and self.exclusions.hide(path)


Change = Written | Copied | Unknown


class Files:
    """The files of a stage at one moment. Paths start with `/`, and the root's is empty."""

    def __init__(self, base: Overlay, changes: Sequence[Change] = ()) -> None:
        self.base = base
        self.changes = tuple(changes)
        self._unknown: dict[str, list[Unknown]] = {}

    @cached_property
    def disk(self) -> Overlay:
        layers = [change for change in self.changes if not isinstance(change, Unknown)]
        return self.base.under(layers[::-1])

    def after(self, change: Change) -> "Files":
        if len(self.changes) == MAX_CHANGES:
            raise change.step.error(
                f"the limit is {MAX_CHANGES:,} changes to the files of a stage. "
                "Build the image, and give --target that."
            )
        return Files(self.base, [*self.changes, change])

    def having(self, pattern: str) -> "Files":
        """Return these files, after reading as many layers as it takes to have a path whole."""
        disk = self.disk
        while has_wildcard(pattern) or not disk.is_file(pattern):
            if not disk.read_next_layer():
                break
        return self

    def resolved(self, path: str) -> str:
        """Return a path with no link in it."""
        return self.disk.real_path(path or "/").rstrip("/")

    def unknown_at(self, path: str) -> list[Unknown]:
        """Return the steps that may have changed a file or a folder, and cannot be followed."""
        if path not in self._unknown:
            found: list[Unknown] = []
            for change in reversed(self.changes):
                if isinstance(change, Unknown):
                    found += [change] if overlaps(change.path, path) else []
                    continue
                if isinstance(change, Copied):
                    found += change.unknown_at(path)
                if change.settles(path):
                    break
            self._unknown[path] = list(dict.fromkeys(found))
        return self._unknown[path]

    def makers_of(self, path: str) -> list[Unknown]:
        """Return why a file to be read is not known, but for this stage's scripts.

        Those may change anything, and so are doubts already.
        """
        own = set(self.changes)
        return [each for each in self.unknown_at(path) if each.path or each not in own]

    def file_on_this_machine(self, path: str) -> str | None:
        """Return the file in the build's context that a file is a copy of, if it is one."""
        layer, entry = self.disk.holder_of(path) or (None, "")
        if isinstance(layer, Copied):
            return layer.source.file_on_this_machine(entry[1:])
        return entry[1:] if isinstance(layer, Context) else None

    def is_copy(self, path: str, source: "Files", original: str) -> bool:
        """Return whether a file was copied straight from a given file of another stage."""
        layer, entry = self.disk.holder_of(path) or (None, "")
        return isinstance(layer, Copied) and layer.source is source and entry[1:] == original

    def is_from_build(self, path: str) -> bool:
        """Return whether a step has made a file, and not the image that the stage starts from."""
        layer, _ = self.disk.holder_of(path) or (None, "")
        return isinstance(layer, Copied | Written)

    def is_touched_by_build(self, path: str) -> bool:
        """Return whether a step has made a file, or may have written to it."""
        return self.is_from_build(path) or bool(self.makers_of(path))

    def may_be_from_build(self, pattern: str) -> bool:
        """Return whether any step has copied to a path. No image is fetched to find that out."""
        copies = (change for change in self.changes if not isinstance(change, Unknown))
        return any(overlaps(pattern, change.path) for change in copies)
