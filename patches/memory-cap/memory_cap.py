"""Hold a worker's torch allocator to the share of its device that TORCH_MEM_FRACTION names."""

import logging
import math
import os
from typing import Any

logger = logging.getLogger(__name__)

VARIABLE = "TORCH_MEM_FRACTION"
# vLLM's own default share of a device, here taken of the cap.
DEFAULT_UTILIZATION = 0.92


def configured() -> float | None:
    """The cap, or None where the variable is unset or empty."""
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
    cap = configured()
    if cap is None:
        return
    import torch  # only here, as `patcher run` reads this module too

    if not worker.cache_config.kv_cache_memory_bytes:
        budget_below(cap, worker.cache_config)
    torch.cuda.set_per_process_memory_fraction(cap, worker.device)
    # For pinned-kv-profiling, which must make no CUDA-only call.
    worker.memory_cap = cap
    logger.info("%s: torch may use at most %g of %s.", VARIABLE, cap, worker.device)


def budget_below(cap: float, cache_config: Any) -> None:
    """vLLM fills its budget with the KV cache, so the budget has to end short of the cap."""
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
    """A limit that vLLM sets itself may lower the cap, and never raise it."""
    return min(fraction, configured() or 1.0)


def extensible_cache_objection() -> str | None:
    """Why vLLM must turn its extensible KV cache off, if it must."""
    if configured() is None:
        return None
    return f"the driver maps its pages, so {VARIABLE} could not count them"


def plan_factors() -> dict[str, float]:
    """What sets a startup plan apart from one that was saved under another cap, or none."""
    cap = configured()
    return {} if cap is None else {VARIABLE: cap}
