"""Offer dummy steps with attention, on a minimal KV cache that leaves nothing behind."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from vllm._patcher.pinned_kv_ranks import StageFailed
from vllm.config import CUDAGraphMode, set_current_vllm_config

logger = logging.getLogger(__name__)

UNSUPPORTED = "this release's model runner cannot build a minimal KV cache"

Step = Callable[[], object]


@dataclass(frozen=True)
class Steps:
    """The steps that can run on the minimal cache."""

    longest_request: Step | None
    batches: list[Step]
    cache_bytes: int


@contextlib.contextmanager
def minimal_cache(worker: Any, run_on_all_ranks: Callable[[Step], Any]) -> Iterator[Steps]:
    """Build a minimal KV cache, yield the steps to run on it, and remove it again."""
    config = worker.vllm_config
    runner: _V1Runner | _V2Runner = run_on_all_ranks(lambda: _adapt(worker.model_runner))
    # vLLM's teardown does not restore these, above all after a build that failed.
    parts = config.cache_config, config.compilation_config
    settings = [dict(vars(part)) for part in parts]
    try:
        with set_current_vllm_config(config):
            run_on_all_ranks(runner.build_cache)
            cache_bytes = run_on_all_ranks(lambda: _storage_bytes(worker.model_runner.kv_caches))
            yield Steps(_longest_request(config, runner), _batches(config, runner), cache_bytes)
    finally:
        try:
            run_on_all_ranks(runner.remove_cache)
        except StageFailed as failure:
            # The real cache cannot be built over what is left, so the start has to stop.
            raise RuntimeError(f"Could not remove the profile's KV cache: {failure}.") from None
        clear_layers(worker)
        for part, before in zip(parts, settings, strict=True):
            vars(part).update(before)


def clear_layers(worker: Any) -> None:
    """Drop what a dummy step, finished or not, has left in the model runner and its layers."""
    worker.model_runner.execute_model_state = None
    for layer in worker.vllm_config.compilation_config.static_forward_context.values():
        for holder in (layer, getattr(layer, "impl", None)):
            # These scales are views of the cache.
            for scale in ("_k_scale_cache", "_v_scale_cache"):
                if hasattr(holder, scale):
                    setattr(holder, scale, None)
        # A mixture of experts that was cut short refuses to run with its last result unread.
        shared = getattr(getattr(layer, "runner", layer), "_shared_experts", None)
        if shared is not None and hasattr(shared, "_output"):
            shared._output = [None, None]


class _V1Runner:
    """Drives vLLM's V1 model runner."""

    def __init__(self, runner: Any) -> None:
        if not hasattr(runner, "_cleanup_profiling_kv_cache"):
            raise NotImplementedError(UNSUPPORTED)
        self._runner = runner
        self.build_cache = runner._init_minimal_kv_cache_for_profiling
        self.remove_cache = runner._cleanup_profiling_kv_cache

    def step(self, requests: int, chunk: int, length: int) -> None:
        """Run the last `chunk` tokens of several requests that are each `length` tokens long."""
        with (
            _temporarily(self._runner.scheduler_config, "max_num_seqs", requests),
            self._with_no_padding(),
        ):
            self._runner._dummy_run(
                requests * chunk,
                # Left out, every request would be as long as the whole batch. That can be more
                # than the block table holds, and the kernels do not check.
                profile_seq_lens=length,
                # Otherwise a narrow step would capture a graph on a cache that is about to go.
                cudagraph_runtime_mode=CUDAGraphMode.NONE,
                force_attention=True,
                skip_eplb=True,
            )

    def _with_no_padding(self) -> contextlib.AbstractContextManager[None]:
        """Have the tokens count as real ones, since experts skip those that are padding."""
        mark = getattr(self._runner, "_prepare_padding_mask", None)
        if mark is None:  # Below 0.31 this runner marks none.
            return contextlib.nullcontext()
        return _temporarily(self._runner, mark.__name__, lambda _, total: mark(total, total))


class _V2Runner:
    """Drives vLLM's V2 model runner."""

    def __init__(self, runner: Any) -> None:
        try:
            from vllm.v1.worker.gpu.cudagraph_utils import (
                _init_minimal_kv_cache_for_profiling,
                _teardown_profiling_state,
            )
        except ImportError:
            raise NotImplementedError(UNSUPPORTED) from None
        self._runner = runner
        self.build_cache = functools.partial(_init_minimal_kv_cache_for_profiling, runner)
        self.remove_cache = functools.partial(_teardown_profiling_state, runner)

    def step(self, requests: int, chunk: int, length: int) -> None:
        """Run the last `chunk` tokens of several requests that are each `length` tokens long."""
        with _temporarily(self._runner, "max_num_reqs", requests), self._with_no_padding():
            self._runner._dummy_run(requests * chunk, context_len=length - chunk, skip_eplb=True)

    def _with_no_padding(self) -> contextlib.AbstractContextManager[None]:
        """Have the tokens count as real ones, since experts skip those that are padding.

        `is_profile=True` would do that too, but it leaves out the work of mamba layers.
        """
        prepare = self._runner.prepare_dummy_attn

        def prepare_real_tokens(batch: Any, *args: object, **kwargs: object) -> object:
            batch.is_padding.fill_(False)
            return prepare(batch, *args, **kwargs)

        return _temporarily(self._runner, "prepare_dummy_attn", prepare_real_tokens)


def _adapt(runner: Any) -> _V1Runner | _V2Runner:
    if hasattr(runner, "req_states"):
        return _V2Runner(runner)
    return _V1Runner(runner)


def _longest_request(config: Any, runner: _V1Runner | _V2Runner) -> Step | None:
    """Return the last step of one request at full context, or None if that is not yet known."""
    scheduling, model = config.scheduler_config, config.model_config
    if getattr(model, "original_max_model_len", None) == -1:
        logger.warning("Not profiling a full context: vLLM will fit its length to the pinned size.")
        return None
    chunk = min(scheduling.max_num_batched_tokens, model.max_model_len)
    # Releases with the adaptive setting let a request that runs alone pass the threshold.
    threshold_binds = not hasattr(scheduling, "long_prefill_token_threshold_adaptive")
    if threshold_binds and scheduling.long_prefill_token_threshold:
        chunk = min(chunk, scheduling.long_prefill_token_threshold)
    return functools.partial(runner.step, 1, chunk, model.max_model_len)


def _batches(config: Any, runner: _V1Runner | _V2Runner) -> list[Step]:
    """Return steps of new requests, from the widest batch down to one token by halves."""
    steps: list[Step] = []
    width = config.scheduler_config.max_num_batched_tokens
    while width:
        requests = min(width, config.scheduler_config.max_num_seqs)
        length = min(width // requests, config.model_config.max_model_len)
        steps.append(functools.partial(runner.step, requests, length, length))
        width = requests * length // 2
    return steps


@contextlib.contextmanager
def _temporarily(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _storage_bytes(caches: list[Any]) -> int:
    """Return the size of the caches, counting once a storage that several layers share."""
    sizes = {}
    for cache in caches:
        # A mamba layer's cache is a list of tensors.
        tensors = cache
        if isinstance(cache, torch.Tensor):
            tensors = [cache]
        for tensor in tensors:
            storage = tensor.untyped_storage()
            sizes[storage.data_ptr()] = storage.nbytes()
    return sum(sizes.values())
