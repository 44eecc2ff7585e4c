"""Scenarios about the prefix cache of a hybrid model whose drafter has a smaller block."""

import dataclasses
import inspect

from faults import prompt
from vllm import SamplingParams
from vllm.v1.engine import core

DRAFTER_BLOCK = 16


def set_up(worker):
    _shrink_the_drafters_block(worker)
    _hash_by_the_drafters_block()
    lengthen_the_memory(worker)


def lengthen_the_memory(worker):
    """A tiny random model forgets within a few tokens, which would hide a wrong state."""
    for module in worker.model_runner.get_model().modules():
        if hasattr(module, "dt_bias"):
            module.A.data.fill_(-1e-4)
            module.dt_bias.data.fill_(1.0)


def _shrink_the_drafters_block(worker):
    """Give the drafter small blocks in full-sized pages, as GLM-5.3 recipes do."""
    method = "get_kv_cache_spec"
    if not hasattr(worker, method):
        method = "get_kv_cache_layer_configs"
    get_layers = getattr(worker, method)

    def get_changed_layers():
        layers = get_layers()
        for name, layer in layers.items():
            # From 0.35 a layer's spec is inside its configuration.
            if hasattr(layer, "spec") and layer.is_draft:
                layers[name] = dataclasses.replace(layer, spec=_with_small_blocks(layer.spec))
            elif "mtp" in name:
                layers[name] = _with_small_blocks(layer)
        return layers

    setattr(worker, method, get_changed_layers)


def _hash_by_the_drafters_block():
    """Let an older release start at all with such blocks, as a recipe's overlay has to."""
    resolve = getattr(core, "resolve_kv_cache_block_sizes", None)
    if resolve and "block_size != cache_config.block_size" in inspect.getsource(resolve):
        core.resolve_kv_cache_block_sizes = lambda *args: (resolve(*args)[0], DRAFTER_BLOCK)


def _with_small_blocks(spec):
    padded = spec.page_size_bytes
    return dataclasses.replace(spec, block_size=DRAFTER_BLOCK, page_size_padded=padded)


def _answer(llm, tokens):
    settings = SamplingParams(temperature=0, max_tokens=6)
    (output,) = llm.generate({"prompt_token_ids": tokens}, settings, use_tqdm=False)
    return {"tokens": list(output.outputs[0].token_ids), "cached": output.num_cached_tokens}


def _read_beside_a_decoding_request(llm, tokens):
    """Fill the cache from steps of which another request takes a few tokens."""
    engine = llm.llm_engine
    endless = SamplingParams(temperature=0, max_tokens=100)
    engine.add_request("decoding", {"prompt_token_ids": prompt(5)}, endless)
    engine.step()
    engine.add_request("long", {"prompt_token_ids": tokens}, SamplingParams(max_tokens=1))
    while not any(output.request_id == "long" for output in engine.step()):
        pass
    engine.abort_request(["decoding"])
    while engine.has_unfinished_requests():
        engine.step()


def hit_and_miss(llm, length, shared):
    """Return the answers to a prompt with an empty cache, and with its start in the cache."""
    first = prompt(length)
    second = first[:shared] + prompt(2)
    miss = _answer(llm, second)
    assert llm.reset_prefix_cache()
    _read_beside_a_decoding_request(llm, first)
    return {"miss": miss, "hit": _answer(llm, second)}
