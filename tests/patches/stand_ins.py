"""Import a patch's helpers as vLLM would, with stand-ins for torch and the rest of vLLM."""

import builtins
import contextlib
import sys
import types
from unittest import mock

import pytest

from patcher.registry.discovery import BUILT_IN
from patcher.registry.load import load_patch
from tests.conftest import fetched
from tests.memory import Memory


class OutOfMemoryError(RuntimeError):
    pass


class Store(dict):
    """torch's key-value store."""

    set = dict.__setitem__

    def get(self, key):
        return self[key].encode() if isinstance(self[key], str) else self[key]

    def check(self, keys):
        return all(key in self for key in keys)

    def add(self, key, amount):
        self[key] = self.setdefault(key, 0) + amount
        return self[key]


class Anything(dict):
    """A module's globals, in which every name that is not given is a mock."""

    def __missing__(self, name):
        return getattr(builtins, name, None) or self.setdefault(name, mock.MagicMock())


def fake_torch():
    torch = mock.MagicMock(OutOfMemoryError=OutOfMemoryError, Tensor=mock.NonCallableMock)
    torch.distributed.get_rank.return_value = 0
    torch.distributed.get_world_size.return_value = 1
    torch.distributed.distributed_c10d._get_default_store.return_value = Store()
    return torch


@contextlib.contextmanager
def helpers_of(patch_id, modules):
    """Within, `from vllm._patcher import x` is that patch's x.py, over these modules by name."""
    package = types.ModuleType("vllm._patcher")
    package.__path__ = [str(BUILT_IN / patch_id)]
    stand_ins = {"vllm": types.ModuleType("vllm"), "vllm._patcher": package, **modules}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        for name, module in stand_ins.items():
            patch.setitem(sys.modules, name, module)
        yield
        for name in [name for name in sys.modules if name.startswith("vllm._patcher.")]:
            del sys.modules[name]


def built_in(patch_id):
    return load_patch(BUILT_IN / patch_id / "patch.toml")


def in_memory(version):
    """A real release's Python files."""
    release = fetched(version)
    paths = (path for path in release.files("vllm") if path.endswith(".py"))
    return Memory({path: release.read(path) for path in paths}, version)
