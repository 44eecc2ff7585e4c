"""Find packages and their versions in site folders as Python would, without importing any."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from patcher.targets.install.disk import LOCAL, Disk

VERSION_FILES = ("_version.py", "version.py", "__init__.py")

_SYSTEM_SITES = re.compile(r"include-system-site-packages\s*=\s*true", re.IGNORECASE)
_FINDER_MAPPING = re.compile(r"^MAPPING\b[^=\n]*=\s*(\{.*\})$", re.MULTILINE)
_VERSION_HEADER = re.compile(r"^Version:[ \t]*(\S+)", re.MULTILINE)
_VERSION_ASSIGNMENT = re.compile(
    r"""^[ \t]*__version__\b[^\n"'#]*=[ \t]*["']([^"'\n]+)["']""", re.MULTILINE
)


class Package(NamedTuple):
    """An importable folder."""

    name: str
    folder: str
    site: str
    """The folder that makes it importable, where its dist-info and `.pth` files lie."""
    disk: Disk = LOCAL

    @property
    def has_init(self) -> bool:
        return self.disk.exists(os.path.join(self.folder, "__init__.py"))

    @property
    def editable(self) -> bool:
        return os.path.dirname(self.folder) != self.site

    def version(self) -> str | None:
        """Return the version in the package's dist-info, else the one in its sources."""
        dist_info = self.dist_info()
        if dist_info and (released := self._released_version(dist_info)):
            return released
        return self.source_version()

    def dist_info(self) -> str | None:
        """Return the package's dist-info folder, or None if it has none or several."""
        named, others = [], []
        for name in self.disk.names_in(self.site):
            if not name.endswith(".dist-info"):
                continue
            if name.partition("-")[0].lower() == self.name.lower():
                named.append(os.path.join(self.site, name))
            else:
                others.append(os.path.join(self.site, name))
        folders = named or list(filter(self._was_installed_by, others))
        if len(folders) > 1:
            # An upgrade by COPY leaves the old dist-info, whose version must excuse nothing.
            version = self.source_version()
            folders = [folder for folder in folders if self._released_version(folder) == version]
        if len(folders) != 1:
            return None
        return folders[0]

    def _was_installed_by(self, dist_info: str) -> bool:
        """Return whether a distribution of another name (`flashinfer_python`) installed it."""
        if self.editable:
            return self.name in self.disk.text_of(os.path.join(dist_info, "top_level.txt")).split()
        record = self.disk.text_of(os.path.join(dist_info, "RECORD"))
        return f"\n{self.name}/__init__.py," in f"\n{record}"

    def _released_version(self, dist_info: str) -> str | None:
        if found := _VERSION_HEADER.search(self.disk.text_of(os.path.join(dist_info, "METADATA"))):
            return found[1]
        return None

    def source_version(self) -> str | None:
        """Return the version that the package's sources state."""
        for name in VERSION_FILES:
            if version := version_in(self.disk.text_of(os.path.join(self.folder, name))):
                return version
        return None


def version_in(source: str) -> str | None:
    """Return the string that a module assigns to `__version__`."""
    if found := _VERSION_ASSIGNMENT.search(source):
        return found[1]
    return None


def inherits_sites(prefix: str, disk: Disk = LOCAL) -> bool:
    """Return whether a venv also imports from the Python that it was made with."""
    return bool(_SYSTEM_SITES.search(disk.text_of(os.path.join(prefix, "pyvenv.cfg"))))


def find_package(name: str, sites: Sequence[str], disk: Disk = LOCAL) -> Package | None:
    """Return the package that `import name` would give. One with no `__init__.py` comes last."""
    namespace = None
    for package in packages_in(sites, disk):
        if package.name == name:
            if package.has_init:
                return package
            namespace = namespace or package
    return namespace


def imported_package(name: str, origin: str | None, sites: Sequence[str]) -> Package | None:
    """Return the package that a Python with these sites says it imports from the file `origin`."""
    folder, file = os.path.split(origin or "")
    if file != "__init__.py":
        return None
    found = find_package(name, sites)
    if found is None or not os.path.samefile(found.folder, folder):
        return Package(name, folder, os.path.dirname(folder))
    return found


def packages_in(sites: Sequence[str], disk: Disk = LOCAL) -> Iterator[Package]:
    """Yield every folder that the sites offer for import, in Python's order."""
    for site in sites:
        for parent in site, *_path_entries(site, disk):
            for name in disk.names_in(parent):
                folder = os.path.join(parent, name)
                if name.isidentifier() and disk.is_folder(folder):
                    yield Package(name, folder, site, disk)
    for site in sites:
        yield from _finder_packages(site, disk)


def _path_entries(site: str, disk: Disk) -> Iterator[str]:
    """Yield the folders that the site's `.pth` files add to the import path."""
    for name in disk.names_in(site):
        if name.endswith(".pth"):
            for line in disk.text_of(os.path.join(site, name)).splitlines():
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    yield os.path.abspath(os.path.join(site, line.rstrip()))


def _finder_packages(site: str, disk: Disk) -> Iterator[Package]:
    """Yield the packages that setuptools' editable finder modules map to source trees."""
    for module in disk.names_in(site):
        if not (module.startswith("__editable__") and module.endswith("_finder.py")):
            continue
        found = _FINDER_MAPPING.search(disk.text_of(os.path.join(site, module)))
        if not found:
            continue
        import ast

        try:
            mapping = dict(ast.literal_eval(found[1]))
        except (SyntaxError, TypeError, ValueError):
            continue
        for name, folder in mapping.items():
            if disk.is_folder(folder):
                yield Package(name, folder, site, disk)
