"""Each chunk of a prompt must start on a whole pool, for a model whose indexer pools its keys.

vLLM's engine core and scheduler run as they are. The worker is a stand-in that has no model.
"""

# ruff: noqa: E402
import tempfile
from pathlib import Path
from unittest import mock

import torch
import transformers
import vllm.platforms

platform = vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()
platform.device_type = "cpu"

from vllm import EngineArgs, ModelRegistry, SamplingParams
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.request import Request

POOL, PROMPT = 4, 150
# From 0.35 a spec no longer says what kind of attention it is for.
Attention = getattr(specs, "FullAttentionSpec", specs.AttentionSpec)


class Model(torch.nn.Module):
    """vLLM reads from these signatures that a model generates text. It is never run."""

    def __init__(self, vllm_config, prefix=""): ...
    def embed_input_ids(self, input_ids): ...
    def forward(self, input_ids, positions): ...
    def compute_logits(self, hidden_states): ...


class Worker(mock.MagicMock):
    """Has one attention layer. It is given no step to run."""

    def _get_child_mock(self, **_):
        return mock.MagicMock(return_value=None)

    def get_kv_cache_spec(self):
        shape = {"block_size": 16, "num_kv_heads": 1, "head_size": 16, "dtype": torch.float16}
        return {"layers.0": Attention(**shape)}

    def get_kv_cache_layer_configs(self):  # From 0.35 vLLM asks for these instead.
        spec = self.get_kv_cache_spec()["layers.0"]
        return {"layers.0": managers.FullAttentionManager.layer_config(spec)}

    def determine_available_memory(self):
        return 2**24

    def get_supported_kv_cache_layouts(self):
        return [layout.name for layout in specs.KVCacheLayout]

    def compile_or_warm_up_model(self):
        return mock.Mock(language_model=0, encoder=0)


def start_engine():
    ModelRegistry.register_model("Model", Model)
    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaConfig(architectures=["Model"], index_kpool=POOL).save_pretrained(folder)
        config = EngineArgs(
            model=folder,
            skip_tokenizer_init=True,
            enforce_eager=True,
            async_scheduling=False,
            enable_prefix_caching=True,
            max_model_len=512,
            max_num_seqs=4,
            block_size=16,
            max_num_batched_tokens=64,
        ).create_engine_config()
    executor = UniProcExecutor.__new__(UniProcExecutor)
    executor.vllm_config = config
    executor.driver_worker = Worker()
    return EngineCore(config, lambda _: executor, False)


if not any(Path(vllm.__file__).parent.glob("**/glm5*next*")):
    print("this vLLM has no model that pools its keys")
    raise SystemExit(77)

engine = start_engine()
# The short prompt takes 5 of the first step's 64 tokens.
for name, length in ("short", 5), ("long", PROMPT):
    prompt, settings = [length] * length, SamplingParams(max_tokens=1)
    request = Request(name, prompt, settings, None, block_hasher=engine.request_block_hasher)
    engine.add_request(request)

start = 0
while start < PROMPT:
    assert start % POOL == 0, f"a chunk starts at token {start}, inside a pool of {POOL}"
    width = engine.scheduler.schedule().num_scheduled_tokens.get("long")
    assert width, f"the prompt is held up at token {start}"
    start += width
