"""Tell the engines and requests for which recovery is proved from the rest."""

import os
from collections.abc import Iterable
from typing import Any

from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.executor.multiproc_executor import MultiprocExecutor
from vllm.v1.executor.uniproc_executor import UniProcExecutor

OTHER_KERNELS = "OOM_ISOLATION_OTHER_KERNELS"
DRAFT_METHODS = frozenset({"dflash", "draft_model", "eagle", "eagle3", "mtp", "ngram"})
COMPILATION_MODES = (0, 3)  # none, and vLLM's default
STATE_LAYERS = frozenset({"MambaMixer2", "QwenGatedDeltaNetAttention"})

# Each keeps state across steps or ranks that recovery does not know. A setting that a release
# lacks is off.
SWITCHES = {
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
SIZES = {
    "pipeline parallelism": "parallel_config.pipeline_parallel_size",
    "data parallelism": "parallel_config.data_parallel_size",
    "decode context parallelism": "parallel_config.decode_context_parallel_size",
    "prefill context parallelism": "parallel_config.prefill_context_parallel_size",
}


def obstacles(core: Any) -> list[str]:
    """What in this engine's configuration keeps an out-of-memory error fatal."""
    config, scheduler = core.vllm_config, core.scheduler
    found = [name for name, path in SWITCHES.items() if _setting(config, path)]
    found += [name for name, path in SIZES.items() if (_setting(config, path) or 1) > 1]
    if core.is_pooling_model:
        found.append("a pooling model")
    method = _setting(config, "speculative_config.method")
    if method and method not in DRAFT_METHODS:
        found.append(f"speculative decoding by {method}")
    if type(core.model_executor) not in (UniProcExecutor, MultiprocExecutor):
        found.append(type(core.model_executor).__name__)
    if type(scheduler) not in (Scheduler, AsyncScheduler):
        found.append(type(scheduler).__name__)
    elif uses_v2_runner(scheduler) and not hasattr(scheduler, "reset_preempted_req_ids"):
        found.append("this release's V2 model runner")
    if not (_allows_other_kernels() or found) and (kernels := _other_kernels(core)):
        found.append(f"{' and '.join(kernels)} (set {OTHER_KERNELS}=1 to recover all the same)")
    return found


def _other_kernels(core: Any) -> list[str]:
    """What changes a step's kernels but not the state that recovery resets, and has not run."""
    mode = core.vllm_config.compilation_config.mode
    layers = {name for names in core.model_executor.collective_rpc(_state_layers) for name in names}
    found = [] if mode in COMPILATION_MODES else [f"compilation mode {mode:d}"]
    return found + [f"{name} layers" for name in sorted(layers - STATE_LAYERS)]


def _state_layers(wrapper: Any) -> list[str]:
    """On a worker. One kind of cache serves several classes of layer, each with its own kernels."""
    layers = wrapper.worker.vllm_config.compilation_config.static_forward_context.values()
    return [type(layer).__name__ for layer in layers if isinstance(layer, MambaBase)]


def _allows_other_kernels() -> bool:
    text = os.environ.get(OTHER_KERNELS, "").strip()
    if text not in ("", "0", "1"):
        raise ValueError(f"{OTHER_KERNELS}={text!r} is neither 0 nor 1.")
    return text == "1"


def uses_v2_runner(scheduler: Any) -> bool:
    # The setting went when the V1 runner did.
    return bool(getattr(scheduler, "use_v2_model_runner", True))


def request_obstacle(requests: Iterable[Any], failed_step: Any) -> str | None:
    """What among the requests at hand does."""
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


def _setting(config: Any, path: str) -> Any:
    for name in path.split("."):
        config = getattr(config, name, None)
    return config
