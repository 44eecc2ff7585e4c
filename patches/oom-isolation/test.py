"""A step that runs out of memory must fail one request, and leave the others as they would be.

vLLM's engine core and scheduler run as they are. The worker is a stand-in that has no model.
"""

# ruff: noqa: E402
import os
import tempfile
from types import SimpleNamespace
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
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

LONGEST_CONTEXT_THAT_FITS = 200
# From 0.35 a spec no longer says what kind of attention it is for.
Attention = getattr(specs, "FullAttentionSpec", specs.AttentionSpec)


class Model(torch.nn.Module):
    """vLLM reads from these signatures that a model generates text. It is never run."""

    def __init__(self, vllm_config, prefix=""): ...
    def embed_input_ids(self, input_ids): ...
    def forward(self, input_ids, positions): ...
    def compute_logits(self, hidden_states): ...


class Worker(mock.MagicMock):
    """Runs out of memory on a long context. Each token that it samples is its own position."""

    def _get_child_mock(self, **_):
        return mock.MagicMock(return_value=None)

    def get_kv_cache_spec(self):
        shape = {"block_size": 16, "num_kv_heads": 1, "head_size": 16, "dtype": torch.float16}
        return {"layers.0": Attention(**shape)}

    def get_kv_cache_layer_configs(self):  # From 0.35 vLLM asks for these instead.
        spec = self.get_kv_cache_spec()["layers.0"]
        return {"layers.0": managers.FullAttentionManager.layer_config(spec)}

    def get_model(self):
        return torch.nn.Module()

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
            end = starts[name] + width
            if end > LONGEST_CONTEXT_THAT_FITS:
                raise torch.OutOfMemoryError(f"no room for a context of {end} tokens")
            tokens[name] = [end] if end >= engine.scheduler.requests[name].num_tokens else []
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
            block_size=16,
            max_num_batched_tokens=64,
        ).create_engine_config()
    worker.worker = worker
    worker.vllm_config = config
    worker.model_runner = SimpleNamespace(compilation_config=config.compilation_config)
    executor = UniProcExecutor.__new__(UniProcExecutor)
    executor.vllm_config = config
    executor.driver_worker = worker
    return EngineCore(config, lambda _: executor, False)


def answers_to(**prompt_lengths):
    """Return each request's tokens, followed by the reason for which it ended."""
    for name, length in prompt_lengths.items():
        prompt, settings = [length] * length, SamplingParams(max_tokens=10)
        request = Request(name, prompt, settings, None, block_hasher=engine.request_block_hasher)
        engine.add_request(request)
    answers = {name: [] for name in prompt_lengths}
    for _ in range(100):
        for batch in (engine.step_fn()[0] or {}).values():
            for output in batch.outputs:
                answers[output.request_id].extend(output.new_token_ids)
                if output.finished:
                    answers[output.request_id].append(str(output.finish_reason))
    return answers


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
torch.accelerator.memory_stats = lambda _: {}
torch.accelerator.synchronize = torch.accelerator.empty_cache = lambda: None
worker = Worker()
engine = start_engine()

undisturbed = answers_to(short=5)
assert undisturbed == {"short": [*range(5, 15), "length"]}, undisturbed
answers = answers_to(short=5, long=300)
assert answers == undisturbed | {"long": ["error"]}, answers
