"""A wheel file as a target."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patcher.errors import CannotRun
from patcher.targets.releases.archive import Archive
from patcher.targets.releases.release import Release


def open_wheel(path: Path) -> Release:
    """Read the sources of a wheel on disk. Nothing is cached."""
    path = path.absolute()

    def fetch_file(name: str) -> bytes:
        with local_archive(path) as archive:
            return archive.read([name])[name]

    with local_archive(path) as archive:
        return Release(str(path), archive.contents(), fetch_file)


@contextmanager
def local_archive(path: Path) -> Iterator[Archive]:
    try:
        with path.open("rb") as file:
            yield Archive(file, str(path))
    except OSError as error:
        raise CannotRun(f"Cannot read the wheel {path}: {error.strerror}.") from error
