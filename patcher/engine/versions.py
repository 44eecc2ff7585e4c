"""The two cases in which a version settles a patch's state: `unaffected` and `merged`.

`packaging` is imported only when a patch's version has to be compared, to keep most runs quick.
"""

import re
from typing import TYPE_CHECKING

from patcher.engine.inventory import Inventory
from patcher.registry.patch import Patch

if TYPE_CHECKING:
    from packaging.version import Version

_STATED = re.compile(rb"^(?:__version__|version)\b[^\n'\"]*=\s*['\"]([^'\"\n]+)['\"]", re.M)


def is_unaffected_release(patch: Patch, inventory: Inventory, package: str) -> bool:
    """Say whether a package is a final release that the patch declares free of the fault."""
    from packaging.specifiers import SpecifierSet

    version = _trusted_version(inventory, package)
    return bool(version and not version.is_prerelease and version in SpecifierSet(patch.unaffected))


def is_merged(patch: Patch, inventory: Inventory) -> bool:
    """Say whether the target is the patch's `merged` release, or any later build."""
    if not patch.merged:
        return False
    from packaging.version import Version

    packages = set(map(inventory.package_of, patch.paths))
    package = inventory.target.package
    if package not in packages:
        package = min(packages, default=package)
    version = _trusted_version(inventory, package)
    return bool(version and version >= Version(patch.merged))


def disagreeing_versions(inventory: Inventory, package: str) -> list[str]:
    """Return a note if the dist-info and the sources give different versions, else nothing."""
    found = _STATED.search(inventory.baseline(f"{package}/_version.py") or b"")
    reported = inventory.target.version(package)
    if not (found and reported):
        return []
    stated = found[1].decode(errors="replace")
    if _parsed(stated) == _parsed(reported):
        return []
    return [
        f"{package}'s dist-info says {reported} but its _version.py says {stated}, "
        "so no version can excuse the patch"
    ]


def _trusted_version(inventory: Inventory, package: str) -> "Version | None":
    """Return a package's version, or None if it cannot be placed among the releases."""
    version = _parsed(inventory.target.version(package) or "")
    if not version or disagreeing_versions(inventory, package):
        return None
    # A build from a clone that has no tags calls itself 0.1.devN, whatever its age.
    if version.is_devrelease and version.release == (0, 1):
        return None
    return version


def _parsed(text: str) -> "Version | None":
    from packaging.version import InvalidVersion, Version

    try:
        return Version(text.partition("+")[0])
    except InvalidVersion:
        return None
