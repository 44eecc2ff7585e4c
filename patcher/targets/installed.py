"""Packages on disk as a target: list and read their files, and keep paths inside them."""

import os
from collections.abc import Sequence

from patcher.errors import CannotRun
from patcher.registry.paths import OWN_FOLDER
from patcher.targets.metadata import version_of
from patcher.targets.reading import read_file, unreadable
from patcher.targets.sites import Package, find_package, packages_in

SCRATCH_PREFIX = ".patcher-"
"""Starts the name of every file that exists only while a run is writing."""


class Install:
    """A main package and its environment's other packages. No file's content is cached."""

    def __init__(self, main: Package, sites: Sequence[str]) -> None:
        self.main = main
        self._sites = sites
        self._packages: dict[str, Package | None] = {main.name: main}
        self._contained_folders: dict[str, str] = {}
        # Read now: reports ask for it after a commit, when it is too late to fail.
        self._main_version = version_of(main)

    @property
    def package(self) -> str:
        return self.main.name

    @property
    def location(self) -> str:
        return self.main.folder

    def version(self, package: str) -> str | None:
        if package == self.package:
            return self._main_version
        found = self._find(package)
        return version_of(found) if found else None

    def files(self, package: str) -> Sequence[str]:
        found = self._find(package)
        try:
            return sorted(self._walk(found.folder, package)) if found else []
        except OSError as error:
            raise unreadable(error.filename, error) from error

    def read(self, path: str) -> bytes | None:
        file = self.file_of(path)
        return read_file(file) if file else None

    def patched_packages(self) -> Sequence[str]:
        others = {
            package.name
            for package in packages_in(self._sites)
            if os.path.isdir(os.path.join(package.folder, OWN_FOLDER))
            and self._find(package.name) == package
        }
        return [self.package, *sorted(others - {self.package})]

    def package_of(self, path: str) -> Package | None:
        """The package that a path belongs to, if it is installed."""
        name, slash, _ = path.partition("/")
        return self._find(name) if slash else self.main

    def file_of(self, path: str) -> str | None:
        """Where a path is on disk, or would be. None if its package is not installed."""
        if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise CannotRun(
                f"The path {path!r} is not inside a package. "
                f"Write it as {self.package}/folder/file.py, with no `..` and no leading `/`."
            )
        folder, _, name = path.rpartition("/")
        if not folder:
            return os.path.join(self.main.site, name)
        if folder not in self._contained_folders:
            package = self.package_of(path)
            if package is None:
                return None
            self._contained_folders[folder] = _contained(package, folder)
        return f"{self._contained_folders[folder]}/{name}"

    def _walk(self, folder: str, path: str) -> list[str]:
        """Follows no symlink, so each folder that it comes to is inside the package."""
        self._contained_folders[path] = folder
        files = []
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                if entry.is_dir():
                    if name != "__pycache__" and not entry.is_symlink():
                        files += self._walk(entry.path, f"{path}/{name}")
                elif not name.endswith((".pyc", ".pyo")) and not name.startswith(SCRATCH_PREFIX):
                    files.append(f"{path}/{name}")
        return files

    def _find(self, name: str) -> Package | None:
        if name not in self._packages:
            self._packages[name] = find_package(name, self._sites)
        return self._packages[name]


def _contained(package: Package, folder: str) -> str:
    on_disk = package.folder + folder.removeprefix(package.name)
    real, root = os.path.realpath(on_disk), os.path.realpath(package.folder)
    if os.path.commonpath([real, root]) != root:
        raise CannotRun(
            f"{on_disk} leads through a symlink to {real}, outside its package. "
            "Replace the link with a copy of that folder."
        )
    return on_disk
