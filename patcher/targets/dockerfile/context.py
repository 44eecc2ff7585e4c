"""The build's context: the folder on this machine that COPY reads, less its `.dockerignore`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.textfile import read_text
from patcher.targets.dockerfile.patterns import Exclusions
from patcher.targets.image import layer as entries
from patcher.targets.install.disk import names_in, read_file


class Context:
    """A folder as a layer. It is read only where it is asked for, since it may hold a model."""

    def __init__(self, folder: Path, dockerfile: Path) -> None:
        self.folder = folder
        names = [".dockerignore", ".containerignore"]
        if dockerfile.name.startswith("Containerfile"):
            names.reverse()
        own = dockerfile.with_name(f"{dockerfile.name}.dockerignore")
        files = [own, *(folder / name for name in names)]
        self.ignore_file = next(filter(os.path.isfile, files), None)
        lines = read_text(self.ignore_file).splitlines() if self.ignore_file else []
        self.exclusions = Exclusions(lines)

    def entry(self, folder: str, name: str) -> str | None:
        path = f"{folder}/{name}"
        file = f"{self.folder}{path}"
        if not os.path.lexists(file):
            return None
        if os.path.isdir(file) and not os.path.islink(file):
            return entries.FOLDER if self._shows_folder(path) else None
        if self.exclusions.hide(path):
            return None
        if os.path.islink(file):
            return entries.SYMLINK + os.readlink(file)
        return entries.TEXT + file if os.path.isfile(file) else entries.SPECIAL

    def entries_in(self, folder: str) -> Mapping[str, str]:
        found = {name: self.entry(folder, name) for name in names_in(f"{self.folder}{folder}")}
        return {name: entry for name, entry in found.items() if entry}

    def folders(self) -> Iterable[str]:
        return ()

    def read(self, entry: str, path: str) -> bytes:
        content = read_file(entry[1:])
        if content is None:
            raise CannotRun(f"{entry[1:]} was deleted while it was being read. Try again.")
        return content

    def _shows_folder(self, path: str) -> bool:
        """Return whether a folder is there. An excluded one is, if a `!` lets part of it in."""
        if not self.exclusions.hide(path):
            return True
        if not self.exclusions.has_exceptions:
            return False
        return any(self.entry(path, name) for name in names_in(f"{self.folder}{path}"))
