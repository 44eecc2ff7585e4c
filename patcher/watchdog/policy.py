"""Decide when memory is short, and which model to unload."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from patcher.errors import CannotRun
from patcher.watchdog.pressure import Kind, Reading, parse_size
from patcher.watchdog.server import Model, check_seconds

ROUTER_THRESHOLD = 0.8

# vLLM's default floor is the smaller of these two. It lies under what a DGX Spark has left with
# vLLM's default budget of 92% and 5% for the system.
VLLM_FLOOR = 2 * 2**30
_VLLM_FLOOR_SHARE = 0.05


@dataclass(frozen=True)
class Policy:
    """When and how to unload. Each field is the option of `patcher watch` with that name."""

    threshold: float | None = None
    min_available: str | None = None
    force_threshold: float | None = None
    keep: frozenset[str] = frozenset()
    min_idle: float = 3
    interval: float = 2
    cooldown: float = 10
    sleep_level: int | None = None
    vllm_version: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        check_seconds("--interval", self.interval)
        if self.min_idle != 0:
            check_seconds("--min-idle", self.min_idle)
        if not 0 <= self.cooldown < math.inf:
            raise CannotRun(f"--cooldown takes seconds, 0 or more, not {self.cooldown:g}.")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise CannotRun(
                f"--threshold takes a fraction between 0 and 1, like 0.8, not {self.threshold:g}."
            )
        if self.floor == 0:
            raise CannotRun("--min-available takes a size above 0, such as 4G.")
        threshold = self.threshold or ROUTER_THRESHOLD
        if self.force_threshold is not None and not threshold < self.force_threshold < 1:
            raise CannotRun(
                f"--force-threshold takes a fraction between --threshold ({threshold:g}) "
                f"and 1, not {self.force_threshold:g}."
            )

    @property
    def floor(self) -> int | None:
        """Return `--min-available` in bytes."""
        if self.min_available is None:
            return None
        return parse_size(self.min_available, "--min-available")

    def check_budget(self, budget: float | None) -> None:
        """Refuse a threshold that a healthy vLLM with this budget would pass."""
        options = {"--threshold": self.threshold, "--force-threshold": self.force_threshold}
        for option, fraction in options.items():
            if fraction is not None and budget is not None and fraction <= budget:
                raise CannotRun(
                    f"{option} {fraction:g} is not above vLLM's own budget, {budget:g}, so it "
                    f"would put a healthy server to sleep. Leave out {option}, raise it, or lower "
                    "vLLM's --gpu-memory-utilization."
                )

    def shortage(self, readings: list[Reading], budgets: Mapping[str, float]) -> Reading | None:
        """Return the fullest reading that calls for an unload, if any does.

        `budgets` has the share of each gauge that vLLM fills by design. It is empty for a router.
        """
        # A full card does not stall the host, so a floor is for the host if that is watched.
        host_is_watched = any(reading.kind is Kind.host for reading in readings)
        for reading in sorted(readings, key=lambda reading: reading.pressure, reverse=True):
            budget = budgets.get(reading.gauge)
            if self.forces(reading) or self._passes_threshold(reading, budget):
                return reading
            has_floor = reading.kind is Kind.host or not host_is_watched
            if has_floor and self._is_under_floor(reading, budget):
                return reading
        return None

    def forces(self, reading: Reading) -> bool:
        """Return whether memory is so short that requests may be cut off."""
        return self.force_threshold is not None and reading.pressure > self.force_threshold

    def choose(
        self, models: list[Model], reading: Reading, failed_at: Mapping[str, float]
    ) -> Model | None:
        """Return the idle model used longest ago. Past the force threshold a busy one will do."""
        if not self.forces(reading):
            models = [model for model in models if not model.busy]

        def rank(model: Model) -> tuple[float, bool, float, str]:
            # A model whose unload has failed goes to the back of the queue.
            return failed_at.get(model.name, 0), model.busy, model.last_used, model.name

        return min(models, key=rank, default=None)

    def level_for(self, reading: Reading) -> int:
        """Return the level at which vLLM should sleep to relieve this reading."""
        if self.sleep_level:
            return self.sleep_level
        # Level 1 moves the weights to host memory, which helps only a GPU with memory of its own.
        if reading.kind is Kind.nvidia:
            return 1
        return 2

    def _passes_threshold(self, reading: Reading, budget: float | None) -> bool:
        if self.threshold is not None:
            return reading.pressure > self.threshold
        return budget is None and self.floor is None and reading.pressure > ROUTER_THRESHOLD

    def _is_under_floor(self, reading: Reading, budget: float | None) -> bool:
        floor: float | None = self.floor
        if budget is not None:
            # A budget of 1 sets no bound. It may fill a card, but must not stall the host.
            is_unbounded_host = budget >= 1 and reading.kind is Kind.host
            if reading.pressure <= budget and not is_unbounded_host:
                return False
            # So may a KV cache of a pinned size, for which there is no budget.
            may_be_full = budget == 0 and reading.kind is Kind.nvidia
            if floor is None and self.threshold is None and not may_be_full:
                floor = min(VLLM_FLOOR, reading.total * _VLLM_FLOOR_SHARE)
        return floor is not None and reading.available < floor
