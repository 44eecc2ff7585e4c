"""Send messages through vLLM's own queue to a reader in another process.

Usage: queue_reader.py FUNCTION, which prints what that function returns as JSON.
"""

import json
import multiprocessing
import sys
import time

from vllm.distributed.device_communicators import shm_broadcast

# Long enough for a loaded machine: reaching it means that the reader was not woken.
TIMEOUT = 60


def _read(handle, replies):
    """Answer each message "report" with the CPU time that this process has taken."""
    # Newer releases look again after five seconds, which would hide a lost wake-up.
    shm_broadcast.SHM_READER_RECHECK_INTERVAL_MS = 10 * TIMEOUT * 1000
    queue = shm_broadcast.MessageQueue.create_from_handle(handle, 0)
    queue.wait_until_ready()
    while True:
        if queue.dequeue(indefinite=True) == "report":
            replies.send(time.process_time())


def _start_reader():
    """Return a queue that has a reader, and the connection on which that reader replies."""
    queue = shm_broadcast.MessageQueue(n_reader=1, n_local_reader=1, max_chunk_bytes=1024)
    processes = multiprocessing.get_context("fork")
    ours, theirs = processes.Pipe()
    processes.Process(target=_read, args=(queue.export_handle(), theirs), daemon=True).start()
    queue.wait_until_ready()
    queue.enqueue("report")
    ours.recv()
    time.sleep(1.5)  # A new reader spins for a second, with or without the patch.
    return queue, ours


def cpu_seconds():
    """Return the reader's CPU time for 30 messages, at the pace of slow decoding."""
    queue, replies = _start_reader()
    queue.enqueue("report")
    started = replies.recv()
    for _ in range(30):
        time.sleep(0.2)
        queue.enqueue("step")
    queue.enqueue("report")
    return replies.recv() - started


def pairs_received():
    """Return how many of 200 pairs of messages, each less than a millisecond apart, arrive."""
    queue, replies = _start_reader()
    for count in range(200):
        queue.enqueue("step")
        time.sleep(count % 10 / 10_000)
        queue.enqueue("report")
        if not replies.poll(TIMEOUT):
            return count
        replies.recv()
    return 200


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
