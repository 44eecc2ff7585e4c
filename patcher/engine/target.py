"""What the engine needs from a target, and what it asks to be written there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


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
        """The version that a package reports, if it is there and reports one."""

    def files(self, package: str) -> Sequence[str]:
        """Every file of a package but bytecode, sorted. Empty if the package is not there."""

    def read(self, path: str) -> bytes | None:
        """A file's bytes, or None if there is no such file."""

    def patched_packages(self) -> Sequence[str]:
        """The main package, and every other that has an `OWN_FOLDER`."""


@dataclass(frozen=True)
class Write:
    """One file to create, replace or delete. None stands for no file.

    A plan lists its writes in an order that is safe to stop at any point.
    """

    path: str
    old: bytes | None
    new: bytes | None
    like: str | None = None
    """For a new file: an existing one whose mode and owner it takes."""
