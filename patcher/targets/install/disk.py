"""Read files and folders of an install, never mistaking an I/O error for absence."""

import errno
import os
import stat
from collections.abc import Iterator
from typing import Protocol

from patcher.engine.target import size_limit
from patcher.errors import CannotRun

_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_OUT_OF_REACH = (*_ABSENT, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)


class Disk(Protocol):
    """Files and folders by absolute path: those of this machine, or those of an image."""

    def read_file(self, file: str) -> bytes | None:
        """Return a file's bytes, or None if there is no such file."""

    def text_of(self, file: str) -> str:
        """Return the text of a metadata file, which is empty if it is absent."""

    def names_in(self, folder: str) -> list[str]:
        """Return a folder's entries, sorted. An absent folder has none."""

    def scan(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yield each entry's name, and whether it is a folder. Links to folders are left out."""

    def exists(self, path: str) -> bool:
        """Return whether anything has this name, even a broken link."""

    def is_folder(self, path: str) -> bool: ...

    def is_file(self, path: str) -> bool: ...

    def real_path(self, path: str) -> str: ...


class LocalDisk:
    """The `Disk` of this machine."""

    def read_file(self, file: str) -> bytes | None:
        return read_file(file)

    def text_of(self, file: str) -> str:
        return text_of(file)

    def names_in(self, folder: str) -> list[str]:
        return names_in(folder)

    def scan(self, folder: str) -> Iterator[tuple[str, bool]]:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    is_folder = entry.is_dir()
                    if not (is_folder and entry.is_symlink()):
                        yield entry.name, is_folder
        except OSError as error:
            raise unreadable(error.filename, error) from error

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)


LOCAL = LocalDisk()


def read_file(file: str) -> bytes | None:
    """Return a file's bytes, or None if there is no such file. uv's symlinks are followed."""
    try:
        # Without O_NONBLOCK, opening a named pipe would hang.
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return _content(file, descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise unreadable(file, error) from error
    if os.path.islink(file):
        raise CannotRun(f"{file} is a broken symlink. Reinstall its package.")
    return None


def names_in(folder: str) -> list[str]:
    """Return a folder's entries, sorted. As for Python's importer, a closed folder has none."""
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        if error.errno in _OUT_OF_REACH:
            return []
        raise unreadable(folder, error) from error


def text_of(file: str) -> str:
    """Return the text of a metadata file, which is empty if it is absent or closed to us."""
    try:
        with open(file, encoding="utf-8", errors="surrogateescape") as stream:
            return stream.read()
    except OSError as error:
        if error.errno in _OUT_OF_REACH:
            return ""
        raise unreadable(file, error) from error


def unreadable(file: str, error: OSError) -> CannotRun:
    return CannotRun(f"Cannot read {file}: {error.strerror}. Check it and its permissions.")


def too_large(file: str) -> CannotRun:
    return CannotRun(
        f"{file} is larger than {size_limit(file) >> 20} MiB, the limit for a source file. "
        "Move it out of the package, or leave out the patch that reads it."
    )


def _content(file: str, descriptor: int) -> bytes | None:
    status = os.fstat(descriptor)
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise CannotRun(f"{file} is not a regular file. Remove it or reinstall its package.")
    if status.st_size > size_limit(file):
        raise too_large(file)
    content = b""
    while chunk := os.read(descriptor, status.st_size + 1):
        content += chunk
        if len(content) == status.st_size:  # That is a byte less than was asked for.
            break
    return content
