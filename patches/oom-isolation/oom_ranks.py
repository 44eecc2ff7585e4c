"""After an out-of-memory error, have all ranks agree on it, or else stop them all.

They talk through torch's key-value store, since a rank may be waiting in a collective.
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
    def __init__(self) -> None:
        self._store = torch.distributed.distributed_c10d._get_default_store()
        threading.Thread(target=self._watch, name="oom-watch", daemon=True).start()

    def agree(self, place: str) -> None:
        """Return only if every rank failed at this place, with no collective half done.

        A rank that got further has begun a collective that will never be answered. Its device
        does not drain, so it does not arrive.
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
        """End every rank's process, on other nodes too: no exception reaches into a collective."""
        message = f"rank {torch.distributed.get_rank()} ran out of memory, and {why}"
        try:
            self._store.set(STOP_KEY, message)
        finally:
            _exit(message)

    def _watch(self) -> None:
        # The store goes away when the server shuts down.
        with contextlib.suppress(RuntimeError):
            while not self._store.check([STOP_KEY]):
                time.sleep(WATCH_SECONDS)
            _exit(self._store.get(STOP_KEY).decode())


def _exit(message: str) -> NoReturn:
    logger.critical("Stopping all ranks: %s.", message)
    # The store may live in this process, and the others have yet to read it.
    time.sleep(2 * WATCH_SECONDS)
    os._exit(1)
