"""Copies of the target for processes to run on. Each serves one process at a time."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock

from patcher.authoring.source_folder import Files, write_metadata, write_sources
from patcher.syntax.text import is_python
from patcher.targets.target import OpenTarget
from patcher.testing.scratch import Scratch

_LARGEST_COPIED = 2**20
"""An install's larger files are linked, unless they are Python. Its kernels take gigabytes."""
_BYTECODE = "__pycache__"


class Copies:
    """Lends out copies. One is used again if its process has left it as it was."""

    def __init__(
        self, target: OpenTarget, unpatched: Files, packages: Collection[str], scratch: Scratch
    ) -> None:
        """`unpatched` has the text without patches of each file that any patch reads or changes."""
        self._target = target
        self._unpatched = unpatched
        self._packages = packages
        self._scratch = scratch
        self._idle: SimpleQueue[Path] = SimpleQueue()
        self._reading_target = Lock()

    @contextmanager
    def holding(self, files: Files) -> Iterator[Path]:
        """Yield a folder that holds the unpatched target, with `files` in the place of its own."""
        try:
            folder = self._idle.get_nowait()
        except Empty:
            folder = self._new_copy()
        _put(files, folder)
        before = _stamps(str(folder))
        yield folder
        if _stamps(str(folder)) != before:
            shutil.rmtree(folder, ignore_errors=True)
            return
        _put({path: self._unpatched.get(path) for path in files}, folder)
        self._idle.put(folder)

    def _new_copy(self) -> Path:
        folder = self._scratch.new_folder()
        with self._reading_target:
            if self._target.folder_of(self._target.package):
                for package in self._packages:
                    _copy_installed(self._target, package, folder)
            else:
                write_sources(self._target, {}, folder, packages=self._packages)
            write_metadata(self._target, folder)
        _put(self._unpatched, folder)
        return folder


def _copy_installed(target: OpenTarget, package: str, folder: Path) -> None:
    """Copy a package with its compiled parts, so that no write to a source reaches the install."""
    installed = target.folder_of(package)
    if not installed:
        return
    _copy_tree(installed, str(folder / package))
    # A wheel's compiled modules find the libraries that it brings by a relative path.
    if os.path.isdir(f"{installed}.libs"):
        (folder / f"{package}.libs").symlink_to(f"{installed}.libs")


def _copy_tree(source: str, destination: str) -> None:
    """Copy a folder. The times of its files are kept, so that its bytecode still counts."""
    os.mkdir(destination)
    for entry in list(os.scandir(source)):
        copy = f"{destination}/{entry.name}"
        if entry.is_dir(follow_symlinks=False) and entry.name != _BYTECODE:
            _copy_tree(entry.path, copy)
        elif entry.is_file() and (is_python(copy) or entry.stat().st_size <= _LARGEST_COPIED):
            # `shutil.copy2` takes nearly twice as long over vLLM's five thousand files.
            with open(entry.path, "rb", buffering=0) as old, open(copy, "wb") as new:
                new.write(old.read())
            status = entry.stat()
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            if status.st_mode & 0o100:
                os.chmod(copy, 0o755)
        else:
            os.symlink(entry.path, copy)


def _put(files: Files, folder: Path) -> None:
    """Write or delete files in a copy, and never through a link."""
    for path, data in files.items():
        file = folder / path
        is_executable = os.access(file, os.X_OK)
        file.unlink(missing_ok=True)
        # Bytecode can be of a kind that Python takes without a look at the source.
        (file.parent / _BYTECODE).unlink(missing_ok=True)
        if data is None:
            _remove_empty_folders(file, folder)
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        if is_executable:
            file.chmod(0o755)


def _remove_empty_folders(file: Path, top: Path) -> None:
    """Remove the folders that a deleted file leaves empty, since Python could import them."""
    with suppress(OSError):
        for parent in file.parents:
            if parent == top:
                return
            parent.rmdir()


def _stamps(folder: str) -> dict[str, int]:
    """Return the time at which each file and folder was last changed."""
    stamps = {}
    for entry in list(os.scandir(folder)):
        stamps[entry.path] = entry.stat(follow_symlinks=False).st_ctime_ns
        if entry.is_dir(follow_symlinks=False):
            stamps.update(_stamps(entry.path))
    return stamps
