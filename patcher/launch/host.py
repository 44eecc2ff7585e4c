"""Facts about this machine that launch rules ask for."""

import os

from patcher.watchdog import pressure

VARIABLE = "PATCHER_UNIFIED_MEMORY"


def has_unified_memory() -> bool:
    """Return whether the GPU takes its memory from the host.

    The variable decides if it is set. Otherwise the sign is an NVIDIA GPU that reports no memory.
    """
    answer = os.environ.get(VARIABLE)
    if answer in ("0", "1"):
        return answer == "1"
    return pressure.has_nvidia_gpu_without_memory()
