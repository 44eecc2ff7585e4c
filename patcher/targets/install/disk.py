"""Read files and folders of an install, never mistaking an I/O error for absence."""

import errno
import os
import stat

from patcher.errors import CannotRun

MAX_FILE_BYTES = 16 * 2**20

_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_OUT_OF_REACH = (*_ABSENT, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)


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


def _content(file: str, descriptor: int) -> bytes | None:
    status = os.fstat(descriptor)
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise CannotRun(f"{file} is not a regular file. Remove it or reinstall its package.")
    if status.st_size > MAX_FILE_BYTES:
        raise CannotRun(
            f"{file} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for a source file. "
            "Leave out the patch that reads it."
        )
    content = b""
    while chunk := os.read(descriptor, status.st_size + 1):
        content += chunk
        if len(content) == status.st_size:  # That is a byte less than was asked for.
            break
    return content
