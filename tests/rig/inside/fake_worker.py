"""vLLM's GPU worker, led to take the CPU for its CUDA device."""

import contextlib
import os
from unittest import mock

import fake_generator
import fake_graph
import fake_kernels
import fake_triton
import torch
from fake_device import memory, nothing
from rig_worker import RigWorker
from vllm.platforms.interface import Platform
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker import gpu_worker, utils
from vllm.v1.worker.gpu import buffer_utils

fake_generator.install()
fake_graph.install()
fake_kernels.install()
fake_triton.install()
# These compile and tune kernels for a real device.
gpu_worker.kernel_warmup = gpu_worker.warmup_kernels = nothing
gpu_worker.vmm_unavailable_reason = nothing
# The interpreter fails on this kernel; vLLM has a torch path beside it.
topk_topp_sampler.HAS_TRITON = False
buffer_utils.is_uva_available = lambda: True
buffer_utils.get_accelerator_view_from_cpu_tensor = lambda tensor: tensor
if not hasattr(Platform, "check_runner_kv_caches_multi_layer"):
    # Older releases let a drafter's layer have the number of another only on platforms they know.
    utils.current_platform = mock.Mock(wraps=utils.current_platform, is_cpu=lambda: True)


class FakeWorker(RigWorker):
    def init_device(self):
        if os.environ.get("RIG_COUNT_MEMORY"):
            memory.__enter__()
        cuda = mock.Mock(wraps=torch.cuda, is_available=lambda: True, device_count=lambda: 2)
        with (
            mock.patch.object(self.device_config, "device_type", "cuda"),
            mock.patch.object(gpu_worker, "torch", _Torch(cuda)),
        ):
            super().init_device()

    def be_refused_memory(self):
        memory.refusals += 1

    def _maybe_get_memory_pool_context(self, tag):
        return contextlib.nullcontext()


class _Torch:
    """torch as `init_device` sees it."""

    def __init__(self, cuda):
        self.cuda = cuda

    def device(self, name):
        return torch.device("cpu")

    def __getattr__(self, name):
        return getattr(torch, name)
