"""When to unload, and which model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from patcher.errors import CannotRun
from patcher.watchdog.server import Model


@dataclass(frozen=True)
class Policy:
    threshold: float
    force_threshold: float | None
    cooldown: float
    keep: frozenset[str]
    dry_run: bool

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise CannotRun(
                f"--threshold takes a fraction between 0 and 1, like 0.8, not {self.threshold:g}."
            )
        if self.force_threshold is not None and not self.threshold < self.force_threshold < 1:
            raise CannotRun(
                f"--force-threshold takes a fraction between --threshold ({self.threshold:g}) "
                f"and 1, not {self.force_threshold:g}."
            )
        if not 0 <= self.cooldown < math.inf:
            raise CannotRun(f"--cooldown takes seconds, 0 or more, not {self.cooldown:g}.")

    def choose(self, models: Iterable[Model], pressure: float) -> Model | None:
        """The idle model used longest ago; past the force threshold, a busy one failing that."""
        forced = self.force_threshold is not None and pressure > self.force_threshold
        eligible = [model for model in models if forced or not model.busy]
        return min(eligible, key=lambda m: (m.busy, m.last_used, m.name), default=None)
