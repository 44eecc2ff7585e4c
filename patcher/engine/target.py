"""What the engine needs from a target. The kinds of target are in `patcher.targets`."""

from collections.abc import Sequence
from typing import Protocol

from patcher.registry.paths import OWN_FOLDER

MAX_FILE_BYTES = 16 * 2**20


def size_limit(path: str) -> int:
    """Return the size up to which a file is read. An undo file holds two texts, and in base64."""
    if f"/{OWN_FOLDER}/undo/" in path:
        return 4 * MAX_FILE_BYTES
    return MAX_FILE_BYTES


class Target(Protocol):
    """Packages to read. Paths are POSIX and start with the package: `pkg/sub/module.py`.

    A path with no folder (`hook.pth`) lies beside the main package and belongs to it.
    """

    @property
    def package(self) -> str:
        """The name of the main package."""

    @property
    def location(self) -> str:
        """Where the main package is, as reports name it."""

    def version(self, package: str) -> str | None:
        """Return the version that a package reports, if it is there and reports one."""

    def files(self, package: str) -> Sequence[str]:
        """Return the paths of a package's files, sorted and without bytecode."""

    def read(self, path: str) -> bytes | None:
        """Return a file's bytes, or None if there is no such file."""

    def patched_packages(self) -> Sequence[str]:
        """Return the main package, and every other that has a `_patcher` folder."""
