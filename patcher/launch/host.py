"""Whether this machine's GPU takes its memory from the host."""

import os

from patcher.watchdog import nvml

VARIABLE = "PATCHER_UNIFIED_MEMORY"


def has_unified_memory() -> bool:
    """As the variable says; else true where NVIDIA's driver has a GPU with no memory to report."""
    if (answer := os.environ.get(VARIABLE)) in ("0", "1"):
        return answer == "1"
    return len(nvml.gauges()) < nvml.count()
