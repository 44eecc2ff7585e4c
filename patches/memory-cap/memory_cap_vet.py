"""Refuse a cap that would not hold or would stop the worker, and warn of a starved host."""

import re
from types import SimpleNamespace

from memory_cap import VARIABLE, budget_below, configured

from patcher.launch.host import has_unified_memory
from patcher.launch.rules import Launch

# A host whose GPU takes more than this share of their common memory may hang.
MOST_OF_UNIFIED_MEMORY = 0.85

_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kKmMgGtT]?)")
_DEFAULT_UTILIZATION = re.compile(
    rb"^    gpu_memory_utilization: float = (?:Field\(default=)?([\d.]+)", re.M
)


def vet(launch: Launch) -> None:
    try:
        cap = configured()
    except ValueError as error:
        launch.refuse(str(error))
        return
    is_pinned = launch.flags.value("--kv-cache-memory-bytes") not in (None, "", "None", "0")
    utilization = _utilization(launch)
    if is_pinned:
        _warn_of_large_pin(launch)
    if cap is None:
        _warn_of_no_limit(launch)
        if not is_pinned:
            _warn_of_starving(launch, utilization or 1.0, "the utilization")
        return
    if launch.left_out:
        launch.refuse(
            f"{VARIABLE} is set, but the patch is left out, so nothing would enforce it. "
            "Switch the patch on, or unset the variable."
        )
    elif not is_pinned:
        try:
            budget_below(cap, SimpleNamespace(gpu_memory_utilization=utilization))
        except ValueError as error:
            launch.refuse(str(error))
    _warn_of_starving(launch, cap, VARIABLE)


def _utilization(launch: Launch) -> float | None:
    """Return the utilization that the worker will see. From 0.34 it is None unless given."""
    try:
        return float(launch.flags.value("--gpu-memory-utilization") or "")
    except ValueError:
        source = launch.target.read("vllm/config/cache.py") or b""
    default = _DEFAULT_UTILIZATION.search(source)
    if default is None:
        return None
    return float(default[1])


def _warn_of_starving(launch: Launch, share: float, setting: str) -> None:
    if MOST_OF_UNIFIED_MEMORY < share <= 1 and has_unified_memory():
        launch.warn(
            f"with {setting} at {share:g}, vLLM can leave this unified-memory host {1 - share:.0%} "
            f"of its memory, and under {1 - MOST_OF_UNIFIED_MEMORY:.0%} it may hang. "
            f"Try --gpu-memory-utilization 0.80 with {VARIABLE}={MOST_OF_UNIFIED_MEMORY}."
        )


def _warn_of_no_limit(launch: Launch) -> None:
    if launch.min_available is None and has_unified_memory():
        launch.warn(
            "with no cap and no floor, one long prompt can hang this unified-memory host. "
            f"Set {VARIABLE}={MOST_OF_UNIFIED_MEMORY}, and give `patcher run` --min-available 4G."
        )


def _warn_of_large_pin(launch: Launch) -> None:
    size = _SIZE.fullmatch((launch.flags.value("--kv-cache-memory-bytes") or "").strip())
    host = launch.host_memory
    if size is None or host is None or not has_unified_memory():
        return
    # For vLLM, `g` is a power of 1000 and `G` one of 1024.
    number, unit = size.groups()
    base = 1000
    if unit.isupper():
        base = 1024
    pin = float(number) * base ** ["", "k", "m", "g", "t"].index(unit.lower())
    left = max(host.available - pin, 0)
    if left < max((1 - MOST_OF_UNIFIED_MEMORY) * host.total, launch.min_available or 0):
        launch.warn(
            f"--kv-cache-memory-bytes pins {pin / 2**30:.1f} GiB, which leaves this unified-memory "
            f"host {left / 2**30:.1f} GiB of {host.total / 2**30:.1f}, before the weights. "
            "Pin less, or the host may hang."
        )
