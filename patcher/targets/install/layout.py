"""Where the files of installed packages lie. No path may lead out of its package."""

import os
from collections.abc import Sequence

from patcher.engine.target import Home
from patcher.errors import CannotRun
from patcher.registry.paths import package_of
from patcher.targets.install.sites import Package, find_package

SCRATCH_PREFIX = ".patcher-"
"""The start of the name of every file that exists only while a run is writing."""


class Layout:
    """A main package and the other packages of its Python. No file's content is cached."""

    def __init__(self, main: Package, sites: Sequence[str]) -> None:
        self.main = main
        self.disk = main.disk
        self.journal = os.path.join(main.folder, f"{SCRATCH_PREFIX}journal")
        self.sites = sites
        self._packages: dict[str, Package | None] = {main.name: main}
        self._checked_folders: dict[str, str] = {}
        self._real_folders: dict[str, str] = {}
        self._dist_infos: dict[str, str | None] = {}
        # Reports ask for the version after a commit, when it is too late to fail.
        self._main_version = main.version()

    @property
    def package(self) -> str:
        return self.main.name

    @property
    def location(self) -> str:
        return self.main.folder

    def version(self, package: str) -> str | None:
        if package == self.package:
            return self._main_version
        if found := self.find(package):
            return found.version()
        return None

    def files(self, package: str) -> Sequence[str]:
        found = self.find(package)
        if found is None:
            return []
        return sorted(self._walk(found.folder, package))

    def read(self, path: str) -> bytes | None:
        if file := self.file_of(path):
            return self.disk.read_file(file)
        return None

    def home(self) -> Home:
        folder = os.path.basename(self.disk.real_path(self.main.site))
        if folder in ("site-packages", "dist-packages"):
            return Home.SITE_PACKAGES
        return Home.INSTALLERS_FOLDER if self.main.dist_info() else Home.SOURCE_TREE

    def has_unfinished_run(self) -> bool:
        return self.disk.exists(self.journal)

    def record_of(self, path: str) -> str | None:
        """Return the RECORD that should list a path. None lists the files of a source tree."""
        package = self.find(package_of(path, self.package))
        if package is None or (package.editable and "/" in path):
            return None
        if package.name not in self._dist_infos:
            self._dist_infos[package.name] = package.dist_info()
        dist_info = self._dist_infos[package.name]
        if dist_info and self.disk.is_file(f"{dist_info}/RECORD"):
            return f"{dist_info}/RECORD"
        return None

    def file_of(self, path: str) -> str | None:
        """Return where a path is on disk, or would be. Return None if its package is absent."""
        if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise CannotRun(
                f"The path {path!r} is not inside a package. "
                f"Write it as {self.package}/folder/file.py, with no `..` and no leading `/`."
            )
        folder, _, name = path.rpartition("/")
        if not folder:
            return os.path.join(self.main.site, name)
        if folder not in self._checked_folders:
            package = self.find(package_of(path, self.package))
            if package is None:
                return None
            self._checked_folders[folder] = self._folder_inside(package, folder)
        return f"{self._checked_folders[folder]}/{name}"

    def _walk(self, folder: str, path: str) -> list[str]:
        """Return the files under a folder. No symlink is followed, so none leaves the package."""
        self._checked_folders[path] = folder
        files = []
        for name, is_folder in self.disk.scan(folder):
            if is_folder:
                if name != "__pycache__":
                    files += self._walk(f"{folder}/{name}", f"{path}/{name}")
            elif not name.endswith((".pyc", ".pyo")) and not name.startswith(SCRATCH_PREFIX):
                files.append(f"{path}/{name}")
        return files

    def find(self, name: str) -> Package | None:
        """Return the package that `import name` would give."""
        if name not in self._packages:
            self._packages[name] = find_package(name, self.sites, self.disk)
        return self._packages[name]

    def _folder_inside(self, package: Package, folder: str) -> str:
        """Return where a folder of the package is on disk. Refuse one that links out of it."""
        on_disk = package.folder + folder.removeprefix(package.name)
        if package.name not in self._real_folders:
            self._real_folders[package.name] = self.disk.real_path(package.folder)
        real = self.disk.real_path(on_disk)
        if not f"{real}/".startswith(f"{self._real_folders[package.name]}/"):
            raise CannotRun(
                f"{on_disk} leads through a symlink to {real}, outside its package. "
                "Replace the link with a copy of that folder."
            )
        return on_disk
