"""Write to a log without ever depending on it. The protection matters more than its log."""

import os
import select
from contextlib import suppress

_PATIENCE_SECONDS = 0.1
"""A full pipe gets this long to make room."""


def write_line(descriptor: int, line: str) -> None:
    """Write a line. Drop it if the disk is full, or its reader has gone or has stopped reading."""
    # Python's own buffer would keep a line that failed, and fail again at exit.
    rest = f"{line}\n".encode(errors="replace")
    with suppress(OSError):
        # A pipe that has any room takes PIPE_BUF bytes without blocking.
        while rest and select.select([], [descriptor], [], _PATIENCE_SECONDS)[1]:
            written = os.write(descriptor, rest[: select.PIPE_BUF])
            rest = rest[written:]
