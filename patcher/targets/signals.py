"""Hold back Ctrl-C and SIGTERM until a run is at a point where it can roll back."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from patcher.errors import CannotRun

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yields a checkpoint, which raises once a signal has come.

    A signal that comes after the last checkpoint is delivered when the block ends.
    """
    received: list[int] = []

    def checkpoint() -> None:
        if received:
            raise CannotRun(f"Interrupted by {signal.Signals(received[0]).name}.")

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda number, _frame: received.append(number))
        for number in _STOP_SIGNALS
        if in_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield checkpoint
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
