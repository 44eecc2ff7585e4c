"""The worker must start, with a safe KV cache size, if free memory grows while it profiles.

The device is a stand-in that reports the figures below.
"""

# ruff: noqa: E402
from unittest import mock

import torch
import vllm.platforms

platform = vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()
platform.current_device = lambda: "cpu"

from vllm.config import CacheConfig, DeviceConfig, VllmConfig
from vllm.v1.worker import gpu_worker

GIB = 2**30
TOTAL, BUDGET, WEIGHTS, STEP = 100 * GIB, 50 * GIB, 10 * GIB, 4 * GIB


class Device:
    held = peak = 0
    others = 40 * GIB

    def memory_stats(self, *_):
        return {"allocated_bytes.all.peak": self.peak, "allocated_bytes.all.current": self.held}

    def memory_reserved(self, *_):
        return self.held

    def get_memory_info(self, *_):
        return TOTAL - self.others - self.held, TOTAL

    def reset_peak_memory_stats(self, *_):
        self.peak = self.held

    def empty_cache(self):
        pass


def cache_size(released):
    """Return the KV cache's size, if another process releases so much during the profile."""
    device = Device()
    for name, member in vars(Device).items():
        if callable(member):
            setattr(torch.accelerator, name, getattr(device, name))

    def profile_run(**_):
        device.peak = device.held + STEP
        device.others -= released

    worker = mock.MagicMock(requested_memory=BUDGET, init_snapshot=gpu_worker.MemorySnapshot())
    worker.vllm_config = VllmConfig(device_config=DeviceConfig("cpu"))
    worker.cache_config = CacheConfig(gpu_memory_utilization=BUDGET / TOTAL)
    worker.model_config.multimodal_config = None
    worker.model_runner = mock.Mock(model_memory_usage=WEIGHTS, profile_run=profile_run)
    device.held = WEIGHTS
    return gpu_worker.Worker.determine_available_memory(worker)


undisturbed = cache_size(released=0)
assert undisturbed == BUDGET - WEIGHTS - STEP, undisturbed
for released in (30 * GIB, 5 * GIB):
    size = cache_size(released)
    assert size == undisturbed, f"the KV cache gets {size / GIB} GiB, not {undisturbed / GIB}"
