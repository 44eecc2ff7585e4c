"""After an out-of-memory error, check that every rank had the same one, or else stop them all.

The ranks talk through torch's key-value store, because one may be blocked in a collective.
"""

import contextlib
import hashlib
import logging
import os
import threading
import time
from typing import NoReturn

import torch

logger = logging.getLogger(__name__)

AGREE_SECONDS = 10.0
WATCH_SECONDS = 1.0
STOP_KEY = "oom-isolation/stop"


class Ranks:
    """One rank's link to the others."""

    def __init__(self) -> None:
        self._store = torch.distributed.distributed_c10d._get_default_store()
        threading.Thread(target=self._exit_when_told, name="oom-watch", daemon=True).start()

    def agree(self, place: str) -> None:
        """Wait until every rank has failed at this place. Stop them all if that takes too long.

        A rank reports only once its device is idle. If the device is stuck in a collective that
        another rank never joined, the rank does not report, and so all are stopped.
        """
        deadline = threading.Timer(AGREE_SECONDS, self.stop, ["other ranks did not fail with it"])
        deadline.start()
        torch.accelerator.synchronize()
        key = f"oom-isolation/{hashlib.sha256(place.encode()).hexdigest()}"
        arrived = self._store.add(key, 1)
        while arrived < torch.distributed.get_world_size():
            time.sleep(0.01)
            arrived = self._store.add(key, 0)
        deadline.cancel()

    def stop(self, why: str) -> NoReturn:
        """End every rank's process, on all nodes. An exception cannot interrupt a collective."""
        message = f"rank {torch.distributed.get_rank()} ran out of memory, and {why}"
        try:
            self._store.set(STOP_KEY, message)
        finally:
            _exit(message)

    def _exit_when_told(self) -> None:
        """End this process once any rank has called `stop`."""
        # The store goes away when the server shuts down.
        with contextlib.suppress(RuntimeError):
            while not self._store.check([STOP_KEY]):
                time.sleep(WATCH_SECONDS)
            _exit(self._store.get(STOP_KEY).decode())


def _exit(message: str) -> NoReturn:
    """Log the reason, and end this process."""
    logger.critical("Stopping all ranks: %s.", message)
    # The store may live in this process, so give the other ranks time to read the message.
    time.sleep(2 * WATCH_SECONDS)
    os._exit(1)
