"""A vLLM platform that runs the GPU worker and its model runners on the fake device."""

import os

import torch
from fake_device import memory, nothing
from vllm.platforms.interface import Platform, PlatformEnum


def _always(value):
    return classmethod(lambda cls, *args, **kwargs: value)


class FakePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    device_control_env_var = "CUDA_VISIBLE_DEVICES"

    check_if_supports_dtype = import_kernels = manual_seed_all = set_device = classmethod(nothing)
    check_runner_kv_caches_multi_layer = classmethod(nothing)
    get_attn_backend_cls = _always("fake_attention.Backend")
    get_static_graph_wrapper_cls = _always("vllm.compilation.cuda_graph.CUDAGraphWrapper")
    get_device_name = _always("fake device")
    get_device_total_memory = _always(memory.total)
    is_pin_memory_available = _always(False)
    num_compute_units = _always(1)
    support_hybrid_kv_cache = support_static_graph_mode = _always(True)
    use_custom_op_collectives = _always(True)
    graph_pool_handle = _always((0, 0))

    @classmethod
    def get_accelerator_view_from_cpu_tensor(cls, cpu_tensor):
        return cpu_tensor

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "fake_worker.FakeWorker"
        config.parallel_config.disable_custom_all_reduce = True
        config.compilation_config.custom_ops = ["none"]
        if os.environ.get("RIG_OFFER_EXTENSIBLE_CACHE"):
            # As on CUDA. vLLM settles it as off on any plugin's platform.
            config.cache_config.enable_extensible_kv_cache = True
            config.cache_config._extensible_kv_cache_resolved = True

    @classmethod
    def get_pass_manager_cls(cls):
        from vllm.compilation.passes import pass_manager

        # It rewrites calls of vLLM's compiled kernels, which are not here.
        pass_manager.FixFunctionalizationPass.__call__ = nothing
        return super().get_pass_manager_cls()

    @classmethod
    def opaque_attention_op(cls):
        """Only for a graph: what happens inside one operator is not counted as memory."""
        from vllm.config import get_current_vllm_config

        return not get_current_vllm_config().model_config.enforce_eager

    @classmethod
    def get_current_memory_usage(cls, device=None):
        return memory.live

    def __getattr__(self, name):
        """Older releases ask the platform about memory, and CUDA's passes that on to torch."""
        if "mem" in name or name == "empty_cache":
            return getattr(torch.cuda, name)
        return super().__getattr__(name)

    @classmethod
    def logical_device_id_to_visible_device_id(cls, index):
        return index
