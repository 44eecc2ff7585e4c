"""Record what a worker's torch allocator does: an out-of-memory trace, and a statistics file."""

import functools
import json
import logging
import math
import os
import threading
import time
from pathlib import Path
from typing import TypeVar

import torch

logger = logging.getLogger(__name__)

_Number = TypeVar("_Number", int, float)


# The cache keeps a second call from adding another observer and another thread.
@functools.cache
def arm(device: "torch.device") -> None:
    """Start the trace and the statistics, each if its folder is set."""
    if folder := os.environ.get("TORCH_MEM_TRACE_DIR"):
        _start_trace(Path(folder), _positive("TORCH_MEM_TRACE_ENTRIES", 100_000))
    if folder := os.environ.get("TORCH_MEM_STATS_DIR"):
        arguments = device, Path(folder), _positive("TORCH_MEM_STATS_INTERVAL", 15.0)
        threading.Thread(target=_keep_stats, args=arguments, name="mem-stats", daemon=True).start()


def _positive(variable: str, default: _Number) -> _Number:
    """Return the variable as a positive number of the default's type, or the default if unset."""
    text = os.environ.get(variable, "").strip()
    try:
        value = type(default)(text or default)
    except ValueError:
        value = 0
    if not 0 < value < math.inf:
        kind = "number"
        if isinstance(default, int):
            kind = "whole number"
        raise ValueError(f"{variable}={text!r} is not a positive {kind}. Unset it for {default:g}.")
    return value


def _start_trace(folder: Path, entries: int) -> None:
    is_first = True

    def observe(device: int, wanted: int, allowed: int, free: int) -> None:
        nonlocal is_first
        logger.error(
            "Out of memory on device %d: %d bytes wanted, %d free, %d allowed in all.",
            device,
            wanted,
            free,
            allowed,
            stack_info=True,
        )
        if is_first:
            is_first = False
            _dump_snapshot(folder / f"mem-snapshot-pid{os.getpid()}.pickle")

    try:
        torch.cuda.memory._record_memory_history(max_entries=entries)
        torch._C._cuda_attach_out_of_memory_observer(observe)
    except Exception as error:  # These calls are private, and not every allocator has them.
        logger.warning("TORCH_MEM_TRACE_DIR has no effect, as torch cannot trace: %s", error)


def _dump_snapshot(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.cuda.memory._dump_snapshot(str(path))
    except Exception as error:  # If raised, it would hide the out-of-memory error.
        logger.warning("Could not write %s: %s", path, error)
    else:
        logger.error("Wrote the allocator's history to %s.", path)


def _keep_stats(device: "torch.device", folder: Path, interval: float) -> None:
    path = folder / f"mem-stats-pid{os.getpid()}.json"
    failing = False
    while True:
        try:
            _write_stats(device, path)
            failing = False
        except (OSError, RuntimeError) as error:
            if not failing:
                logger.warning("Could not write %s, and will keep trying: %s", path, error)
            failing = True
        time.sleep(interval)


def _write_stats(device: "torch.device", path: Path) -> None:
    free, total = torch.cuda.mem_get_info(device)
    stats = {
        "pid": os.getpid(),
        "ts": time.time(),
        "allocated": torch.cuda.memory_allocated(device),
        "reserved": torch.cuda.memory_reserved(device),
        "max_reserved": torch.cuda.max_memory_reserved(device),
        "device_free": free,
        "device_total": total,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(stats))
    draft.replace(path)
