"""Find packages in site folders as Python would, editable ones too, without importing any."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from patcher.targets.reading import names_in, text_of

_FINDER_MAPPING = re.compile(r"^MAPPING\b[^=\n]*=\s*(\{.*\})$", re.MULTILINE)


@dataclass(frozen=True)
class Package:
    """An importable folder."""

    name: str
    folder: str
    site: str
    """The folder that makes it importable, where its dist-info and `.pth` files lie."""

    @property
    def editable(self) -> bool:
        return os.path.dirname(self.folder) != self.site


def is_package(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, "__init__.py"))


def find_package(name: str, sites: Sequence[str]) -> Package | None:
    """The package that `import name` would give. One with no `__init__.py` comes last."""
    namespace = None
    for package in packages_in(sites):
        if package.name == name:
            if is_package(package.folder):
                return package
            namespace = namespace or package
    return namespace


def packages_in(sites: Sequence[str]) -> Iterator[Package]:
    """Every folder that the sites offer for import, in Python's order."""
    for site in sites:
        yield from _subfolders(site, site)
        for folder in _path_entries(site):
            yield from _subfolders(folder, site)
    for site in sites:
        yield from _finder_packages(site)


def _subfolders(parent: str, site: str) -> Iterator[Package]:
    for name in names_in(parent):
        folder = os.path.join(parent, name)
        if name.isidentifier() and os.path.isdir(folder):
            yield Package(name, folder, site)


def _path_entries(site: str) -> Iterator[str]:
    for name in names_in(site):
        if name.endswith(".pth"):
            for line in text_of(os.path.join(site, name)).splitlines():
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    yield os.path.abspath(os.path.join(site, line.rstrip()))


def _finder_packages(site: str) -> Iterator[Package]:
    """The packages that setuptools' editable finder modules map to source trees."""
    for module in names_in(site):
        if not (module.startswith("__editable__") and module.endswith("_finder.py")):
            continue
        found = _FINDER_MAPPING.search(text_of(os.path.join(site, module)))
        try:
            mapping = dict(ast.literal_eval(found[1])) if found else {}
        except (SyntaxError, TypeError, ValueError):
            continue
        for name, folder in mapping.items():
            if os.path.isdir(folder):
                yield Package(name, folder, site)
