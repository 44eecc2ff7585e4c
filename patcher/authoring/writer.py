"""The one writer of the user's files: all of a command's changes are made, or none is.

A changed file keeps its mode, its owner and its links. A symbolic link is written through.
"""

import codecs
import fcntl
import os
import shutil
import signal
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.textfile import decode, read_bytes
from patcher.syntax.differences import differences, shared
from patcher.syntax.text import split_lines, with_newlines, without_ends

_ENCODING_BY_MARK = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


@dataclass(frozen=True)
class FileChange:
    """A file as the command has read it, and as it is to be. None stands for no file."""

    path: Path
    old: bytes | None
    new: bytes | None
    replaces_link: bool = False
    """Whether a symbolic link becomes a file of its own, so that what it led to stays as it is."""


@dataclass(frozen=True)
class _Step:
    """A change that is ready, and takes only a rename or a short write."""

    path: Path
    make: Callable[[], object]
    undo: Callable[[], object]


def current(path: Path) -> bytes | None:
    """Return a file's bytes, or None if there is no file."""
    if not path.exists():
        return None
    return read_bytes(path)


def text_change(path: Path, old: str | None, new: str) -> FileChange:
    """Return the change from one text to another, in the file's own encoding and line ends.

    `old` is the text that the command has read, or None for a new file.
    """
    data = current(path)
    if data is None and old is None:
        return FileChange(path, None, new.encode())
    if data is None or old is None:
        raise _changed_meanwhile(path)
    on_disk = decode(data, path)
    if with_newlines(on_disk) != with_newlines(old):
        raise _changed_meanwhile(path)
    text = _with_line_ends_of(on_disk, new)
    for mark, encoding in _ENCODING_BY_MARK.items():
        if data.startswith(mark):
            return FileChange(path, data, mark + text.encode(encoding))
    return FileChange(path, data, text.encode())


def write_all(changes: Iterable[FileChange]) -> None:
    """Make the changes in their order. Raise CannotRun, with none made, if one cannot be.

    A kill may stop them halfway, so give a file that names others after those.
    """
    by_place = _by_place(changes)
    with ExitStack() as cleanup:
        drafts = _Drafts(cleanup)
        steps = []
        for place, change in by_place.items():
            try:
                steps += drafts.prepare(place, change)
            except OSError as error:
                raise _cannot_write(change.path, error) from None
        for folder in sorted({step.path.parent for step in steps}):
            _lock(folder, cleanup)
        for change in by_place.values():
            if current(change.path) != change.old:
                raise _changed_meanwhile(change.path)
        with _without_interruption():
            _make_all(steps)


def _with_line_ends_of(old: str, new: str) -> str:
    """Give each line that stays the end that it had, and each new line the usual one."""
    old_lines, new_lines = split_lines(old), split_lines(new)
    old_texts, new_texts = without_ends(old_lines), without_ends(new_lines)
    old_ends = [line[len(text) :] for line, text in zip(old_lines, old_texts, strict=True)]
    counts = Counter(filter(None, old_ends))
    usual = max(counts, key=counts.__getitem__, default="\n")
    ends = [usual] * len(new_lines)
    if len(counts) > 1:
        for old_rows, new_rows in shared(differences(old_texts, new_texts), len(old_texts)):
            for old_row, new_row in zip(old_rows, new_rows, strict=True):
                ends[new_row] = old_ends[old_row] or usual
    if new_lines and new_lines[-1] == new_texts[-1]:
        ends[-1] = ""
    return "".join(text + end for text, end in zip(new_texts, ends, strict=True))


def _by_place(changes: Iterable[FileChange]) -> dict[Path, FileChange]:
    """Return the changes that change something, by where each lands once links are followed."""
    by_place: dict[Path, FileChange] = {}
    for change in changes:
        if change.new == change.old:
            continue
        place = Path(os.path.realpath(change.path))
        if change.new is None or change.replaces_link:
            place = Path(os.path.realpath(change.path.parent), change.path.name)
        other = by_place.setdefault(place, change)
        if other.new != change.new:
            raise CannotRun(
                f"{other.path} and {change.path} are one file, but need different texts. "
                "Replace the link with a copy."
            )
    return by_place


class _Drafts:
    """Writes each new file in a hidden folder beside its place, from where a rename moves it."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._new_folders: dict[Path, Path] = {}

    def prepare(self, place: Path, change: FileChange) -> list[_Step]:
        if not place.parent.exists():
            return self._in_new_folder(place, change.new or b"")
        hidden = self._hidden_beside(place)
        draft, backup = hidden / "new", hidden / "old"
        if change.new is None:
            return [_Step(place, partial(place.rename, backup), partial(backup.rename, place))]
        _write(draft, change.new)
        if change.old is None or not place.exists():
            return [_Step(place, partial(draft.rename, place), place.unlink)]
        if place.is_symlink():
            shutil.copymode(place, draft)
            backup.symlink_to(os.readlink(place))
        elif place.stat().st_nlink == 1 and _take_attributes(place, draft):
            _write(backup, change.old)
            _take_attributes(place, backup)
        else:
            # A rename would part it from its hard links, or give it to another owner.
            make = partial(_overwrite, place, change.old, change.new)
            return [_Step(place, make, partial(_overwrite, place, change.new, change.old))]
        return [_Step(place, partial(draft.replace, place), partial(backup.replace, place))]

    def _in_new_folder(self, place: Path, content: bytes) -> list[_Step]:
        """Prepare a file in a folder that appears with all its files at once."""
        top = next(folder for folder in place.parents if folder.parent.exists())
        steps = []
        if top not in self._new_folders:
            draft = self._new_folders[top] = self._hidden_beside(top) / "new"
            steps.append(_Step(top, partial(draft.rename, top), partial(top.rename, draft)))
        file = self._new_folders[top] / place.relative_to(top)
        file.parent.mkdir(parents=True, exist_ok=True)
        _write(file, content)
        return steps

    def _hidden_beside(self, place: Path) -> Path:
        hidden = tempfile.TemporaryDirectory(prefix=".patcher-", dir=place.parent)
        return Path(self._cleanup.enter_context(hidden))


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _overwrite(path: Path, old: bytes, new: bytes) -> None:
    """Write a file in place. It grows first, so that a full disk leaves it as it was."""
    with path.open("r+b", buffering=0) as file:
        try:
            while file.seek(0, os.SEEK_END) < len(new):
                file.write(b"\n" * (len(new) - file.tell()))
        except OSError:
            file.truncate(len(old))
            raise
        file.seek(0)
        file.write(new)
        file.truncate()


def _take_attributes(original: Path, draft: Path) -> bool:
    """Give a draft the owner, mode and access list of a file. Return whether that is allowed."""
    wanted, given = original.stat(), draft.stat()
    if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
        try:
            os.chown(draft, wanted.st_uid, wanted.st_gid)
        except OSError:
            return False
    shutil.copystat(original, draft)
    os.utime(draft)
    return True


def _lock(folder: Path, cleanup: ExitStack) -> None:
    """Make another run wait, so that it sees this one's changes. Not every disk has locks."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextmanager
def _without_interruption() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _make_all(steps: Sequence[_Step]) -> None:
    for number, step in enumerate(steps):
        try:
            step.make()
        except OSError as error:
            for made in reversed(steps[:number]):
                made.undo()
            raise _cannot_write(step.path, error) from None


def _changed_meanwhile(path: Path) -> CannotRun:
    return CannotRun(
        f"{path} was changed while patcher was running, so nothing was written. Run it again."
    )


def _cannot_write(path: Path, error: OSError) -> CannotRun:
    return CannotRun(f"Cannot write {path}: {error.strerror}. Nothing was written.")
