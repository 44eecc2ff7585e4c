"""Correct vLLM's memory profile when something else has released memory during start-up.

vLLM takes the drop in free memory for its own use. What another process releases meanwhile hides
as much of that use. But the worker cannot be using less than its own tensors take.
"""

import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.utils.mem_utils import MemoryProfilingResult
    from vllm.v1.worker.gpu_worker import Worker

logger = logging.getLogger(__name__)


def count_what_torch_holds(worker: "Worker", profile: "MemoryProfilingResult") -> None:
    """Raise the measured use of memory to what torch holds, if it came out lower."""
    # The worker's copy of the figure is where vLLM's hint for a pinned cache size comes from.
    if hasattr(profile, "total_consumed"):  # From 0.27 on.
        after, before = profile.after_profile, profile.before_create
        held = after.torch_allocated - before.torch_allocated  # type: ignore[unused-ignore]
        hidden = max(held - profile.total_consumed, 0)
        profile.total_consumed += hidden
        worker.total_consumed = profile.total_consumed
    else:
        hidden = max(-profile.non_torch_increase, 0)
        profile.non_torch_increase += hidden
        worker.non_torch_memory = profile.non_torch_increase
    profile.non_kv_cache_memory += hidden

    if hidden:
        logger.warning(
            "At least %.1f MiB of memory was released by something else during start-up. The KV "
            "cache is sized from what torch holds, and memory outside torch is not counted. If "
            "the engine runs out of memory, lower --gpu-memory-utilization.",
            hidden / 2**20,
        )
