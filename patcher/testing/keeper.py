"""A program that runs one command, and leaves none of its processes behind.

Usage: keeper.py SECONDS COMMAND…

It stops the command after SECONDS, or as soon as its own standard input ends, which happens however
patcher ends. Then it prints one JSON object. It runs as a script, on the standard library alone.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KEPT_BYTES = 2**16
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 1
"""The time that processes get to free their shared memory before they are killed."""


def main() -> None:
    """Run the command, and print its status and the end of its output."""
    seconds, *command = sys.argv[1:]
    # Orphans then become our children, even those that have started a session of their own.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signals: list[int] = []
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    # Every signal ends a wait on this pipe, and the end of a child is one.
    alarm, alarm_writer = os.pipe()
    os.set_blocking(alarm_writer, False)
    signal.set_wakeup_fd(alarm_writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    reader, writer = os.pipe()
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer,
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        sys.exit(error.strerror)

    output = b""
    deadline = time.monotonic() + float(seconds)
    try:
        while child.poll() is None and (left := deadline - time.monotonic()) > 0:
            ready = select.select([sys.stdin, reader, alarm], [], [], min(left, 1))[0]
            if signals or sys.stdin in ready:
                sys.exit("it was stopped")
            if alarm in ready:
                os.read(alarm, _KEPT_BYTES)
            if reader in ready:
                output = (output + os.read(reader, _KEPT_BYTES))[-_KEPT_BYTES:]
        status = child.poll()
        if status is None:
            _ask_where_it_hangs(child)
    finally:
        _stop_all(child.pid)

    os.set_blocking(reader, False)
    with suppress(BlockingIOError):
        output += os.read(reader, _KEPT_BYTES)
    print(json.dumps({"status": status, "output": output.decode(errors="replace")}))


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _ask_where_it_hangs(child: "subprocess.Popen[bytes]") -> None:
    """Send the signal on which `inside.py` prints its stack and ends."""
    child.send_signal(signal.SIGUSR2)
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)


def _stop_all(first_child: int) -> None:
    """End every process below this one. As each child ends, its own children become ours."""
    grace_ends = time.monotonic() + _GRACE_SECONDS
    with suppress(OSError):
        os.killpg(first_child, signal.SIGTERM)
    while _has_children():
        number = signal.SIGTERM if time.monotonic() < grace_ends else signal.SIGKILL
        for child in {first_child, *_listed_children()}:
            with suppress(OSError):
                # This raises for a process that is not our child.
                if os.waitpid(child, os.WNOHANG)[0] == 0:
                    os.kill(child, number)
        time.sleep(_POLL_SECONDS)


def _has_children() -> bool:
    """Collect the children that have ended, and return whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _listed_children() -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            # The state and the parent follow the program's name, which may hold any character.
            parent = file.read().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                yield int(name)


if __name__ == "__main__":
    main()
