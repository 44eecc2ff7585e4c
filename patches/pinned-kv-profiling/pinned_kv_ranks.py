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

# How long the ranks wait for each other before they start without the check.
ROLL_CALL_SECONDS = 60.0
# How long a rank waits for the others to end a stage, which may include compiling the model.
STAGE_SECONDS = 1800.0
# How long after one rank's failure those that share its layers may take to end the stage.
GRACE_SECONDS = 20.0
POLL_SECONDS = 0.02

ADVICE = "Set PINNED_KV_SKIP=1 on every node to start without the check."
STOP_KEY = "pinned-kv/stop"

_T = TypeVar("_T")
_key_numbers = itertools.count()


class StageFailed(RuntimeError):
    """A stage failed on some rank. Every rank raises this."""

    def __init__(self, message: str, ran_out_here: bool) -> None:
        super().__init__(message)
        self.ran_out_here = ran_out_here


class Ranks:
    """All workers of the engine. Each must make the same calls, in the same order."""

    def __init__(self, pipeline_rank: int) -> None:
        self._pipeline_rank = pipeline_rank
        self._store = torch.distributed.distributed_c10d._get_default_store()
        self._rank = torch.distributed.get_rank()
        self._count = torch.distributed.get_world_size()

    def roll_call(self) -> bool:
        """Return whether every rank came in time. One without the patch or the pin never does."""
        prefix = _new_key()
        keys = self._key_of_each_rank(prefix)
        self._store.set(keys[self._rank], "here")
        answer = "no"
        if self._wait_for(keys, ROLL_CALL_SECONDS):
            answer = "yes"
        # The first answer stands, so a rank that comes too late learns that the others went on.
        return bool(self._store.compare_set(f"{prefix}/answer", "", answer) == b"yes")

    def gather(self, value: _T) -> list[_T]:
        """Return every rank's value, once all have given one."""
        keys = self._key_of_each_rank(_new_key())
        self._store.set(keys[self._rank], pickle.dumps(value))
        if not self._wait_for(keys, STAGE_SECONDS):
            raise TimeoutError(
                f"Rank {self._rank} waited {STAGE_SECONDS:g} seconds for the others to profile "
                "the pinned KV cache size."
            )
        return [pickle.loads(self._store.get(key)) for key in keys]

    def run(self, stage: Callable[[], _T], failed_allocations: Callable[[], int]) -> _T:
        """Run a stage and return its result. Raise StageFailed if it failed on any rank.

        If a device has failed, nothing can go on, and every rank raises a plain RuntimeError.
        """
        # A dummy step sends nothing along the pipeline, so a failure can leave only the ranks of
        # the same layers in a collective. The others may compile for as long as they need.
        alarm_key = f"{_new_key()}/failed/{self._pipeline_rank}"
        ended = threading.Event()
        threading.Thread(target=self._exit_if_stuck, args=(alarm_key, ended), daemon=True).start()
        failure = None
        ran_out = False
        failed_before = failed_allocations()
        try:
            try:
                result = stage()
            except Exception as error:
                if not isinstance(error, NotImplementedError):
                    logger.warning("A stage of the profile failed.", exc_info=True)
                failure = self._describe(error)
                ran_out = _is_out_of_memory(error, failed_allocations() > failed_before)
                self._store.set(alarm_key, failure)
            self._drain_the_device(alarm_key)
        finally:
            ended.set()
        for message in self.gather(failure):
            if message:
                raise StageFailed(message, ran_out)
        return result

    def _drain_the_device(self, alarm_key: str) -> None:
        """Wait for this rank's kernels, and for an answer to each collective that it began."""
        try:
            torch.accelerator.synchronize()
        except RuntimeError as error:
            # Kernels run behind the host, so their errors surface here. The device stays broken.
            message = f"A kernel failed ({self._describe(error)})."
            self._store.set(alarm_key, self._describe(error))
            self._store.set(STOP_KEY, message)
            raise RuntimeError(message) from error

    def _describe(self, error: Exception) -> str:
        return f"{type(error).__name__} on rank {self._rank}: {error}"

    def _key_of_each_rank(self, prefix: str) -> list[str]:
        return [f"{prefix}/{rank}" for rank in range(self._count)]

    def _wait_for(self, keys: list[str], seconds: float) -> bool:
        """Return whether all the keys were set within that time. Raise if a rank has given up."""
        deadline = time.monotonic() + seconds
        # The store's own wait would hold its lock against the thread that watches for an alarm.
        while not self._store.check(keys):
            if self._store.check([STOP_KEY]):
                raise RuntimeError(self._store.get(STOP_KEY).decode())
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    def _exit_if_stuck(self, alarm_key: str, ended: threading.Event) -> None:
        """End the process if a rank has failed and this one still does not end the stage.

        No exception reaches a rank that waits in a collective for one that has failed.
        """
        while not self._store.check([alarm_key]):
            if ended.wait(POLL_SECONDS * 10):
                return
        failure = self._store.get(alarm_key).decode()
        if ended.wait(GRACE_SECONDS):
            return
        message = (
            f"the profile of the pinned KV cache size failed ({failure}), and left rank "
            f"{self._rank} in a collective."
        )
        logger.critical("Stopping: %s %s", message, ADVICE)
        try:
            self._store.set(STOP_KEY, message)
        finally:
            os._exit(1)


def _new_key() -> str:
    return f"pinned-kv/{next(_key_numbers)}"


def _is_out_of_memory(error: Exception, an_allocation_failed: bool) -> bool:
    if isinstance(error, torch.OutOfMemoryError):
        return True
    # A kernel built on torch's stable ABI reports every failure as a plain RuntimeError.
    return isinstance(error, RuntimeError) and an_allocation_failed
