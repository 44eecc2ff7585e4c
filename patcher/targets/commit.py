"""The one place that changes an install: every write lands, or none does."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from patcher.engine.target import Write
from patcher.errors import CannotRun
from patcher.targets.footprint import Footprint, footprint_of
from patcher.targets.installed import Install
from patcher.targets.journal import journal_of, note_paths, noted_paths
from patcher.targets.signals import deferred_signals
from patcher.targets.swap import Swap, remove_scratch, sync_folder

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


def unfinished(install: Install) -> bool:
    """Whether a run was killed before it had cleaned up."""
    return os.path.lexists(journal_of(install))


def commit(install: Install, writes: Sequence[Write]) -> None:
    """Make the writes in order, and clean up after any killed run. The caller holds the lock."""
    inherited = unfinished(install)
    if not writes and not inherited:
        return
    journal = journal_of(install)
    with _changing(install.location):
        paths = sorted(noted_paths(journal) | {write.path for write in writes})
        footprint = footprint_of(install, writes, paths)
    landed: list[Swap] = []
    with deferred_signals() as checkpoint:
        try:
            with _changing(install.location):
                note_paths(journal, paths)
                _land(footprint, landed, checkpoint)
                _tidy(footprint)
                checkpoint()
                os.unlink(journal)
        except BaseException as failure:
            try:
                with _changing(install.location):
                    _roll_back(footprint, landed)
                    # A killed run's work is still to be finished.
                    if not inherited and unfinished(install):
                        os.unlink(journal)
            except CannotRun as second:
                raise CannotRun(
                    f"{failure}\nRolling back failed too: {second}\n"
                    "Every file is whole. Run `patcher apply` or `patcher revert` to finish."
                ) from second
            if isinstance(failure, CannotRun):
                raise CannotRun(f"{failure}\nNothing was changed.") from failure
            raise


def _land(footprint: Footprint, landed: list[Swap], checkpoint: Callable[[], None]) -> None:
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


def _roll_back(footprint: Footprint, landed: list[Swap]) -> None:
    # Backwards, and no further than the first failure: what remains is a safe prefix.
    for swap in reversed(landed):
        with _changing(swap.file):
            swap.take_back()
    _tidy(footprint)


def _tidy(footprint: Footprint) -> None:
    for folder in footprint.folders:
        remove_scratch(folder)
    for folder in footprint.removable_folders:
        if os.path.isdir(folder) and not os.path.islink(folder) and not os.listdir(folder):
            os.rmdir(folder)


@contextmanager
def _changing(file: str) -> Iterator[None]:
    """Turn an I/O error into a message that names the file and the next step."""
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno, "Check the disk and run it again.")
        raise CannotRun(f"Cannot change {file}: {error.strerror}. {advice}") from error
