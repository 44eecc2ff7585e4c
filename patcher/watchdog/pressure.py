"""Read memory pressure from an NVIDIA GPU, from amdgpu, or from the host and its cgroups."""

import ctypes
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import Path

from patcher.errors import CannotRun

NVML_LIBRARY = "libnvidia-ml.so.1"
NVML_NOT_SUPPORTED = 3
HOST_MEMORY = "host memory"

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])i?)?B?", re.IGNORECASE)
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}

_LARGEST_CARVE_OUT = 2 * 2**30
"""An APU's small VRAM is nearly full even at rest, since what does not fit goes to GTT."""


class Kind(str, Enum):
    """The values of `--source`."""

    auto = "auto"
    nvidia = "nvidia"
    amdgpu = "amdgpu"
    host = "host"


class Unreadable(CannotRun):
    """A gauge gave no reading."""


@dataclass(frozen=True)
class Reading:
    gauge: str
    kind: Kind
    used: int
    total: int

    @property
    def pressure(self) -> float:
        return self.used / self.total

    @property
    def available(self) -> int:
        return max(self.total - self.used, 0)

    def __str__(self) -> str:
        return f"{self.gauge} is at {self.pressure:.1%} of {self.total / 2**30:.1f} GiB"


@dataclass(frozen=True)
class Gauge:
    """One pool of memory: the host's, a cgroup's, or a card's."""

    name: str
    kind: Kind
    measure: Callable[[], tuple[int, int]]
    """This returns the bytes in use and the bytes in all, or raises OSError or ValueError."""

    def read(self) -> Reading:
        try:
            used, total = self.measure()
        except (OSError, ValueError) as error:
            raise Unreadable(f"Cannot read {self.name}: {error}") from error
        if total <= 0:
            raise Unreadable(f"Cannot read {self.name}: it reports a total of {total} bytes")
        return Reading(self.name, self.kind, used, total)


def read_all(gauges: Sequence[Gauge], warn: Callable[[str], None]) -> list[Reading]:
    """Return the readings, and warn of each gauge that gives none. At least one must give one."""
    readings = []
    errors = []
    for gauge in gauges:
        try:
            readings.append(gauge.read())
        except Unreadable as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    for failure in errors:
        warn(str(failure))
    return readings


def parse_size(text: str, setting: str) -> int:
    """Return the bytes in a size such as `4G`. Units are powers of 1024, as they are for Docker."""
    if match := _SIZE.fullmatch(text.strip()):
        size = int(float(match[1]) * _UNITS[(match[2] or "").upper()])
        # A small number with no unit was surely not meant as bytes.
        if size >= 2**20 or float(match[1]) == 0:
            return size
    raise CannotRun(f"{setting} takes a size of 1M or more, such as 4G or 512M, not {text!r}.")


def format_size(size: int) -> str:
    if size < 2**30:
        return f"{size / 2**20:.0f} MiB"
    return f"{size / 2**30:.2f} GiB"


def find_gauges(kind: Kind, card: str | None, root: Path) -> list[Gauge]:
    """Return the gauges that `--source` and `--card` name. `root` holds /sys and /proc."""
    if kind is Kind.host:
        if card is not None:
            raise CannotRun("--source host has no cards. Leave out --card.")
        return host_gauges(root)

    cards: dict[str, list[Gauge]] = {}
    if kind in (Kind.auto, Kind.nvidia):
        cards |= {gauge.name: [gauge] for gauge in nvidia_gauges()}
    if kind in (Kind.auto, Kind.amdgpu):
        cards |= _amdgpu_cards(root)
    if card is not None and card in cards:
        return cards[card]
    if card is not None and cards:
        raise CannotRun(f"There is no card {card!r}. --card takes {', '.join(cards)}.")

    gauges = list(chain.from_iterable(cards.values()))
    if kind is Kind.auto and card is None:
        gauges += host_gauges(root)
    if not gauges:
        raise CannotRun(
            f"Found no such card that reports its memory, under {root / 'sys/class/drm'} or "
            "through NVML. For unified memory, or with no GPU, use `--source host` and no --card."
        )
    return gauges


def nvidia_count() -> int:
    """Return the number of NVIDIA GPUs, which is 0 without a working driver."""
    count = ctypes.c_uint()
    with suppress(OSError):
        _call_nvml("nvmlInit_v2")
        _call_nvml("nvmlDeviceGetCount_v2", ctypes.byref(count))
    return count.value


def nvidia_gauges() -> list[Gauge]:
    """Return a gauge for each NVIDIA GPU that has memory of its own."""
    gauges = []
    for index in range(nvidia_count()):
        with suppress(OSError):
            _read_nvidia(index)
            gauges.append(Gauge(f"gpu{index}", Kind.nvidia, partial(_read_nvidia, index)))
    return gauges


def has_nvidia_gpu_without_memory() -> bool:
    """Return whether an NVIDIA GPU says that it has no memory of its own to report.

    Any other error says nothing of the kind: a GPU that MIG has split answers "no permission".
    """
    for index in range(nvidia_count()):
        try:
            _read_nvidia(index)
        except OSError as error:
            if isinstance(error, _NvmlError) and error.status == NVML_NOT_SUPPORTED:
                return True
    return False


def _read_nvidia(index: int) -> tuple[int, int]:
    device = ctypes.c_void_p()
    _call_nvml("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(device))
    memory = (ctypes.c_ulonglong * 3)()
    _call_nvml("nvmlDeviceGetMemoryInfo", device, memory)
    total, _free, used = memory
    return used, total


class _NvmlError(OSError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} failed with NVML error {status}")
        self.status = status


def _call_nvml(function: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL(NVML_LIBRARY), function)(*arguments):
        raise _NvmlError(function, status)


def _amdgpu_cards(root: Path) -> dict[str, list[Gauge]]:
    """Return the gauges of each card: its GTT, which is host memory, and its VRAM."""
    cards = {}
    for file in sorted(root.glob("sys/class/drm/card*/device/mem_info_gtt_total")):
        device = file.parent
        card = device.parent.name
        cards[card] = [Gauge(card, Kind.amdgpu, partial(_read_amdgpu, device, "gtt"))]
        vram = Gauge(f"{card} VRAM", Kind.amdgpu, partial(_read_amdgpu, device, "vram"))
        with suppress(Unreadable):
            if vram.read().total > _LARGEST_CARVE_OUT:
                cards[card].append(vram)
    return cards


def _read_amdgpu(device: Path, pool: str) -> tuple[int, int]:
    return _number(device / f"mem_info_{pool}_used"), _number(device / f"mem_info_{pool}_total")


def host_gauges(root: Path, *, all_cache_is_free: bool = False) -> list[Gauge]:
    """Return gauges for the host, and for each cgroup with a limit that this process is in.

    A cgroup's inactive file cache counts as free. With `all_cache_is_free` the active one does too.
    """
    gauges = [Gauge(HOST_MEMORY, Kind.host, partial(_read_meminfo, root / "proc/meminfo"))]
    membership = root / "proc/self/cgroup"
    if not membership.is_file():
        return gauges
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 of cgroups has one hierarchy, whose line names no controllers.
        if not controllers:
            mount, usage = "sys/fs/cgroup", "memory.current"
            # Above memory.high nothing is killed, but every allocation stalls.
            limits = {"memory.max": "", "memory.high": " (memory.high)"}
            caches = ["inactive_file", "active_file"]
        elif "memory" in controllers.split(","):
            mount, usage = "sys/fs/cgroup/memory", "memory.usage_in_bytes"
            limits = {"memory.limit_in_bytes": ""}
            caches = ["total_inactive_file", "total_active_file"]
        else:
            continue
        if not all_cache_is_free:
            caches.pop()
        for group in (Path(path), *Path(path).parents):
            folder = root / mount / group.relative_to("/")
            for limit, label in limits.items():
                if _has_limit(folder / limit):
                    files = (folder / limit, folder / usage, folder / "memory.stat")
                    measure = partial(_read_cgroup, *files, caches)
                    gauges.append(Gauge(f"cgroup {group}{label}", Kind.host, measure))
    return gauges


def _has_limit(file: Path) -> bool:
    if not file.is_file():
        return False
    # For "no limit", version 2 says `max` and version 1 gives a number near 2**63.
    text = file.read_text().strip()
    return text.isdigit() and int(text) < 2**62


def _read_meminfo(file: Path) -> tuple[int, int]:
    text = _contents(file)
    total = _entry(text, "MemTotal")
    available = _entry(text, "MemAvailable")
    if total is None or available is None:
        raise ValueError(f"{file} lacks MemTotal or MemAvailable")
    # MemAvailable counts the free pages of the contiguous memory allocator. The kernel lends those
    # only to what it can move again, which memory that a GPU has pinned is not.
    available -= _entry(text, "CmaFree") or 0
    return (total - available) * 1024, total * 1024


def _read_cgroup(limit: Path, usage: Path, stat: Path, caches: list[str]) -> tuple[int, int]:
    text = _contents(stat)
    cached = sum(_entry(text, cache) or 0 for cache in caches)
    return _number(usage) - cached, _number(limit)


def _contents(file: Path) -> bytes:
    # The guard reads many times a second, and Path.read_text costs several times as much.
    descriptor = os.open(file, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384)
    finally:
        os.close(descriptor)


def _number(file: Path) -> int:
    return int(_contents(file))


def _entry(text: bytes, key: str) -> int | None:
    """Return the number on the line that starts with `key`, or None if there is no such line."""
    match = re.search(rf"\n{key}:?\s+(\d+)".encode(), b"\n" + text)
    if match is None:
        return None
    return int(match[1])
