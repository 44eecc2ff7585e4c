"""The worker must refuse a pinned KV cache size that cannot fit, and take one that does.

The device and the model are stand-ins, so the pass that measures attention is left out.
"""

# ruff: noqa: E402
import os
from types import SimpleNamespace
from unittest import mock

import torch
import vllm.platforms

platform = vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()
platform.current_device = lambda: "cpu"

from vllm.config import CacheConfig, DeviceConfig, VllmConfig
from vllm.distributed import parallel_state
from vllm.v1.worker import gpu_worker

GIB = 2**30
TOTAL, WEIGHTS = 100 * GIB, 60 * GIB

torch.accelerator.memory_stats = lambda *_: {
    f"{kind}_bytes.all.{when}": WEIGHTS
    for kind in ("allocated", "reserved")
    for when in ("current", "peak")
}
torch.accelerator.memory_reserved = lambda *_: WEIGHTS
torch.accelerator.get_memory_info = lambda *_: (TOTAL - WEIGHTS, TOTAL)
torch.accelerator.empty_cache = mock.Mock()
torch.accelerator.reset_peak_memory_stats = torch.accelerator.synchronize = mock.Mock()

os.environ.update(PINNED_KV_SKIP="0", PINNED_KV_WARN_ONLY="0", GLOO_SOCKET_IFNAME="lo")
torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
parallel_state._PP = SimpleNamespace(rank_in_group=0, world_size=1)


def cache_size(pin):
    """Return the size that a worker reports for its KV cache."""
    worker = mock.MagicMock(device=torch.device("cpu"), memory_cap=1.0)
    worker.init_snapshot = gpu_worker.MemorySnapshot()
    worker.cache_config = CacheConfig(kv_cache_memory_bytes=pin)
    worker.vllm_config = VllmConfig(device_config=DeviceConfig("cpu"))
    worker.model_config.multimodal_config = None
    worker.model_runner = SimpleNamespace(profile_run=mock.Mock())
    layer = SimpleNamespace(block_size=16, page_size_bytes=2**20)
    worker.get_kv_cache_spec.return_value = {"layer": layer}
    return gpu_worker.Worker.determine_available_memory(worker)


assert cache_size(39 * GIB) == 39 * GIB
try:
    cache_size(41 * GIB)
except ValueError as error:
    assert str(TOTAL - WEIGHTS) in str(error), f"the refusal does not say what fits: {error}"
else:
    raise AssertionError("41 GiB are pinned beside 60 GiB of weights, on a device of 100 GiB")
