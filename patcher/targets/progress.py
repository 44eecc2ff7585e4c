"""Say on stderr what is being fetched: bars in a terminal, plain lines in a log."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_lock = threading.Lock()
_bars: "Progress | None" = None
"""A terminal has room for one live display, so all threads share it."""


@dataclass
class Transfer:
    """The bytes of one download: how many are wanted, have come, and are in the whole file."""

    task: "TaskID | None"
    expected: int = 0
    moved: int = 0
    whole_size: int = 0

    def expect(self, size: int) -> None:
        self.expected += size

    def advance(self, size: int) -> None:
        self.moved += size
        with _lock:
            if _bars and self.task is not None:
                total = max(self.expected, self.moved)
                _bars.update(self.task, completed=self.moved, total=total)


def note(message: str) -> None:
    """Print one whole line, whichever thread it comes from."""
    with _lock:
        sys.stderr.write(f"{message}\n")
        sys.stderr.flush()


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


@contextmanager
def transferring(label: str) -> Iterator[Transfer]:
    """Show a download's progress while the block runs, and say at its end what came."""
    if _bars or sys.stderr.isatty():
        transfer = Transfer(_add_bar(label))
    else:
        note(f"Fetching {label}")
        transfer = Transfer(None)
    try:
        yield transfer
    finally:
        if transfer.task is not None:
            _remove_bar(transfer.task)
    note(f"Fetched {label}: {megabytes(transfer.moved)} of {megabytes(transfer.whole_size)}")


def _add_bar(label: str) -> "TaskID":
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

    global _bars
    with _lock:
        if _bars is None:
            _bars = Progress(
                TextColumn("Fetching {task.description}", markup=False),
                BarColumn(),
                DownloadColumn(),
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                redirect_stdout=False,
            )
            _bars.start()
        return _bars.add_task(label, total=None)


def _remove_bar(task: "TaskID") -> None:
    global _bars
    with _lock:
        assert _bars is not None
        _bars.remove_task(task)
        if not _bars.tasks:
            _bars.stop()
            _bars = None
