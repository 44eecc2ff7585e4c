"""A prefix-cache hit must end where a chunk ended, since only there is a mamba state saved.

vLLM's engine core and scheduler run as they are. The worker is a stand-in that has no model.
"""

# ruff: noqa: E402
import tempfile
from unittest import mock

import torch
import transformers
import vllm.platforms

platform = vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()
platform.device_type = "cpu"
platform.support_hybrid_kv_cache = lambda: True

from vllm import EngineArgs, ModelRegistry, SamplingParams
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

MAMBA_BLOCK, DRAFTER_BLOCK = 64, 16
# From 0.35 a spec no longer says what kind of attention it is for.
Attention = getattr(specs, "FullAttentionSpec", specs.AttentionSpec)


class Model(torch.nn.Module):
    """vLLM reads from these signatures that a model generates text. It is never run."""

    def __init__(self, vllm_config, prefix=""): ...
    def embed_input_ids(self, input_ids): ...
    def forward(self, input_ids, positions): ...
    def compute_logits(self, hidden_states): ...


class Worker(mock.MagicMock):
    """Has the layers of a hybrid model with a drafter, and notes where each chunk lies."""

    def _get_child_mock(self, **_):
        return mock.MagicMock(return_value=None)

    def get_kv_cache_spec(self):
        def attention(block, width):
            return Attention(block_size=block, num_kv_heads=1, head_size=width, dtype=torch.float16)

        # The three have pages of the same size.
        mamba = {"block_size": MAMBA_BLOCK, "shapes": ((2048,),), "dtypes": (torch.float16,)}
        if "mamba_cache_mode" in specs.MambaSpec.__dataclass_fields__:
            mamba["mamba_cache_mode"] = "align"
        return {
            "layers.0": attention(MAMBA_BLOCK, 16),
            "layers.1": specs.MambaSpec(**mamba),
            "layers.2": attention(DRAFTER_BLOCK, 64),
        }

    def get_kv_cache_layer_configs(self):  # From 0.35 vLLM asks for these instead.
        layers = {}
        for name, spec in self.get_kv_cache_spec().items():
            if isinstance(spec, specs.MambaSpec):
                layers[name] = managers.MambaManager.layer_config(spec, enable_prefix_caching=True)
            else:
                layers[name] = managers.FullAttentionManager.layer_config(spec)
        return layers

    def determine_available_memory(self):
        return 2**24

    def get_supported_kv_cache_layouts(self):
        return [layout.name for layout in specs.KVCacheLayout]

    def compile_or_warm_up_model(self):
        return mock.Mock(language_model=0, encoder=0)

    def execute_model(self, step):
        cached = step.scheduled_cached_reqs
        starts = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        starts.update((new.req_id, new.num_computed_tokens) for new in step.scheduled_new_reqs)
        tokens = {}
        for name, width in step.num_scheduled_tokens.items():
            chunks[name].append(range(starts[name], starts[name] + width))
            is_read = chunks[name][-1].stop >= engine.scheduler.requests[name].num_tokens
            tokens[name] = [0] if is_read else []
        output = {"req_ids": list(tokens), "sampled_token_ids": list(tokens.values())}
        if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
            output["req_id_to_index"] = {name: index for index, name in enumerate(tokens)}
        return ModelRunnerOutput(**output)


def start_engine():
    ModelRegistry.register_model("Model", Model)
    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaConfig(architectures=["Model"]).save_pretrained(folder)
        config = EngineArgs(
            model=folder,
            skip_tokenizer_init=True,
            enforce_eager=True,
            async_scheduling=False,
            enable_prefix_caching=True,
            max_model_len=512,
            max_num_seqs=4,
            block_size=MAMBA_BLOCK,
            max_num_batched_tokens=MAMBA_BLOCK,
        ).create_engine_config()
    config.cache_config.mamba_block_size = MAMBA_BLOCK
    config.cache_config.mamba_cache_mode = "align"
    executor = UniProcExecutor.__new__(UniProcExecutor)
    executor.vllm_config = config
    executor.driver_worker = worker
    return EngineCore(config, lambda _: executor, False)


def add(name, prompt, max_tokens):
    chunks[name] = []
    settings = SamplingParams(max_tokens=max_tokens)
    request = Request(name, prompt, settings, None, block_hasher=engine.request_block_hasher)
    engine.add_request(request)


def finish():
    for _ in range(200):
        engine.step_fn()
    assert not engine.scheduler.requests, "a request is held up"


def hit_and_chunk_ends(length, beside_decoding):
    """Read a prompt. Return the length of the hit that it leaves, and where its chunks ended."""
    if beside_decoding:  # This request takes one token of each step, which moves the chunks' ends.
        add("decoding", [7] * 5, 20)
        engine.step_fn()
    add("first", [*range(length)], 1)
    finish()
    add("second", [*range(length), 1, 2], 1)
    finish()
    assert engine.scheduler.reset_prefix_cache()
    return chunks["second"][0].start, [chunk.stop for chunk in chunks["first"]]


chunks = {}
worker = Worker()
engine = start_engine()

hit, ends = hit_and_chunk_ends(150, beside_decoding=False)
assert hit in ends, f"a prompt that is read alone leaves a hit of {hit}; its chunks end at {ends}"

for length in range(72, 400, 8):
    hit, ends = hit_and_chunk_ends(length, beside_decoding=True)
    assert hit in [0, *ends], f"a hit of {hit} tokens has no state: the chunks ended at {ends}"
