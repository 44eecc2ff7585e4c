"""Read memory pressure from an NVIDIA GPU, from amdgpu, or from the host and its cgroups."""

import ctypes
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path

from patcher.errors import CannotRun

NVML_LIBRARY = "libnvidia-ml.so.1"

Gauge = Callable[[], tuple[int, int]]
"""A gauge returns the bytes in use and the bytes in all, or raises OSError or ValueError."""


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
    used: int
    total: int

    @property
    def pressure(self) -> float:
        return self.used / self.total

    def __str__(self) -> str:
        return f"{self.gauge} is at {self.pressure:.1%} of {self.total / 2**30:.1f} GiB"


@dataclass(frozen=True)
class Source:
    """The gauges that are watched, by name."""

    kind: Kind
    gauges: Mapping[str, Gauge]

    def read(self) -> Reading:
        """Return the reading of the fullest gauge."""
        readings = [_read(name, gauge) for name, gauge in self.gauges.items()]
        return max(readings, key=lambda reading: reading.pressure)

    def __str__(self) -> str:
        return f"{self.kind.value} ({', '.join(self.gauges)})"


def find_source(kind: Kind, card: str | None, root: Path) -> Source:
    """Return the source asked for, or the first that this machine has. `root` holds /sys, /proc."""
    if kind is Kind.host and card is not None:
        raise CannotRun("--source host has no cards. Leave out --card.")
    cards: list[str] = []
    for candidate, find in ((Kind.nvidia, nvidia_gauges), (Kind.amdgpu, partial(_amdgpu, root))):
        if kind not in (Kind.auto, candidate):
            continue
        gauges = find()
        if card is None and gauges:
            return Source(candidate, gauges)
        if card in gauges:
            return Source(candidate, {card: gauges[card]})
        cards += gauges
    if card is None and kind in (Kind.auto, Kind.host):
        return Source(Kind.host, _host_gauges(root))
    if cards:
        raise CannotRun(f"There is no card {card!r}. --card takes {', '.join(cards)}.")
    wanted = kind.value
    if card:
        wanted = "such"
    raise CannotRun(
        f"Found no {wanted} card that reports its memory, under {root / 'sys/class/drm'} or "
        "through NVML. For unified memory, or with no GPU, use `--source host` and no --card."
    )


def _read(name: str, gauge: Gauge) -> Reading:
    try:
        used, total = gauge()
    except (OSError, ValueError) as error:
        raise Unreadable(f"Cannot read {name}: {error}") from error
    if total <= 0:
        raise Unreadable(f"Cannot read {name}: it reports a total of {total} bytes")
    return Reading(name, used, total)


def nvidia_count() -> int:
    """Return the number of NVIDIA GPUs, which is 0 without a working driver."""
    count = ctypes.c_uint()
    with suppress(OSError):
        _call_nvml("nvmlInit_v2")
        _call_nvml("nvmlDeviceGetCount_v2", ctypes.byref(count))
    return count.value


def nvidia_gauges() -> dict[str, Gauge]:
    """Return a gauge for each NVIDIA GPU that has memory of its own."""
    gauges: dict[str, Gauge] = {}
    for index in range(nvidia_count()):
        with suppress(OSError):
            _read_nvidia(index)
            gauges[f"gpu{index}"] = partial(_read_nvidia, index)
    return gauges


def _read_nvidia(index: int) -> tuple[int, int]:
    device = ctypes.c_void_p()
    _call_nvml("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(device))
    memory = (ctypes.c_ulonglong * 3)()
    _call_nvml("nvmlDeviceGetMemoryInfo", device, memory)
    total, _free, used = memory
    return used, total


def _call_nvml(function: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL(NVML_LIBRARY), function)(*arguments):
        raise OSError(f"{function} failed with NVML error {status}")


def _amdgpu(root: Path) -> dict[str, Gauge]:
    gauges: dict[str, Gauge] = {}
    for file in sorted(root.glob("sys/class/drm/card*/device/mem_info_gtt_total")):
        device = file.parent
        gauges[device.parent.name] = partial(_read_gtt, device)
    return gauges


def _read_gtt(device: Path) -> tuple[int, int]:
    return _number(device / "mem_info_gtt_used"), _number(device / "mem_info_gtt_total")


@dataclass(frozen=True)
class _CgroupFiles:
    """Where one version of cgroups keeps its figures."""

    mount: str
    limit: str
    usage: str
    cold_cache: str
    """This is the entry of memory.stat that the kernel reclaims first."""


_CGROUP_V2 = _CgroupFiles("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
_CGROUP_V1 = _CgroupFiles(
    "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
)


def _host_gauges(root: Path) -> dict[str, Gauge]:
    """Return gauges for the host, and for each cgroup with a limit that this process is in."""
    gauges: dict[str, Gauge] = {"host memory": partial(_read_meminfo, root / "proc/meminfo")}
    membership = root / "proc/self/cgroup"
    if not membership.is_file():
        return gauges
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            files = _CGROUP_V2
        elif "memory" in controllers.split(","):
            files = _CGROUP_V1
        else:
            continue
        for group in (Path(path), *Path(path).parents):
            folder = root / files.mount / group.relative_to("/")
            if _has_limit(folder / files.limit):
                gauges[f"cgroup {group}"] = partial(_read_cgroup, folder, files)
    return gauges


def _has_limit(file: Path) -> bool:
    if not file.is_file():
        return False
    # For "no limit", version 2 says `max` and version 1 gives a number near 2**63.
    text = file.read_text().strip()
    return text.isdigit() and int(text) < 2**62


def _read_meminfo(file: Path) -> tuple[int, int]:
    total = _entry(file, "MemTotal:") * 1024
    return total - _entry(file, "MemAvailable:") * 1024, total


def _read_cgroup(folder: Path, files: _CgroupFiles) -> tuple[int, int]:
    used = _number(folder / files.usage) - _entry(folder / "memory.stat", files.cold_cache)
    return used, _number(folder / files.limit)


def _number(file: Path) -> int:
    return int(file.read_text())


def _entry(file: Path, key: str) -> int:
    """Return the number on the line of a file that starts with `key`."""
    for line in file.read_text().splitlines():
        if line.startswith(f"{key} "):
            return int(line.split()[1])
    raise ValueError(f"{file} has no {key.rstrip(':')}")
