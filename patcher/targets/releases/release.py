"""A release as a target: its sources in memory, and its other files on demand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher import MAIN_PACKAGE
from patcher.errors import CannotRun
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.text import is_python


@dataclass(frozen=True)
class Contents:
    """What is kept of a wheel. Paths are those that an installer would give its files."""

    version: str
    paths: frozenset[str]
    """Every file of the wheel."""
    held: Mapping[str, bytes]
    """The Python sources, the metadata, and any other file that has been asked for."""


@dataclass(frozen=True)
class Release:
    """A `Target` that cannot be written to."""

    location: str
    contents: Contents
    fetch_file: Callable[[str], bytes]
    """Gets a file that the wheel has and `contents` does not hold."""
    package: str = MAIN_PACKAGE

    def version(self, package: str) -> str | None:
        return self.contents.version if package == self.package else None

    def files(self, package: str) -> Sequence[str]:
        return sorted(path for path in self.contents.paths if self._owner(path) == package)

    def read(self, path: str) -> bytes | None:
        if path in self.contents.held:
            return self.contents.held[path]
        return self.fetch_file(path) if path in self.contents.paths else None

    def patched_packages(self) -> Sequence[str]:
        marked = {self._owner(path) for path in self.contents.paths if f"/{OWN_FOLDER}/" in path}
        return [self.package, *sorted(marked - {self.package})]

    def unpack(self, folder: Path) -> None:
        """Lay out the sources and the dist-info as pip would. Binaries and data are left out."""
        try:
            for path in filter(is_source, self.contents.held):
                file = folder / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self.contents.held[path])
        except OSError as error:
            raise CannotRun(f"Cannot unpack {self.location} into {folder}: {error}") from error

    def _owner(self, path: str) -> str:
        top, slash, _ = path.partition("/")
        return top if slash else self.package


def is_source(path: str) -> bool:
    """Whether a file is read up front: every plan needs the Python files and the metadata."""
    return is_python(path) or path.partition("/")[0].endswith(".dist-info")
