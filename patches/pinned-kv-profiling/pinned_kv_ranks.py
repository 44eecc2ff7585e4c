"""Take all ranks through each stage of the profile together, so that they fail together.

They talk through torch's key-value store: a collective could pair up with one of the model's.
"""

import itertools
import logging
import os
import pickle
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import torch

logger = logging.getLogger(__name__)

# How long after one rank's failure the others may take to end the stage.
GRACE_SECONDS = 20.0
POLL_SECONDS = 0.02

_T = TypeVar("_T")
_meetings = itertools.count()


class Failed(RuntimeError):
    """A stage failed on some rank. Every rank raises this."""

    def __init__(self, message: str, out_of_memory: bool) -> None:
        super().__init__(message)
        self.out_of_memory = out_of_memory


class Ranks:
    def __init__(self) -> None:
        self._store = torch.distributed.distributed_c10d._get_default_store()
        self._rank = torch.distributed.get_rank()
        self._count = torch.distributed.get_world_size()

    def gather(self, value: _T) -> list[_T]:
        """Every rank's value, once all have given one."""
        meeting = next(_meetings)
        keys = [f"pinned-kv/{meeting}/{rank}" for rank in range(self._count)]
        self._store.set(keys[self._rank], pickle.dumps(value))
        # A blocking wait would hold the store's lock against the thread that watches.
        while not self._store.check(keys):
            time.sleep(POLL_SECONDS)
        return [pickle.loads(self._store.get(key)) for key in keys]

    def run(self, stage: Callable[[], _T]) -> _T:
        """The stage's result, if it went well on every rank."""
        alarm, ended = f"pinned-kv/{next(_meetings)}/failed", threading.Event()
        threading.Thread(target=self._stop_if_stranded, args=(alarm, ended), daemon=True).start()
        try:
            failure = None
            try:
                result = stage()
            except Exception as error:
                logger.warning("A stage of the profile failed.", exc_info=True)
                message = f"{type(error).__name__} on rank {self._rank}: {error}"
                failure = message, isinstance(error, torch.OutOfMemoryError)
                self._store.set(alarm, message)
            # Returns only when every collective that this rank began has been answered.
            torch.accelerator.synchronize()
            failures = [each for each in self.gather(failure) if each]
        finally:
            ended.set()
        if failures:
            raise Failed(*max(failures, key=lambda each: each[1]))
        return result

    def _stop_if_stranded(self, alarm: str, ended: threading.Event) -> None:
        """No exception reaches a rank that waits in a collective for one that has failed."""
        while not self._store.check([alarm]):
            if ended.wait(POLL_SECONDS * 10):
                return
        message = self._store.get(alarm).decode()
        if not ended.wait(GRACE_SECONDS):
            logger.critical(
                "Stopping: the profile of the pinned KV cache size failed (%s), and left other "
                "ranks in a collective. If memory ran out, no size fits; else leave the check "
                "out with `patcher revert pinned-kv-profiling`.",
                message,
            )
            os._exit(1)
