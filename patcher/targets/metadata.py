"""Which dist-info a package came with, and which version it reports."""

import os
import re
from collections.abc import Iterable

from patcher.targets.reading import names_in, text_of
from patcher.targets.sites import Package

_HEADER = re.compile(r"^Version:[ \t]*(\S+)", re.MULTILINE)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*__version__\b[^\n"'#]*=[ \t]*["']([^"'\n]+)["']""", re.MULTILINE
)


def version_of(package: Package) -> str | None:
    dist_info = dist_info_of(package)
    return (dist_info and _released_version(dist_info)) or _source_version(package)


def dist_info_of(package: Package) -> str | None:
    """The package's dist-info folder, unless there is none or no telling which."""
    names = [name for name in names_in(package.site) if name.endswith(".dist-info")]
    owners = [name for name in names if name.partition("-")[0].lower() == package.name.lower()]
    if not owners:
        owners = [name for name in names if _provides(os.path.join(package.site, name), package)]
    folders = [os.path.join(package.site, name) for name in owners]
    if len(folders) > 1:
        # An upgrade by COPY leaves the old dist-info, whose version must excuse nothing.
        version = _source_version(package)
        folders = [folder for folder in folders if _released_version(folder) == version]
    return folders[0] if len(folders) == 1 else None


def _provides(dist_info: str, package: Package) -> bool:
    """Whether a distribution of another name (`flashinfer_python`) installed the package."""
    if package.editable:
        return package.name in text_of(os.path.join(dist_info, "top_level.txt")).split()
    return f"\n{package.name}/__init__.py," in "\n" + text_of(os.path.join(dist_info, "RECORD"))


def _released_version(dist_info: str) -> str | None:
    return _first_match(_HEADER, dist_info, ["METADATA"])


def _source_version(package: Package) -> str | None:
    return _first_match(_ASSIGNMENT, package.folder, ["_version.py", "version.py", "__init__.py"])


def _first_match(pattern: re.Pattern[str], folder: str, names: Iterable[str]) -> str | None:
    for name in names:
        if found := pattern.search(text_of(os.path.join(folder, name))):
            return found[1]
    return None
