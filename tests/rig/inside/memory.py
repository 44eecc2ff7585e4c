"""Scenarios about how much memory an engine takes."""

import os
import types
from unittest import mock

import torch
from faults import prompt
from vllm import SamplingParams


def generate(llm, length=40):
    """One prompt's tokens, with the size of the cache and the most that torch held for it."""
    cache = llm.llm_engine.vllm_config.cache_config
    llm.collective_rpc("peak_bytes")
    settings = SamplingParams(temperature=0, max_tokens=min(8, 512 - length))
    print("The engine has started.", flush=True)
    (output,) = llm.generate({"prompt_token_ids": prompt(length)}, settings, use_tqdm=False)
    return {
        "tokens": list(output.outputs[0].token_ids),
        "blocks": cache.num_gpu_blocks,
        "override": cache.num_gpu_blocks_override,
        "peak": llm.collective_rpc("peak_bytes")[0],
    }


def as_transformers_does(llm):
    """vLLM's tokens for a prompt, and those of the same weights in transformers."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(_worker(llm).model_config.model)
    theirs = model.generate(torch.tensor([prompt(90)]), max_new_tokens=8, do_sample=False)
    return [generate(llm, 90)["tokens"], theirs[0, 90:].tolist()]


def press_on_the_cap(llm):
    """Which shares of the device can be allocated, on top of what the engine holds."""
    device = _worker(llm).device
    total = torch.cuda.mem_get_info(device)[1]

    def fits(share):
        try:
            torch.empty(int(share * total), dtype=torch.uint8, device=device)
        except torch.OutOfMemoryError:
            return False
        return True

    return {"pid": os.getpid(), "fits": [share for share in (0.3, 0.6, 0.7) if fits(share)]}


def move_vllms_own_limit(llm):
    """The limit in force after vLLM lowers, raises and lifts its own; and what the engine holds."""
    from vllm.v1.worker.extensible_kv_cache import ExtensibleKVCache

    worker = _worker(llm)
    total = torch.cuda.mem_get_info(worker.device)[1]
    cache = types.SimpleNamespace(buffer=types.SimpleNamespace(device=worker.device))
    limits = []
    for limit in (total // 4, total * 98 // 100, None):
        ExtensibleKVCache.set_torch_memory_limit(cache, limit)
        limits.append(round(torch.cuda.get_per_process_memory_fraction(worker.device), 3))
    with mock.patch.dict(os.environ, TORCH_MEM_FRACTION=""):
        objection_without_cap = worker.extensible_kv_cache_unsupported_reason()
    return {
        "limits": limits,
        "is_extensible": worker.model_runner.extensible_kv_cache is not None,
        "objection_without_cap": objection_without_cap,
        "peak_share": generate(llm)["peak"] / total,
    }


def caps_that_reuse_the_plan(llm, caps):
    """Under which of these caps vLLM would start from the plan that this engine saved."""
    from vllm.v1.worker.startup_plan import maybe_apply_startup_plan

    worker = _worker(llm)

    def reuses(cap):
        worker.cache_config.kv_cache_memory_bytes = None
        with mock.patch.dict(os.environ, TORCH_MEM_FRACTION=cap):
            maybe_apply_startup_plan(worker)
        return worker.cache_config.kv_cache_memory_bytes is not None

    return [cap for cap in caps if reuses(cap)]


def _worker(llm):
    return llm.llm_engine.engine_core.engine_core.model_executor.driver_worker.worker
