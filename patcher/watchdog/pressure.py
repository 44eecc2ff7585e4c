"""Where memory pressure is read: amdgpu's GTT, an NVIDIA GPU, or the host."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path

from patcher.errors import CannotRun
from patcher.watchdog import nvml

Gauge = Callable[[], tuple[int, int]]
"""Returns the bytes in use and the bytes in all. Raises OSError or ValueError."""

# Mount point, limit, usage, and the entry of memory.stat that the kernel reclaims first.
_CGROUP_V2 = ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
_CGROUP_V1 = (
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
)


class Kind(str, Enum):
    """The values of `--source`, in the order in which `auto` tries them."""

    auto = "auto"
    nvidia = "nvidia"
    amdgpu = "amdgpu"
    host = "host"


class Unreadable(CannotRun):
    """A source gave no reading."""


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
    kind: Kind
    gauges: Mapping[str, Gauge]

    def read(self) -> Reading:
        """The fullest gauge."""
        readings = [_read(name, gauge) for name, gauge in self.gauges.items()]
        return max(readings, key=lambda reading: reading.pressure)

    def __str__(self) -> str:
        return f"{self.kind.value} ({', '.join(self.gauges)})"


def find_source(kind: Kind, card: str | None, root: Path) -> Source:
    """The source asked for, or the first that this machine has. `root` holds /sys and /proc."""
    finders: dict[Kind, Callable[[], dict[str, Gauge]]] = {
        Kind.nvidia: nvml.gauges,
        Kind.amdgpu: partial(_amdgpu_gauges, root),
        Kind.host: partial(_host_gauges, root),
    }
    if kind is Kind.host and card is not None:
        raise CannotRun("--source host has no cards. Leave out --card.")
    cards = []
    for candidate in finders if kind is Kind.auto else [kind]:
        gauges = finders[candidate]()
        if card is None and gauges:
            return Source(candidate, gauges)
        if candidate is not Kind.host:
            cards += list(gauges)
            if card in gauges:
                return Source(candidate, {card: gauges[card]})
    if cards:
        raise CannotRun(f"There is no card {card!r}. --card takes {', '.join(cards)}.")
    raise CannotRun(
        f"Found no {'such' if card else kind.value} card that reports its memory, under "
        f"{root / 'sys/class/drm'} or through NVML. For unified memory, or with no GPU, use "
        "`--source host` and no --card."
    )


def _read(name: str, gauge: Gauge) -> Reading:
    try:
        used, total = gauge()
    except (OSError, ValueError) as error:
        raise Unreadable(f"Cannot read {name}: {error}") from error
    if total <= 0:
        raise Unreadable(f"Cannot read {name}: it reports a total of {total} bytes")
    return Reading(name, used, total)


def _amdgpu_gauges(root: Path) -> dict[str, Gauge]:
    totals = sorted(root.glob("sys/class/drm/card*/device/mem_info_gtt_total"))
    return {total.parents[1].name: partial(_gtt, total.parent) for total in totals}


def _gtt(device: Path) -> tuple[int, int]:
    return _number(device / "mem_info_gtt_used"), _number(device / "mem_info_gtt_total")


def _host_gauges(root: Path) -> dict[str, Gauge]:
    return {"host memory": partial(_meminfo, root / "proc/meminfo"), **dict(_cgroup_gauges(root))}


def _meminfo(file: Path) -> tuple[int, int]:
    total = _entry(file, "MemTotal:") * 1024
    return total - _entry(file, "MemAvailable:") * 1024, total


def _cgroup_gauges(root: Path) -> Iterator[tuple[str, Gauge]]:
    """This process's memory cgroup and its ancestors, where they have a limit."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.is_file() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, usage, cache = _CGROUP_V1 if controllers else _CGROUP_V2
        for group in (Path(path), *Path(path).parents):
            folder = root / mount / group.relative_to("/")
            if _is_limit(folder / limit):
                yield f"cgroup {group}", partial(_cgroup, folder, limit, usage, cache)


def _is_limit(file: Path) -> bool:
    # For "no limit", version 2 says `max` and version 1 gives a number near 2**63.
    text = file.read_text().strip() if file.is_file() else ""
    return text.isdigit() and int(text) < 2**62


def _cgroup(folder: Path, limit: str, usage: str, cache: str) -> tuple[int, int]:
    return _number(folder / usage) - _entry(folder / "memory.stat", cache), _number(folder / limit)


def _number(file: Path) -> int:
    return int(file.read_text())


def _entry(file: Path, key: str) -> int:
    for line in file.read_text().splitlines():
        if line.startswith(f"{key} "):
            return int(line.split()[1])
    raise ValueError(f"{file} has no {key.rstrip(':')}")
