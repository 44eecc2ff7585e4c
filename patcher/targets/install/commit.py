"""The one place that changes an install: runs take turns, and every write lands or none does.

A journal names the paths that a run is changing. It stays until the run has cleaned up, so the
next run can finish the work of one that was killed.

An exported file carries `lock`, `commit` and all that they use. So that code must run on
Python 3.9, with the standard library alone.
"""

import errno
import fcntl
import json
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from patcher.blocks.document import Write
from patcher.errors import CannotRun
from patcher.targets.install.disk import text_of
from patcher.targets.install.footprint import Footprint, footprint_of
from patcher.targets.install.layout import Layout
from patcher.targets.install.swap import Swap, remove_scratch, sync_folder

_JOURNAL_FORMAT = 1
_NO_LOCKS = (errno.ENOSYS, errno.ENOTSUP)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NO_ACCESS = "Run patcher as a user who may write there, or patch when the image is built."
_NO_SPACE = "Free some space and run it again."
_ADVICE: dict[int | None, str] = {
    errno.EACCES: _NO_ACCESS,
    errno.EPERM: _NO_ACCESS,
    errno.EROFS: "Patch when the image is built, or mount the install writable.",
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EBUSY: "It is a bind mount: mount its folder instead, or copy the file in.",
}


@contextmanager
def lock(install: Layout, on_wait: Callable[[], None], *, shared: bool) -> Iterator[None]:
    """Lock the package's folder. That needs no write access, and ends with the process."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with ExitStack() as stack:
        try:
            descriptor = os.open(install.location, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(descriptor, mode)
        except OSError as error:
            # Where there are no locks, no run can be writing.
            if not (shared and error.errno in _NO_LOCKS):
                raise CannotRun(
                    f"Cannot lock {install.location}: {error.strerror}. "
                    "It must be readable, and on a file system that supports flock."
                ) from error
        yield


def commit(install: Layout, writes: Sequence[Write]) -> None:
    """Make the writes in order, and clean up after any killed run."""
    follows_killed_run = install.has_unfinished_run()
    if not writes and not follows_killed_run:
        return
    with _changing(install.location):
        paths = sorted(_noted_paths(install.journal) | {write.path for write in writes})
        footprint = footprint_of(install, writes, paths)
    landed: list[Swap] = []
    with deferred_signals() as checkpoint:
        try:
            with _changing(install.location):
                _note_paths(install.journal, paths)
                _land(footprint, landed, checkpoint)
                _tidy(footprint)
                checkpoint()
                os.unlink(install.journal)
        except BaseException as failure:
            try:
                _roll_back(install, footprint, landed, keep_journal=follows_killed_run)
            except CannotRun as second:
                raise CannotRun(
                    f"{failure}\nRolling back failed too: {second}\n"
                    "Every file is whole. Run the same command again to finish."
                ) from second
            if isinstance(failure, CannotRun):
                raise CannotRun(f"{failure}\nNothing was changed.") from failure
            raise


def _roll_back(
    install: Layout, footprint: Footprint, landed: list[Swap], *, keep_journal: bool
) -> None:
    # Going backwards and stopping at a failure leaves a prefix of the swaps, which is safe.
    for swap in reversed(landed):
        with _changing(swap.file):
            swap.take_back()
    with _changing(install.location):
        _tidy(footprint)
        if not keep_journal and install.has_unfinished_run():
            os.unlink(install.journal)


def _land(footprint: Footprint, landed: list[Swap], checkpoint: Callable[[], None]) -> None:
    """Stage every swap, then land each and add it to `landed`."""
    for folder in footprint.folders:
        remove_scratch(folder)
    for swap in footprint.swaps:
        checkpoint()
        with _changing(swap.file):
            swap.stage()
    for swap in footprint.swaps:
        checkpoint()
        with _changing(swap.file):
            swap.land()
            landed.append(swap)
            sync_folder(os.path.dirname(swap.file))


def _tidy(footprint: Footprint) -> None:
    for folder in footprint.folders:
        remove_scratch(folder)
    for folder in footprint.removable_folders:
        if os.path.isdir(folder) and not os.path.islink(folder) and not os.listdir(folder):
            os.rmdir(folder)


def _noted_paths(journal: str) -> set[str]:
    """Return the paths of every run that did not finish."""
    paths: set[str] = set()
    for line in text_of(journal).splitlines():
        try:
            entry = json.loads(line)
        except ValueError:
            continue  # Its run died while writing this line, before it touched anything else.
        is_ours = isinstance(entry, dict) and entry.get("format") == _JOURNAL_FORMAT
        if not is_ours or "paths" not in entry:
            raise CannotRun(
                f"{journal} is from an unfinished run of another version of patcher. "
                "Finish it with that version."
            )
        paths.update(entry["paths"])
    return paths


def _note_paths(journal: str, paths: Sequence[str]) -> None:
    """Append a line to the journal. Earlier runs' lines stay whole whatever happens."""
    with open(journal, "a", encoding="ascii") as stream:
        stream.write("\n" + json.dumps({"format": _JOURNAL_FORMAT, "paths": paths}))
        stream.flush()
        os.fsync(stream.fileno())
    sync_folder(os.path.dirname(journal))


@contextmanager
def _changing(file: str) -> Iterator[None]:
    """Turn an I/O error into a message that names the file and the next step."""
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno, "Check the disk and run it again.")
        raise CannotRun(f"Cannot change {file}: {error.strerror}. {advice}") from error


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Hold back Ctrl-C and SIGTERM, and yield a checkpoint that raises once one has come.

    A signal that comes after the last checkpoint is delivered when the block ends.
    """
    received: list[int] = []

    def checkpoint() -> None:
        if received:
            raise CannotRun(f"Interrupted by {signal.Signals(received[0]).name}.")

    previous = {}
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) not in (signal.SIG_IGN, None):
            with suppress(ValueError):  # Only the main thread gets signals.
                previous[number] = signal.signal(number, lambda sent, _: received.append(sent))
    try:
        yield checkpoint
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
