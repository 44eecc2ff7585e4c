"""The least of a vLLM that the launch rules and their patches look at."""

MAMBA = "vllm/v1/worker/gpu/model_states/mamba_hybrid.py"
KV_CACHE = "vllm/v1/core/kv_cache_utils.py"

FILES = {
    "vllm/__init__.py": "",
    "vllm/_version.py": "__version__ = version = '0.31.0'\n",
    "vllm/config/cache.py": """
class CacheConfig:
    gpu_memory_utilization: float = Field(default=0.92, gt=0, le=1)
    kv_cache_memory_bytes: int | None = None
    mamba_block_size: int | None = None
""",
    "vllm/config/vllm.py": """
class VllmConfig:
    def compute_hash(self, vllm_factors, __version__):
        vllm_factors.append(__version__)
""",
    "vllm/model_executor/models/registry.py": """
class _LazyRegisteredModel:
    def _get_cache_filename(self):
        cls_name = "model"
""",
    "vllm/engine/arg_utils.py": """
def add_cli_args(group):
    group.add_argument("--tokenizer", type=str)
    group.add_argument("--tokenizer-mode", type=str)
    group.add_argument("--enable-prefix-caching", action=Switch)
    group.add_argument(
        "--tensor-parallel-size", "-tp", type=int
    )
""",
    "vllm/entrypoints/openai/cli_args.py": """
class FrontendArgs:
    chat_template: str = ""
""",
    "vllm/v1/worker/gpu_worker.py": """
import torch


class Worker:
    def init_device(self):
        torch.accelerator.set_device_index(self.device)
""",
    MAMBA: """
class MambaHybridModelState:
    def add_request(self, request):
        self.index = (request.num_computed_tokens - 1) // self.cache_config.block_size
""",
    "vllm/v1/core/sched/scheduler.py": """
class Scheduler:
    def _mamba_block_aligned_split(
        self, request, num_new_tokens, num_new_local_computed_tokens, num_external_computed_tokens
    ):
        block_size = self.cache_config.block_size
        last_cache_position = request.num_tokens - request.num_tokens % block_size
        return min(num_new_tokens, last_cache_position)
""",
    "vllm/v1/core/single_type_kv_cache_manager.py": "class MambaManager:\n    pass\n",
    "vllm/v1/core/kv_cache_coordinator.py": """
class KVCacheCoordinator:
    def __init__(self):
        self.single_type_managers = ()
""",
    KV_CACHE: """
def _get_kv_cache_groups_glm5_next(mla_specs, mla_names, mla_page, any_draft):
    compact_block = 64
    return compact_block


def _glm5_next_tensor_layout(draft_inner, mla_page):
    return any(s.block_size != 64 or s.page_size_padded != mla_page for s in draft_inner.values())
""",
}


def write_tree(site):
    for path, text in FILES.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
    return site


def rewrite(site, path, old, new):
    text = (site / path).read_text()
    assert old in text
    (site / path).write_text(text.replace(old, new))
