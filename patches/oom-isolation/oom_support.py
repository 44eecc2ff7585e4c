"""Decide whether recovery is proved for an engine, and for the requests that it holds.

An "obstacle" is anything that keeps an out-of-memory error fatal, in words for the log.
"""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.executor.multiproc_executor import MultiprocExecutor
from vllm.v1.executor.uniproc_executor import UniProcExecutor

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.request import Request
    from vllm.v1.worker.worker_base import WorkerWrapperBase

OTHER_KERNELS = "OOM_ISOLATION_OTHER_KERNELS"
PROVED_DRAFT_METHODS = frozenset({"dflash", "draft_model", "eagle", "eagle3", "mtp", "ngram"})
PROVED_COMPILATION_MODES = (0, 3)  # No compilation, and vLLM's default.
# Layers that carry a state from token to token.
PROVED_STATE_LAYERS = frozenset(
    {
        "Glm5NextLinearAttention",
        "KimiGatedDeltaNetAttention",
        "KimiK3DeltaAttention",
        "MambaMixer2",
        "QwenGatedDeltaNetAttention",
    }
)

# Each of these features keeps a state, across steps or ranks, that recovery does not reset.
# The values are paths in vLLM's configuration. A setting that a release lacks counts as off.
UNPROVED_FEATURES = {
    "LoRA": "lora_config",
    "a KV connector": "kv_transfer_config",
    "an encoder cache connector": "ec_transfer_config",
    "auxiliary outputs": "aux_output_config.enabled",
    "returned routed experts": "model_config.enable_return_routed_experts",
    "an encoder-decoder model": "model_config.is_encoder_decoder",
    "a diffusion model": "model_config.is_diffusion",
    "expert parallelism": "parallel_config.enable_expert_parallel",
    "micro-batching": "parallel_config.use_ubatching",
    "prefetched weight offloading": "offload_config.prefetch.offload_group_size",
    "HiSparse": "attention_config.hisparse_config",
    "ReplaySSM": "cache_config.use_replayssm",
    "RecoverSSM": "cache_config.use_kda_recoverssm",
    "adaptive verification": "speculative_config.enable_adaptive_verification",
    "watermarking": "watermark_config",
}
# These are on when their size is above 1.
UNPROVED_PARALLELISM = {
    "pipeline parallelism": "parallel_config.pipeline_parallel_size",
    "data parallelism": "parallel_config.data_parallel_size",
    "decode context parallelism": "parallel_config.decode_context_parallel_size",
    "prefill context parallelism": "parallel_config.prefill_context_parallel_size",
}


def obstacles(core: "EngineCore") -> list[str]:
    """Return the obstacles in this engine's configuration. With none, it recovers."""
    found = _unproved_settings(core.vllm_config)
    if core.is_pooling_model:
        found.append("a pooling model")
    if type(core.model_executor) not in (UniProcExecutor, MultiprocExecutor):
        found.append(type(core.model_executor).__name__)
    scheduler = core.scheduler
    if type(scheduler) not in (Scheduler, AsyncScheduler):
        found.append(type(scheduler).__name__)
    elif uses_v2_runner(scheduler) and not hasattr(scheduler, "reset_preempted_req_ids"):
        found.append("this release's V2 model runner")

    allows_other_kernels = _allows_other_kernels()
    if found:
        return found
    if any(core.model_executor.collective_rpc(_has_specialized_decode)):
        return ["the model's specialized decode (set decode_backend to stock in additional-config)"]
    kernels = _unproved_kernels(core)
    if kernels and not allows_other_kernels:
        return [f"{' and '.join(kernels)} (set {OTHER_KERNELS}=1 to recover all the same)"]
    return []


def request_obstacle(requests: Iterable["Request"], failed_step: "SchedulerOutput") -> str | None:
    """Return an obstacle among the engine's present requests, or None."""
    if failed_step.scheduled_encoder_inputs:
        return "a request with media"
    for request in requests:
        if request.has_encoder_inputs:
            return "a request with media"
        if request.prompt_embeds is not None:
            return "a request with prompt embeddings"
        if request.resumable:
            return "a request with streamed input"
    return None


def uses_v2_runner(scheduler: Scheduler) -> bool:
    """Return whether the workers use the V2 model runner."""
    # Releases that have no V1 runner also lack this attribute.
    return bool(getattr(scheduler, "use_v2_model_runner", True))


def _unproved_settings(config: "VllmConfig") -> list[str]:
    """Return the features that are switched on, and that recovery does not handle."""
    found = []
    for name, path in UNPROVED_FEATURES.items():
        if _setting(config, path):
            found.append(name)
    for name, path in UNPROVED_PARALLELISM.items():
        size = _setting(config, path)
        if isinstance(size, int) and size > 1:
            found.append(name)
    method = _setting(config, "speculative_config.method")
    if method and method not in PROVED_DRAFT_METHODS:
        found.append(f"speculative decoding by {method}")
    return found


def _unproved_kernels(core: "EngineCore") -> list[str]:
    """Return the compilation mode and the layers with which recovery has never been run.

    These change a step's kernels but add no state, so a user may choose to allow them.
    """
    found = []
    mode = core.vllm_config.compilation_config.mode
    if mode not in PROVED_COMPILATION_MODES:
        found.append(f"compilation mode {mode:d}")
    layers: set[str] = set()
    for layers_of_rank in core.model_executor.collective_rpc(_state_layers):
        layers.update(layers_of_rank)
    for name in sorted(layers - PROVED_STATE_LAYERS):
        found.append(f"{name} layers")
    return found


def _state_layers(wrapper: "WorkerWrapperBase") -> list[str]:
    """Return the class names of a worker's layers that carry a state. This runs on the worker."""
    layers = wrapper.worker.vllm_config.compilation_config.static_forward_context.values()
    return [type(layer).__name__ for layer in layers if isinstance(layer, MambaBase)]


def _has_specialized_decode(wrapper: "WorkerWrapperBase") -> bool:
    """Return whether the model decodes with its own fused kernels. This runs on the worker.

    vLLM picks them by itself for GLM-5.3 on some GPUs. They keep buffers across steps and ranks.
    """
    for module in wrapper.worker.get_model().modules():
        if getattr(module, "specialized_decode", None) is not None:
            return True
    return False


def _allows_other_kernels() -> bool:
    """Return whether the user has allowed recovery with kernels that it was never run with."""
    text = os.environ.get(OTHER_KERNELS, "").strip()
    if text not in ("", "0", "1"):
        raise ValueError(f"{OTHER_KERNELS}={text!r} is neither 0 nor 1.")
    return text == "1"


def _setting(config: "VllmConfig", path: str) -> object:
    """Return the value at a dotted path, or None if this release has no such setting."""
    value: object = config
    for name in path.split("."):
        value = getattr(value, name, None)
    return value
