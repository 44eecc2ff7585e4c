"""Replace one file by rename, so that it is always whole and the change can be taken back.

Nothing is written in place: uv links installed files to its cache, and so to other venvs.
"""

import errno
import os
import re
import stat
from typing import NamedTuple

from patcher.errors import CannotRun
from patcher.targets.install.disk import names_in, read_file
from patcher.targets.install.layout import SCRATCH_PREFIX

_SCRATCH = re.compile(rf"{re.escape(SCRATCH_PREFIX)}\d+\.(new|old)")
_NOT_ALLOWED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP)
_CANNOT_LINK = (*_NOT_ALLOWED, errno.EXDEV, errno.EMLINK, errno.ENOSYS)


class Swap(NamedTuple):
    """One file's change from `old` to `new`, where None stands for no file."""

    file: str
    old: bytes | None
    new: bytes | None
    like: os.stat_result
    """The mode and owner that the file has, or is to have."""
    number: int
    """The number in the names of this swap's scratch files."""

    def stage(self) -> None:
        """Do all that takes disk space, without changing the file."""
        if self.new is not None:
            self._write(self._scratch("new"), self.new)
        # A link takes no space, and puts back the very file: a symlink as a symlink.
        if self.old is not None and read_file(self.file) == self.old:
            try:
                os.link(self.file, self._scratch("old"), follow_symlinks=False)
            except OSError as error:
                if error.errno not in _CANNOT_LINK:
                    raise
                self._write(self._scratch("old"), self.old)

    def land(self) -> None:
        """Change the file, unless someone else has changed it meanwhile."""
        self._expect(self.old)
        if self.new is None:
            os.unlink(self.file)
        else:
            os.replace(self._scratch("new"), self.file)

    def take_back(self) -> None:
        """Undo `land`, unless someone else has changed the file meanwhile."""
        self._expect(self.new)
        if self.old is None:
            os.unlink(self.file)
            return
        # It has no backup if the run had begun to tidy up, or changed the file twice.
        if not os.path.lexists(self._scratch("old")):
            self._write(self._scratch("old"), self.old)
        os.replace(self._scratch("old"), self.file)

    def _expect(self, content: bytes | None) -> None:
        # Any import may write bytecode, and none of it is anyone's work.
        if not self.file.endswith(".pyc") and read_file(self.file) != content:
            raise CannotRun(f"Another program changed {self.file} while patcher was running.")

    def _scratch(self, kind: str) -> str:
        return os.path.join(os.path.dirname(self.file), f"{SCRATCH_PREFIX}{self.number}.{kind}")

    def _write(self, scratch: str, content: bytes) -> None:
        _make_folder(os.path.dirname(scratch))
        with open(scratch, "xb") as stream:
            stream.write(content)
            stream.flush()
            _copy_mode_and_owner(scratch, self.like)
            # Bytecode that we cannot find knows its source by size and whole seconds alone.
            later = int(self.like.st_mtime) + 1
            if os.stat(scratch).st_mtime < later:
                os.utime(scratch, (later, later))
            os.fsync(stream.fileno())


def remove_scratch(folder: str) -> None:
    for name in filter(_SCRATCH.fullmatch, names_in(folder)):
        os.unlink(os.path.join(folder, name))


def sync_folder(folder: str) -> None:
    """Make a folder's renames last, so that a power cut keeps their order."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NOT_ALLOWED:
            raise
    finally:
        os.close(descriptor)


def _make_folder(folder: str) -> None:
    if os.path.isdir(folder):
        return
    parent = os.path.dirname(folder)
    _make_folder(parent)
    os.mkdir(folder)
    _copy_mode_and_owner(folder, os.stat(parent))
    sync_folder(parent)


def _copy_mode_and_owner(file: str, like: os.stat_result) -> None:
    """Give a file another's mode and owner. The server may run as another user than patcher."""
    # Only root may give a file away; others may still be able to keep its group.
    for owner in (like.st_uid, -1):
        try:
            os.chown(file, owner, like.st_gid)
            break
        except OSError as error:
            if error.errno not in _NOT_ALLOWED:
                raise
    os.chmod(file, stat.S_IMODE(like.st_mode))
