"""What every kind of target offers to the commands, and what it is told when it is opened."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from patcher.blocks.document import Write
from patcher.engine.target import Target
from patcher.errors import CannotRun

EXPORT_MARK = "# Made by `patcher export`"
"""The start of an exported file's second line, by which a Dockerfile's reader knows one."""


@dataclass(frozen=True)
class TargetOptions:
    """What a run knows about its targets besides their names."""

    package: str
    """The import name of the main package."""
    other_packages: tuple[str, ...] = ()
    """The other packages that the run's patches change."""
    platform: str | None = None
    """The platform to take of an image that has several, such as `linux/arm64`."""
    build_args: tuple[str, ...] = ()
    """Values for a Dockerfile's ARGs, each as `NAME=VALUE`."""
    stage: str | None = None
    """The stage of a Dockerfile to check, as `docker build --target` names it."""


@dataclass(frozen=True)
class Unrecorded:
    """A file of an environment that is not as an installer left it."""

    path: str
    how: str
    """`edited`, `missing`, `new`, `replaced`, `unreadable` or, for a whole folder, `no RECORD`."""
    release: str = ""
    """The distribution that lists it, as `name==version`."""
    is_recorded: Callable[[bytes], bool] = lambda _: False
    """Return whether some content is what that distribution installed."""


@dataclass(frozen=True)
class ExportedFile:
    """The exported file with which a Dockerfile patches its build."""

    where: str
    """The line that runs it."""
    name: str
    """Its path on this machine, or else its name in the image."""
    text: str


class OpenTarget(Target, Protocol):
    """The engine's `Target`, and what commands need besides.

    A kind inherits from this class. The defaults suit a target that cannot be written.
    """

    def locked(self, on_wait: Callable[[], None], *, shared: bool) -> AbstractContextManager[None]:
        """Keep other runs from changing the target. Call `on_wait` before waiting for one."""
        return nullcontext()

    def write(self, writes: Sequence[Write]) -> None:
        """Make all of the writes or none of them. The caller holds the lock."""
        raise CannotRun(f"{self.location} is not an install, so it cannot be changed.")

    def folder_of(self, package: str) -> str | None:
        """Return the folder from which a Python on this machine can import a package, if any."""
        return None

    def has_unfinished_run(self) -> bool:
        """Return whether a run was killed here before it had cleaned up."""
        return False

    def exported_file(self) -> ExportedFile | None:
        """Return the exported file that will patch this target, if one will."""
        return None

    def unrecorded(self) -> list[Unrecorded]:
        """Return what differs from RECORD in every package, and beside them. This is slow."""
        return []

    def known_identical(self, other: Target, paths: Iterable[str]) -> set[str]:
        """Return the paths on which `other` is known to hold no edit, with no need to compare."""
        return set()


def title_of(package: str) -> str:
    """Return a package's name as messages spell it."""
    return {"vllm": "vLLM", "sglang": "SGLang"}.get(package, package)
