"""Read how much memory torch holds on a worker's device, and how much it could hold."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil  # type: ignore[import-untyped]
import torch
from vllm.platforms import current_platform

# Where the GPU shares the host's memory, this share of it should stay free for the host.
HOST_RESERVE = 0.05


@dataclass(frozen=True)
class Amount:
    """A number of bytes, and the words that tell a user where the number comes from."""

    total: int
    source: str


class Memory:
    """The memory of one worker's device."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._device = worker.device
        # The device-neutral calls came with torch 2.9.
        if hasattr(torch.accelerator, "memory_stats"):
            self._allocator = torch.accelerator
        else:
            self._allocator = torch.get_device_module(self._device)

    def reset_peaks(self) -> None:
        """Give unused memory back to the device, and start measuring the peaks afresh."""
        gc.collect()
        self._allocator.empty_cache()
        self._allocator.reset_peak_memory_stats(self._device)

    def live_peak(self) -> int:
        """Return the most bytes that tensors took at once. No allocator could do with less."""
        return self._statistic("allocated_bytes.all.peak")

    def reserved_peak(self) -> int:
        """Return the most bytes that torch held, including idle ones that it could give back."""
        return self._statistic("reserved_bytes.all.peak")

    def failed_allocations(self) -> int:
        """Return how many times torch's allocator has run out of memory."""
        return self._statistic("num_ooms")

    def room(self) -> Amount:
        """Return the most that torch could hold."""
        return self._room(host_reserve=0.0)

    def cautious_room(self) -> Amount:
        """Return the most that torch could hold while the host keeps its reserve."""
        if self._is_unified():
            return self._room(HOST_RESERVE)
        return self.room()

    @contextlib.contextmanager
    def sparing_the_host(self) -> Iterator[None]:
        """Hold torch to the cautious room, where taking more could hang the host."""
        if not self._is_unified() or self._device.type != "cuda":
            yield
            return
        before = torch.cuda.get_per_process_memory_fraction(self._device)
        fraction = self.cautious_room().total / self._snapshot().total_memory
        torch.cuda.set_per_process_memory_fraction(min(fraction, before), self._device)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(before, self._device)

    def _statistic(self, name: str) -> int:
        return int(self._allocator.memory_stats(self._device).get(name, 0))

    def _snapshot(self) -> Any:
        # The class of vLLM's snapshot has moved between modules.
        return type(self._worker.init_snapshot)()

    def _is_unified(self) -> bool:
        # The class is asked, since a platform logs a warning for each name that it lacks.
        if is_integrated := getattr(type(current_platform), "is_integrated_gpu", None):
            return bool(is_integrated(self._device.index))
        if self._device.type != "cuda":
            return False
        return bool(torch.cuda.get_device_properties(self._device).is_integrated)

    def _room(self, host_reserve: float) -> Amount:
        now = self._snapshot()
        free = now.free_memory
        if self._is_unified():
            # Some releases do not count the page cache, which an allocation can reclaim.
            free = max(free, psutil.virtual_memory().available)
        total = max(free + now.torch_memory - int(host_reserve * now.total_memory), 0)
        cap = getattr(self._worker, "memory_cap", 1.0)  # The memory-cap patch sets this.
        capped = int(cap * now.total_memory)
        if capped < total:
            return Amount(capped, f"the cap of {cap:g}")
        if host_reserve:
            return Amount(total, f"free memory, less {host_reserve:.0%} for the host,")
        return Amount(total, "free memory")
