"""Hold a worker's torch allocator to the share of its device that TORCH_MEM_FRACTION names.

vLLM's objects are typed `Any`, since their classes differ from release to release.
"""

import logging
import math
import os
from typing import Any

logger = logging.getLogger(__name__)

VARIABLE = "TORCH_MEM_FRACTION"
# vLLM budgets this share of the device by default. Under a cap, it becomes a share of the cap.
DEFAULT_UTILIZATION = 0.92
# torch takes a share of 1 for no limit at all.
HIGHEST_LIMIT = 0.999

_capped_worker: Any = None


def configured() -> float | None:
    """Return the cap, or None if the variable is unset or empty."""
    text = os.environ.get(VARIABLE, "").strip()
    if not text:
        return None
    try:
        cap = float(text)
    except ValueError:
        cap = math.nan
    if not 0 < cap <= 1:
        raise ValueError(
            f"{VARIABLE}={text!r} is not a number in (0, 1]. Set it to the share of the device "
            "that this worker may use, such as 0.85, or unset it."
        )
    return cap


def arm(worker: Any) -> None:
    """Cap the worker's device, before anything is allocated there."""
    global _capped_worker
    cap = configured()
    if cap is None:
        return
    # torch is imported late, because `patcher run` also imports this module.
    import torch

    if not worker.cache_config.kv_cache_memory_bytes:
        budget_below(cap, worker.cache_config)
    torch.cuda.set_per_process_memory_fraction(cap, worker.device)
    # The pinned-kv-profiling patch reads the cap from here.
    worker.memory_cap = cap
    _capped_worker = worker
    logger.info("%s: torch may use at most %g of %s.", VARIABLE, cap, worker.device)


def allow_for_unmapped(size: int) -> None:
    """Raise torch's limit by the size of a segment that sleep mode's allocator has unmapped.

    vLLM gives the idle segments of its pools back to the driver without telling torch, which goes
    on counting them. After weights were quantized as they loaded, that can be most of the cap.
    """
    worker = _capped_worker
    if worker is None or worker.memory_cap >= HIGHEST_LIMIT:
        return
    import torch

    total = torch.cuda.mem_get_info(worker.device)[1]
    worker.memory_cap = min(worker.memory_cap + size / total, HIGHEST_LIMIT)
    torch.cuda.set_per_process_memory_fraction(worker.memory_cap, worker.device)


def budget_below(cap: float, cache_config: Any) -> None:
    """Put an unset memory budget below the cap, and refuse one that is not below it.

    vLLM fills its budget with the KV cache, so a step needs room above the budget.
    """
    utilization = cache_config.gpu_memory_utilization
    if utilization is None:
        cache_config.gpu_memory_utilization = cap * DEFAULT_UTILIZATION
        logger.info(
            "gpu_memory_utilization is unset: budgeting %g, below %s=%g.",
            cache_config.gpu_memory_utilization,
            VARIABLE,
            cap,
        )
    elif cap <= utilization:
        raise ValueError(
            f"{VARIABLE}={cap:g} is not above gpu_memory_utilization={utilization:g}, so the KV "
            "cache would leave a step no room under the cap. Lower --gpu-memory-utilization, "
            f"raise {VARIABLE}, or pin the size with --kv-cache-memory-bytes."
        )


def clamp(fraction: float) -> float:
    """Return a limit that vLLM wants to set itself, lowered to the cap if it is above it."""
    return min(fraction, configured() or 1.0)


def extensible_cache_objection() -> str | None:
    """Return why vLLM must turn its extensible KV cache off, or None if it need not."""
    if configured() is None:
        return None
    return f"the driver maps its pages, so {VARIABLE} could not count them"


def plan_factors() -> dict[str, float]:
    """Return what to add to a startup plan's key, so that it is reused only under the same cap."""
    cap = configured()
    if cap is None:
        return {}
    return {VARIABLE: cap}


def variables_in_use() -> set[str]:
    """Return the names of this patch's variables that have a value, for Ray to pass on."""
    names = set()
    for name, value in os.environ.items():
        # An empty value would overwrite one that the worker's own node has set.
        if name.startswith("TORCH_MEM_") and value.strip():
            names.add(name)
    return names
