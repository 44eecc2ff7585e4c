"""A reader of vLLM's message queue must sleep through a pause, and wake for the next message."""

import os
import threading
import time
from unittest import mock

from vllm.distributed.device_communicators import shm_broadcast

SPIN = int(os.environ.get("PATCHER_PARAM_MILLISECONDS", "5")) / 1000
if SPIN > 0.5:
    print("a spin of over 500 ms is too close to vLLM's own to tell them apart")
    raise SystemExit(77)

# vLLM looks again after a few seconds, which would hide a lost wake-up.
shm_broadcast.SHM_READER_RECHECK_INTERVAL_MS = 600_000
writer = shm_broadcast.MessageQueue(n_reader=1, n_local_reader=1, max_chunk_bytes=1024)
reader = shm_broadcast.MessageQueue.create_from_handle(writer.export_handle(), 0)
threading.Thread(target=writer.wait_until_ready, daemon=True).start()
reader.wait_until_ready()
time.sleep(1.5)  # A new reader spins for a second, with or without the patch.


def spins_in_a_pause():
    """Return how often the reader spins, from when it should sleep until the next message."""
    writer.enqueue("step")
    assert reader.dequeue(timeout=30) == "step"
    time.sleep(SPIN + 0.01)
    threading.Timer(0.2, writer.enqueue, ["next step"]).start()
    started = time.monotonic()
    # Spins are counted, since CPU time would depend on what else the machine runs.
    with mock.patch.object(shm_broadcast, "sched_yield", wraps=os.sched_yield) as spin:
        assert reader.dequeue(timeout=30) == "next step"
    assert time.monotonic() - started < 20, "the reader was not woken"
    return spin.call_count


spins = sum(spins_in_a_pause() for _ in range(3))
assert spins == 0, f"the reader spun {spins} times in three pauses of 0.2 s"
