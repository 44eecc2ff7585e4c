"""The memory of NVIDIA GPUs, from the driver's own library."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import partial

LIBRARY = "libnvidia-ml.so.1"


class _Memory(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_ulonglong) for name in ("total", "free", "used"))


def gauges() -> dict[str, Callable[[], tuple[int, int]]]:
    """The GPUs with memory of their own, as `gpu0`, `gpu1`…. One with unified memory has none."""
    count = ctypes.c_uint()
    try:
        library = ctypes.CDLL(LIBRARY)
        _call(library, "nvmlInit_v2")
        _call(library, "nvmlDeviceGetCount_v2", ctypes.byref(count))
    except OSError:
        return {}
    found: dict[str, Callable[[], tuple[int, int]]] = {}
    for index in range(count.value):
        with suppress(OSError):
            _memory(library, index)
            found[f"gpu{index}"] = partial(_memory, library, index)
    return found


def _memory(library: ctypes.CDLL, index: int) -> tuple[int, int]:
    device, memory = ctypes.c_void_p(), _Memory()
    _call(library, "nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(device))
    _call(library, "nvmlDeviceGetMemoryInfo", device, ctypes.byref(memory))
    return memory.used, memory.total


def _call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(library, function)(*arguments):
        raise OSError(f"{function} failed with NVML error {status}")
