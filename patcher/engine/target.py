"""What the engine needs from a target. The kinds of target are in `patcher.targets`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from patcher.registry.paths import OWN_FOLDER

MAX_FILE_BYTES = 16 * 2**20

Baseline = Callable[[str], bytes | None]
"""A function that returns a file's bytes with patcher's blocks undone."""


def size_limit(path: str) -> int:
    """Return the size up to which a file is read. An undo file holds two texts, and in base64."""
    if f"/{OWN_FOLDER}/undo/" in path:
        return 4 * MAX_FILE_BYTES
    return MAX_FILE_BYTES


class Home(Enum):
    """The kind of folder that holds the main package."""

    SITE_PACKAGES = auto()
    INSTALLERS_FOLDER = auto()
    """Any other that an installer has filled, as `pip install --target` does."""
    SOURCE_TREE = auto()


@dataclass(frozen=True)
class TargetDoubt:
    """A sign that other code will run than the code which a target gives to be read."""

    message: str
    lines: tuple[str, ...] = ()
    """Lines to show under the message: what is in doubt, and a better target if there is one."""
    subject: tuple[str, ...] = ()
    """The texts that the doubt is about. A person's answer lapses when one of them changes."""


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

    def has_fetched(self, package: str) -> bool:
        """Return whether a package can be read without a download, which may be of gigabytes."""
        return True

    def home(self) -> Home:
        """Return where the main package lies or, if it is not installed, where it would lie."""
        return Home.SITE_PACKAGES

    def has_record(self, package: str) -> bool:
        """Return whether a RECORD on this machine says how a package was installed."""
        return False

    def foreign_edits(self, baseline: Baseline, among: Collection[str] | None = None) -> list[str]:
        """Return the main package's sources that someone has changed since it was installed."""
        return []

    def doubts(self) -> Sequence[TargetDoubt]:
        """Return each reason to doubt that this is the code which will run."""
        return ()

    def python_version(self) -> tuple[int, int] | None:
        """Return the version of the Python that will run this code, if that is known."""
        return None
