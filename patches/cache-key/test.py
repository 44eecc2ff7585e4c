"""vLLM's cache keys must change when a user's patch changes, and only then."""

# ruff: noqa: E402
import multiprocessing
import sys
import tempfile
from pathlib import Path

import vllm.platforms

vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

from vllm.config import DeviceConfig, VllmConfig
from vllm.model_executor.models.registry import ModelRegistry


def read_keys():
    config = VllmConfig(device_config=DeviceConfig("cpu"))
    if hasattr(config, "compile_factors"):
        keys = {"the configuration's key": repr(config.compile_factors())}
    else:
        keys = {"the configuration's key": config.compute_hash()}
    model = ModelRegistry.models["LlamaForCausalLM"]
    if hasattr(model, "_get_cache_filename"):
        keys["the name of a model's cached facts"] = model._get_cache_filename()
    return keys


def keys_with(package, line):
    """Return the keys of a new process, in which a user's patch has put a line into a package."""
    (package / "kernel.py").write_text(f"# patcher:begin mine/edit\n{line}\n")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(read_keys)


with tempfile.TemporaryDirectory() as folder:
    sys.path.append(folder)
    package = Path(folder, "kernels")
    (package / "_patcher").mkdir(parents=True)
    (package / "_patcher/patched.txt").touch()
    first, changed, again = (keys_with(package, f"TILE = {size}") for size in (16, 64, 16))

for name, key in first.items():
    assert changed[name] != key, f"{name} stays the same when a patch changes"
    assert again[name] == key, f"{name} differs between two starts with the same patches"
