"""Run dummy steps with attention, on a minimal KV cache that leaves nothing behind."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from vllm.config import CUDAGraphMode, set_current_vllm_config

logger = logging.getLogger(__name__)

NO_MEANS = "this release's model runner cannot build a minimal KV cache"


@dataclass(frozen=True)
class Means:
    """How one of vLLM's two model runners does each part."""

    build: Callable[[], None]
    tear_down: Callable[[], None]
    step: Callable[[int], object]  # that many tokens, spread over a full batch
    last_chunk: Callable[[int, int], object]  # that many tokens, ending one request of that length


def run_steps(worker: Any, ranks: Any) -> int:
    """Run them on every rank together, and return the size of the cache that they ran on."""
    runner, config = worker.model_runner, worker.vllm_config
    means = ranks.run(functools.partial(_means, runner))
    with _leaving_no_trace(worker, means, ranks), set_current_vllm_config(config):
        ranks.run(means.build)
        for step in _steps(config, means):
            ranks.run(step)
        return _storage_bytes(runner.kv_caches)


def _steps(config: Any, means: Means) -> Iterator[Callable[[], object]]:
    """Widest first, so that the allocator holds no more than it would have to."""
    scheduling, model = config.scheduler_config, config.model_config
    width = scheduling.max_num_batched_tokens
    if getattr(model, "original_max_model_len", None) == -1:
        logger.warning("Not profiling a full context: its length is yet to be fitted to the pin.")
    else:
        chunk = min(_longest_chunk(scheduling), model.max_model_len)
        yield functools.partial(means.last_chunk, chunk, model.max_model_len)
    while width:
        yield functools.partial(means.step, width)
        width //= 2


def _longest_chunk(scheduling: Any) -> int:
    width: int = scheduling.max_num_batched_tokens
    # Releases with this setting let a request that runs alone pass the threshold.
    if hasattr(scheduling, "long_prefill_token_threshold_adaptive"):
        return width
    return min(width, scheduling.long_prefill_token_threshold or width)


def _means(runner: Any) -> Means:
    return _v2_means(runner) if hasattr(runner, "req_states") else _v1_means(runner)


def _v1_means(runner: Any) -> Means:
    if not hasattr(runner, "_cleanup_profiling_kv_cache"):
        raise NotImplementedError(NO_MEANS)
    # Eager, or a narrow step would capture a graph on the cache that is about to go.
    step = functools.partial(
        runner._dummy_run,
        cudagraph_runtime_mode=CUDAGraphMode.NONE,
        force_attention=True,
        skip_eplb=True,
    )

    def last_chunk(tokens: int, length: int) -> None:
        with _set_to_one(runner.scheduler_config, "max_num_seqs"):
            step(tokens, profile_seq_lens=length)

    return Means(
        runner._init_minimal_kv_cache_for_profiling,
        runner._cleanup_profiling_kv_cache,
        step,
        last_chunk,
    )


def _v2_means(runner: Any) -> Means:
    try:
        from vllm.v1.worker.gpu.cudagraph_utils import (
            _init_minimal_kv_cache_for_profiling,
            _teardown_profiling_state,
        )
    except ImportError:
        raise NotImplementedError(NO_MEANS) from None

    step = functools.partial(runner._dummy_run, skip_eplb=True)

    def last_chunk(tokens: int, length: int) -> None:
        with _set_to_one(runner, "max_num_reqs"):
            step(tokens, context_len=length - tokens)

    return Means(
        functools.partial(_init_minimal_kv_cache_for_profiling, runner),
        functools.partial(_teardown_profiling_state, runner),
        step,
        last_chunk,
    )


@contextlib.contextmanager
def _set_to_one(owner: object, name: str) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, 1)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def _leaving_no_trace(worker: Any, means: Means, ranks: Any) -> Iterator[None]:
    """vLLM's own teardown, and what that misses, above all after a failure."""
    runner, config = worker.model_runner, worker.vllm_config
    parts = config.cache_config, config.compilation_config
    settings = [dict(vars(part)) for part in parts]
    try:
        yield
    finally:
        try:
            ranks.run(means.tear_down)
        except RuntimeError as failure:
            # Not best effort: the real cache cannot be built over what is left.
            raise RuntimeError(f"Could not remove the profile's KV cache: {failure}") from None
        runner.execute_model_state = None
        for layer in config.compilation_config.static_forward_context.values():
            _clear(layer)
        for part, before in zip(parts, settings, strict=True):
            vars(part).update(before)


def _clear(layer: Any) -> None:
    for holder in (layer, getattr(layer, "impl", None)):
        for scale in ("_k_scale_cache", "_v_scale_cache"):  # views of the cache
            if hasattr(holder, scale):
                setattr(holder, scale, None)
    # A mixture of experts that was cut short refuses to run with its last result unread.
    shared = getattr(getattr(layer, "runner", layer), "_shared_experts", None)
    if shared is not None and hasattr(shared, "_output"):
        shared._output = [None, None]


def _storage_bytes(caches: list[Any]) -> int:
    """Layers may share a storage, and a mamba layer's cache is several tensors."""
    tensors = (
        tensor
        for cache in caches
        for tensor in ([cache] if isinstance(cache, torch.Tensor) else cache)
    )
    storages = (tensor.untyped_storage() for tensor in tensors)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
