"""Refuse a cap that would not hold or would stop the worker, and warn of a starved host."""

import math
import re

from patcher.launch.host import has_unified_memory
from patcher.launch.rules import Launch

VARIABLE = "TORCH_MEM_FRACTION"
MOST_OF_UNIFIED_MEMORY = 0.85

_DEFAULT = re.compile(rb"^    gpu_memory_utilization: float = (?:Field\(default=)?([\d.]+)", re.M)


def vet(launch: Launch) -> None:
    pinned = launch.flags.value("--kv-cache-memory-bytes") not in (None, "", "None", "0")
    utilization = None if pinned else _utilization(launch)
    if text := launch.environ.get(VARIABLE, "").strip():
        _vet_cap(launch, text, utilization)
        _warn_of_starving(launch, _number(text), f"{VARIABLE}={text}")
    elif utilization is not None:
        _warn_of_starving(launch, utilization, f"a utilization of {utilization:g}")
    elif not pinned:
        _warn_of_starving(launch, 1.0, "vLLM's default utilization")


def _vet_cap(launch: Launch, text: str, utilization: float | None) -> None:
    if launch.left_out:
        launch.refuse(
            f"{VARIABLE} is set, but the patch is left out, so nothing would enforce it. "
            "Switch the patch on, or unset the variable."
        )
    cap = _number(text)
    if not 0 < cap <= 1:
        launch.refuse(f"{VARIABLE}={text!r} is not a number in (0, 1], such as 0.85.")
    elif utilization is not None and cap <= utilization:
        launch.refuse(
            f"{VARIABLE}={text} is not above the utilization of {utilization:g}, so the worker "
            f"would refuse to start. Lower --gpu-memory-utilization, raise {VARIABLE}, or pin the "
            "KV size with --kv-cache-memory-bytes."
        )


def _warn_of_starving(launch: Launch, share: float, setting: str) -> None:
    if MOST_OF_UNIFIED_MEMORY < share <= 1 and has_unified_memory(launch.environ):
        launch.warn(
            f"{setting} can leave this unified-memory host {1 - share:.0%} of its memory, and "
            f"under {1 - MOST_OF_UNIFIED_MEMORY:.0%} it may hang. Try a utilization of 0.80 "
            f"with {VARIABLE}={MOST_OF_UNIFIED_MEMORY}."
        )


def _utilization(launch: Launch) -> float | None:
    """What the worker will see. From 0.34 that is None unless given, and the patch then sets it."""
    given = launch.flags.value("--gpu-memory-utilization")
    if given not in (None, "", "None"):
        return _number(given)
    default = _DEFAULT.search(launch.target.read("vllm/config/cache.py") or b"")
    return float(default[1]) if default else None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
