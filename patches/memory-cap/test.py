"""vLLM's worker must give torch the cap before it allocates anything.

The device is a stand-in, so this does not show that torch's allocator keeps to the cap.
"""

import os
from unittest import mock

import torch
from vllm.config import CacheConfig, ParallelConfig
from vllm.v1.worker import gpu_worker


class FirstAllocation(Exception):
    """The worker is about to start NCCL, which is the first to take memory."""


def caps_at_start(utilization):
    """Start a worker, and return the caps that torch has been given by its first allocation."""
    worker = mock.MagicMock(local_rank=0)
    worker.device_config.device_type = worker.device_config.device.type = "cuda"
    worker.parallel_config = ParallelConfig()
    worker.cache_config = CacheConfig(gpu_memory_utilization=utilization)
    platform = mock.MagicMock(logical_device_id_to_visible_device_id=int)
    platform.device_count.return_value = 1
    with (
        mock.patch.multiple(
            gpu_worker,
            create=True,
            current_platform=platform,
            current_stream=mock.Mock(),
            init_worker_distributed_environment=mock.Mock(side_effect=FirstAllocation),
        ),
        mock.patch.multiple(torch.accelerator, device_count=lambda: 1, set_device_index=id),
        mock.patch.object(torch.cuda, "device_count", lambda: 1),
        mock.patch.object(torch.cuda, "set_per_process_memory_fraction") as set_cap,
    ):
        try:
            gpu_worker.Worker.init_device(worker)
        except FirstAllocation:
            return [call.args for call in set_cap.call_args_list]
    raise AssertionError("the worker did not start NCCL")


for name in [name for name in os.environ if name.startswith("TORCH_MEM_")]:
    del os.environ[name]
assert caps_at_start(0.8) == [], "there is a cap that nobody asked for"

os.environ["TORCH_MEM_FRACTION"] = "0.85"
caps = caps_at_start(0.8)
assert caps == [(0.85, torch.device("cuda:0"))], f"the caps are {caps}, not one of 0.85"

try:
    caps_at_start(0.9)
except ValueError as error:
    assert "TORCH_MEM_FRACTION" in str(error), error
else:
    raise AssertionError("a worker starts with a budget above its cap")
