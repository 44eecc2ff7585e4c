"""How many tests this machine can run side by side."""

import os
from pathlib import Path

from patcher.errors import CannotRun
from patcher.watchdog.pressure import host_gauges

_BYTES_A_TEST = 3 * 2**30
"""Importing vLLM's worker takes about a third of this, and a test may start a second process."""
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def places(root: Path = Path("/")) -> int:
    """Return the number of tests to run at once, which is at least 1."""
    # Nothing says how much of a GPU a test takes. Where memory is unified, two could hang the host.
    has_gpu = any((root / device.lstrip("/")).exists() for device in _GPU_DEVICES)
    if has_gpu and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        return 1
    try:
        available = min(gauge.read().available for gauge in host_gauges(root))
    except CannotRun:
        return 1
    return max(1, min(len(os.sched_getaffinity(0)), available // _BYTES_A_TEST))
