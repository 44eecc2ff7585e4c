"""The memory of NVIDIA GPUs, from the driver's own library."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import partial

LIBRARY = "libnvidia-ml.so.1"


class _Memory(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_ulonglong) for name in ("total", "free", "used"))


def count() -> int:
    """The number of GPUs: none, without a working driver."""
    number = ctypes.c_uint()
    with suppress(OSError):
        _call("nvmlInit_v2")
        _call("nvmlDeviceGetCount_v2", ctypes.byref(number))
    return number.value


def gauges() -> dict[str, Callable[[], tuple[int, int]]]:
    """The GPUs with memory of their own, as `gpu0`, `gpu1`…. One with unified memory has none."""
    found: dict[str, Callable[[], tuple[int, int]]] = {}
    for index in range(count()):
        with suppress(OSError):
            _memory(index)
            found[f"gpu{index}"] = partial(_memory, index)
    return found


def _memory(index: int) -> tuple[int, int]:
    device, memory = ctypes.c_void_p(), _Memory()
    _call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(device))
    _call("nvmlDeviceGetMemoryInfo", device, ctypes.byref(memory))
    return memory.used, memory.total


def _call(function: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL(LIBRARY), function)(*arguments):
        raise OSError(f"{function} failed with NVML error {status}")
