"""Refuse at start-up a pinned KV cache size that leaves a step no room."""

import gc
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from vllm._patcher import pinned_kv_attention, pinned_kv_ranks
from vllm.platforms import current_platform

logger = logging.getLogger(__name__)

WARN_ONLY = "PINNED_KV_WARN_ONLY"


@dataclass(frozen=True)
class Profile:
    """One rank's memory, in bytes."""

    room: int  # the most that torch could hold
    limited_by: str
    peak: int  # what it holds at the height of a step, without a KV cache
    graphs: int

    @property
    def bound(self) -> int:
        return max(self.room - self.peak - self.graphs, 0)


def check(worker: Any, pin: int | None, profile_run: Callable[[], None]) -> None:
    """Make vLLM's profile run, and judge the user's pin by it and by steps with attention."""
    # A size from a startup plan was measured, and one beside a count of blocks goes unused.
    if not pin or worker.cache_config.num_gpu_blocks_override is not None:
        profile_run()
        return
    warn_only = _warn_only()
    refusal = _judge(worker, pin, profile_run)
    if refusal and warn_only:
        logger.warning("%s Starting all the same, as %s=1.", refusal, WARN_ONLY)
    elif refusal:
        raise ValueError(f"{refusal} To start all the same, set {WARN_ONLY}=1.")


def _warn_only() -> bool:
    text = os.environ.get(WARN_ONLY, "").strip()
    if text not in ("", "0", "1"):
        raise ValueError(f"{WARN_ONLY}={text!r} is neither 0 nor 1.")
    return text == "1"


def _judge(worker: Any, pin: int, profile_run: Callable[[], None]) -> str | None:
    """Why the pin is refused, if it is. Every rank reaches the same answer."""
    ranks = pinned_kv_ranks.Ranks()
    allocator = _Allocator(worker.device)
    allocator.start_over()
    ranks.run(profile_run)
    peak, graphs = allocator.peak(), 0
    allocator.start_over()
    try:
        cache_bytes = pinned_kv_attention.run_steps(worker, ranks)
    except pinned_kv_ranks.Failed as failure:
        if failure.out_of_memory:
            return _refusal(pin, 0, f"a step runs out of memory with a minimal cache ({failure})")
        logger.warning(
            "Judging the pinned KV cache size without attention or CUDA graphs: %s", failure
        )
    else:
        peak = max(peak, allocator.peak() - cache_bytes)
        graphs = _graph_bytes(worker, ranks)
    finally:
        allocator.start_over()

    mine = Profile(*_room(worker), peak, graphs)
    worst = min(ranks.gather(mine), key=lambda profile: profile.bound)
    account = (
        f"{worst.limited_by} allows {_size(worst.room)}; weights and a step take "
        f"{_size(worst.peak)}, and CUDA graphs {_size(worst.graphs)}"
    )
    if pin > worst.bound:
        return _refusal(pin, worst.bound, account)
    logger.info(
        "The pinned KV cache size, %s, is within the upper bound of %s: %s.",
        *(_size(pin), _size(worst.bound), account),
    )
    return None


class _Allocator:
    def __init__(self, device: "torch.device") -> None:
        self._device = device
        # The device-neutral calls came with torch 2.9.
        is_neutral = hasattr(torch.accelerator, "memory_stats")
        self._calls = torch.accelerator if is_neutral else torch.get_device_module(device)

    def start_over(self) -> None:
        gc.collect()
        self._calls.empty_cache()
        self._calls.reset_peak_memory_stats(self._device)

    def peak(self) -> int:
        """Reserved, not allocated: what the allocator holds is lost to the KV cache too."""
        return int(self._calls.memory_stats(self._device).get("reserved_bytes.all.peak", 0))


def _graph_bytes(worker: Any, ranks: Any) -> int:
    """vLLM's own estimate of what its CUDA graphs will hold."""
    if worker.vllm_config.compilation_config.cudagraph_mode.name == "NONE":
        return 0
    switch = "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS"
    # On ROCm several releases estimate it wrongly, and do not ask for it themselves.
    if current_platform.is_rocm() or os.environ.get(switch) == "0":
        logger.warning("Judging the pinned KV cache size without CUDA graphs.")
        return 0
    try:
        return max(int(ranks.run(worker.model_runner.profile_cudagraph_memory)), 0)
    except pinned_kv_ranks.Failed as failure:
        # Not best effort: it may leave graphs behind that point into a freed cache.
        raise RuntimeError(
            f"Could not measure the CUDA graphs beside the pinned KV cache ({failure}). "
            f"Set {switch}=0 to leave them out."
        ) from failure


def _room(worker: Any) -> tuple[int, str]:
    # vLLM's snapshot knows what is free where memory is unified.
    now = type(worker.init_snapshot)()
    free = now.free_memory + now.torch_memory
    cap = getattr(worker, "memory_cap", 1.0)
    capped = int(cap * now.total_memory)
    return (capped, f"the cap of {cap:g}") if capped < free else (free, "free memory")


def _refusal(pin: int, bound: int, account: str) -> str:
    return (
        f"--kv-cache-memory-bytes is {_size(pin)}, which does not fit: {account}. The largest "
        f"size that the profile admits is {_size(bound)}. That is an upper bound, not a safe "
        "setting: pin less, or lower --max-num-batched-tokens or --max-model-len."
    )


def _size(count: int) -> str:
    return f"{count} bytes ({count / 2**30:.2f} GiB)"
