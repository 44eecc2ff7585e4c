"""Check at start-up that a pinned KV cache size leaves a step enough memory.

`pinned_kv_profile` measures each rank. This module judges the pinned size by those measurements.
vLLM's objects are typed `Any`, since their classes differ from release to release.
"""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

from vllm._patcher.pinned_kv_profile import Profile, measure
from vllm._patcher.pinned_kv_ranks import ADVICE, Ranks
from vllm.distributed import get_pp_group

logger = logging.getLogger(__name__)

SKIP = "PINNED_KV_SKIP"
WARN_ONLY = "PINNED_KV_WARN_ONLY"


def check(worker: Any, pin: int | None, profile_run: Callable[[], None]) -> None:
    """Make vLLM's own profile run, and then measure whether the user's pinned size fits."""
    # vLLM ignores the pinned size when it is also given a count of blocks.
    if not pin or worker.cache_config.num_gpu_blocks_override is not None or _is_on(SKIP):
        profile_run()
        return
    warn_only = _is_on(WARN_ONLY)
    ranks = Ranks(get_pp_group().rank_in_group)
    everyone_came = ranks.roll_call()
    # This run is not measured: it may compile the model, which takes far more than a step does.
    profile_run()
    if not everyone_came:
        logger.warning(
            "Not checking the pinned KV cache size: not every rank came to the check in time. "
            "Give every node the same patches, --kv-cache-memory-bytes and %s.",
            SKIP,
        )
        return

    started = time.monotonic()
    try:
        mine = measure(worker, ranks, profile_run)
        profiles = ranks.gather(mine)
    except Exception as error:
        # Unpatched vLLM makes none of these steps, so the user must learn how to leave them out.
        raise RuntimeError(f"Could not check the pinned KV cache size: {error} {ADVICE}") from error
    logger.info(
        "Checking the pinned KV cache size took %.1f seconds. %s=1 leaves the check out.",
        time.monotonic() - started,
        SKIP,
    )

    refusal = _refusal(pin, profiles)
    if refusal and not warn_only:
        raise ValueError(f"{refusal} To start all the same, set {WARN_ONLY}=1.")
    if refusal:
        logger.warning("%s Starting all the same, as %s=1.", refusal, WARN_ONLY)
        return
    _report_estimate(pin, profiles)
    charge = int(pin * _share(mine, profiles))
    worker.pinned_kv_spare_bytes = mine.estimated_cache_bytes - charge


def check_graphs(worker: Any, graph_bytes: int | None) -> None:
    """Warn if the CUDA graphs that vLLM has just captured took memory that a step needs."""
    spare_bytes = getattr(worker, "pinned_kv_spare_bytes", None)
    if spare_bytes is None or not graph_bytes:
        return
    # A size that was too large even without the graphs has had its warning.
    if 0 <= spare_bytes < graph_bytes:
        logger.warning(
            "The pinned KV cache size may not fit: CUDA graphs took %s, and only %s were spare. "
            "If the server runs out of memory, lower --kv-cache-memory-bytes by the difference.",
            _size(graph_bytes),
            _size(spare_bytes),
        )


def _is_on(variable: str) -> bool:
    text = os.environ.get(variable, "").strip()
    if text not in ("", "0", "1"):
        raise ValueError(f"{variable}={text!r} is neither 0 nor 1.")
    return text == "1"


def _has_one_layer_kind(profiles: list[Profile]) -> bool:
    kinds: set[str] = set()
    for profile in profiles:
        kinds.update(profile.layer_kinds)
    return len(kinds) == 1


def _share(profile: Profile, profiles: list[Profile]) -> float:
    """Return the share of the pinned size that one rank allocates, or 1 if that is not known.

    Every rank gets the same number of blocks, so a pipeline stage with fewer layers takes less.
    With several kinds of layer, the share depends on how vLLM will group them.
    """
    if not profile.block_bytes or not _has_one_layer_kind(profiles):
        return 1.0
    largest_block = max(other.block_bytes for other in profiles)
    return float(profile.block_bytes / largest_block)


def _refusal(pin: int, profiles: list[Profile]) -> str | None:
    """Return why the size is certain not to fit, or None. Every rank gets the same answer."""

    def bound(profile: Profile) -> int:
        return int(profile.most_cache_bytes / _share(profile, profiles))

    with_cache = [profile for profile in profiles if profile.block_bytes]
    if not with_cache:
        return None
    is_pipeline = any(profile.stage for profile in profiles)
    if is_pipeline and not _has_one_layer_kind(profiles):
        # Some stage allocates the whole size, and it may be the one with the most room.
        deciding = max(with_cache, key=bound)
    else:
        deciding = min(with_cache, key=bound)
    # vLLM rounds the size down to whole blocks.
    largest_block = max(profile.block_bytes for profile in profiles)
    if pin <= bound(deciding) + largest_block:
        return None
    return (
        f"--kv-cache-memory-bytes is {_size(pin)}, which does not fit: {deciding.room.source} "
        f"allows {_size(deciding.room.total)}, and {deciding.need.source} take at least "
        f"{_size(deciding.need.total)}. The largest size that the profile admits is "
        f"{_size(bound(deciding))}. That is an upper bound, not a safe setting: pin less, or "
        "lower --max-num-batched-tokens or --max-model-len."
    )


def _report_estimate(pin: int, profiles: list[Profile]) -> None:
    """Log whether the size also fits by the cautious estimate, with a warning if it does not."""

    def bound(profile: Profile) -> int:
        return int(profile.estimated_cache_bytes / _share(profile, profiles))

    tightest = min(profiles, key=bound)
    account = (
        f"{tightest.cautious_room.source} allows {_size(tightest.cautious_room.total)}; "
        f"weights and a step take {_size(tightest.peak)}"
    )
    if pin > bound(tightest):
        logger.warning(
            "The pinned KV cache size, %s, may not fit: %s. If the server runs out of memory, "
            "lower --kv-cache-memory-bytes to less than %s.",
            _size(pin),
            account,
            _size(bound(tightest)),
        )
    else:
        logger.info(
            "The pinned KV cache size, %s, is within the upper bound of %s: %s.",
            _size(pin),
            _size(bound(tightest)),
            account,
        )


def _size(count: int) -> str:
    return f"{count} bytes ({count / 2**30:.2f} GiB)"
