"""These tests call the patches' helpers on torch's own allocator, and need no vLLM.

With RIG_DEVICE_BYTES set, they run on the rig's faked device.
"""

import contextlib
import gc
import os
import sys
import types
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
# No test takes more than this, so they can run beside a server, and cannot starve a host.
CAP_BYTES = 256 << 20


@pytest.fixture(scope="session")
def torch():
    torch = pytest.importorskip("torch")
    # The helpers reach other ranks through the default group's store.
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield torch
    torch.distributed.destroy_process_group()


@pytest.fixture
def device(torch, monkeypatch):
    """The first GPU or the faked device, with no cap and no idle memory."""
    if "RIG_DEVICE_BYTES" in os.environ:
        monkeypatch.syspath_prepend(ROOT / "tests/rig/inside")
        fake = import_module("fake_device")
        fake.plugin()
        device, counting = torch.device("cpu"), fake.memory
    elif torch.cuda.is_available():
        device, counting = torch.device("cuda", 0), contextlib.nullcontext()
        torch.cuda.init()
    else:
        pytest.skip("torch sees no GPU")
    gc.collect()
    torch.cuda.empty_cache()
    with counting:
        yield device
    torch.cuda.set_per_process_memory_fraction(1.0, device)


@pytest.fixture
def helper(monkeypatch):
    """`helper("memory_cap")` imports a patch's helper afresh, with mocks for the rest of vLLM."""
    for name in list(os.environ):
        if name.startswith(("TORCH_MEM_", "PINNED_KV_")):
            monkeypatch.delenv(name)
    package = types.ModuleType("vllm._patcher")
    package.__path__ = [str(path.parent) for path in ROOT.glob("patches/*/patch.toml")]
    vllm = mock.MagicMock(current_platform=object())
    vllm.get_pp_group().rank_in_group = 0
    modules = dict.fromkeys(["vllm", "vllm.config", "vllm.distributed", "vllm.platforms"], vllm)
    for name, module in (modules | {"vllm._patcher": package}).items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda name: import_module(f"vllm._patcher.{name}")
    for name in [name for name in sys.modules if name.startswith("vllm._patcher.")]:
        del sys.modules[name]


@pytest.fixture
def worker(torch, device, helper, monkeypatch):
    """A stand-in for vLLM's worker, which memory-cap has held to CAP_BYTES."""
    cache = types.SimpleNamespace(kv_cache_memory_bytes=1, num_gpu_blocks_override=None)
    worker = types.SimpleNamespace(device=device, cache_config=cache)
    total = torch.cuda.mem_get_info(device)[1]
    monkeypatch.setenv("TORCH_MEM_FRACTION", repr(CAP_BYTES / total))
    helper("memory_cap").arm(worker)
    return worker


@pytest.fixture
def allocate(torch, device):
    """`allocate(8)` returns a tensor of that many MiB on the device."""
    return lambda mebibytes: torch.empty(mebibytes << 20, dtype=torch.uint8, device=device)
