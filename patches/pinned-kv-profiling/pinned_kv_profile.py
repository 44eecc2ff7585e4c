"""Measure how much memory one rank needs beside its KV cache."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vllm._patcher import pinned_kv_attention
from vllm._patcher.pinned_kv_attention import Step
from vllm._patcher.pinned_kv_memory import Amount, Memory
from vllm._patcher.pinned_kv_ranks import Ranks, StageFailed
from vllm.config import set_current_vllm_config
from vllm.distributed import get_pp_group

logger = logging.getLogger(__name__)

LONGEST_REQUEST = "weights and one request of --max-model-len"


@dataclass(frozen=True)
class Profile:
    """What one rank has measured, in bytes."""

    # These two are certain, and can refuse a size.
    room: Amount
    need: Amount
    # These two are cautious, and can only cause a warning.
    cautious_room: Amount
    peak: int
    # These three say how much of the pinned size the rank will allocate.
    stage: int
    block_bytes: int
    layer_kinds: frozenset[str]

    @property
    def most_cache_bytes(self) -> int:
        """Return the size above which this rank's KV cache is certain not to fit."""
        return max(self.room.total - self.need.total, 0)

    @property
    def estimated_cache_bytes(self) -> int:
        """Return the size above which this rank's KV cache may not fit."""
        return max(self.cautious_room.total - self.peak, 0)


def measure(worker: Any, ranks: Ranks, profile_run: Callable[[], None]) -> Profile:
    """Return this rank's profile. A part that fails is logged and left out."""
    memory = Memory(worker)
    meter = _Meter(memory, ranks)
    with memory.sparing_the_host():
        try:
            meter.measure_steps([profile_run], cache_bytes=0)
            with pinned_kv_attention.minimal_cache(worker, meter.run) as steps:
                if steps.longest_request:
                    meter.measure_longest_request(steps.longest_request, steps.cache_bytes)
                meter.measure_steps(steps.batches, steps.cache_bytes)
        except StageFailed as failure:
            logger.warning(
                "Judging the pinned KV cache size without attention, or with part of it: %s",
                failure,
            )
            pinned_kv_attention.clear_layers(worker)
    memory.reset_peaks()

    with set_current_vllm_config(worker.vllm_config):
        layers = _layers_with_a_cache(worker)
    return Profile(
        room=memory.room(),
        need=meter.need,
        cautious_room=memory.cautious_room(),
        peak=max(meter.peak, meter.need.total),
        stage=get_pp_group().rank_in_group,
        block_bytes=sum(layer.page_bytes for layer in layers),
        layer_kinds=frozenset(layer.kind for layer in layers),
    )


@dataclass(frozen=True)
class _Layer:
    page_bytes: int
    # This text is equal for layers whose KV blocks vLLM puts in one group.
    kind: str


def _layers_with_a_cache(worker: Any) -> list[_Layer]:
    layers = []
    if hasattr(worker, "get_kv_cache_spec"):
        for spec in worker.get_kv_cache_spec().values():
            window = getattr(spec, "sliding_window", None)
            kind = f"{type(spec).__name__} {window} {spec.block_size}"
            layers.append(_Layer(spec.page_size_bytes, kind))
        return layers
    # From 0.35 a layer's kind is kept beside its spec.
    for config in worker.get_kv_cache_layer_configs().values():
        kind = f"{config.manager_config} {config.spec.block_size}"
        layers.append(_Layer(config.spec.page_size_bytes, kind))
    return layers


class _Meter:
    """Runs steps on all ranks together, and keeps the most that they took on this rank."""

    def __init__(self, memory: Memory, ranks: Ranks) -> None:
        self._memory = memory
        self.run = functools.partial(ranks.run, failed_allocations=memory.failed_allocations)
        memory.reset_peaks()
        self.need = Amount(memory.live_peak(), "weights and buffers")
        self.peak = memory.reserved_peak()

    def measure_steps(self, steps: list[Step], cache_bytes: int) -> None:
        """Run steps, and raise the cautious peak to what torch held in them."""
        self._memory.reset_peaks()
        try:
            for step in steps:
                self.run(step)
        except StageFailed as failure:
            if failure.ran_out_here:
                self.peak = max(self.peak, self._memory.cautious_room().total - cache_bytes)
            raise
        self.peak = max(self.peak, self._memory.reserved_peak() - cache_bytes)

    def measure_longest_request(self, step: Step, cache_bytes: int) -> None:
        """Run a step that a real request can cause, so that what it takes is a certain need."""
        self._memory.reset_peaks()
        try:
            # The first run of the attention kernels may compile and tune them.
            self.run(step)
            self.measure_steps([step], cache_bytes)
        except StageFailed as failure:
            if failure.ran_out_here:
                all_there_was = self._memory.cautious_room().total - cache_bytes
                self.need = Amount(all_there_was, f"{LONGEST_REQUEST}, which ran out of memory,")
            raise
        self.need = Amount(self._memory.live_peak() - cache_bytes, LONGEST_REQUEST)
