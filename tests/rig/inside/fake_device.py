"""Make torch's device calls work on the CPU: streams, events and a memory of a set size."""

import os
import weakref
from types import SimpleNamespace

import fake_vision
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def nothing(*args, **kwargs):
    return None


class Memory(TorchDispatchMode):
    """While entered, counts each new storage, and runs out as torch's CUDA allocator does."""

    def __init__(self, total):
        super().__init__()
        self.total = total
        self.fraction = 1.0
        self.live = self.peak = 0
        self.refusals = 0
        self.observers = []
        self._counted = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator.overloadpacket is not torch.ops.aten.set_:
            given = _storages((args, kwargs))
            for key, storage in _storages(result).items():
                if key not in given and key not in self._counted:
                    self._take(key, storage)
        return result

    def _take(self, key, storage):
        size, allowed = storage.nbytes(), int(self.fraction * self.total)
        if self.live + size > allowed:
            self.refusals += 1
            for observer in self.observers:
                observer(0, size, allowed, self.total - self.live)
            raise torch.OutOfMemoryError(
                f"The fake device is out of memory: asked for {size} bytes, "
                f"with {self.live} of {allowed} in use"
            )
        self._counted.add(key)
        self.live += size
        self.peak = max(self.peak, self.live)
        weakref.finalize(storage, self._give_back, key, size)

    def _give_back(self, key, size):
        self._counted.remove(key)
        self.live -= size

    def set_fraction(self, fraction, device=None):
        self.fraction = fraction

    def reset_peak(self, device=None):
        self.peak = self.live

    def stats(self, device=None):
        return {
            "allocated_bytes.all.current": self.live,
            "allocated_bytes.all.peak": self.peak,
            "reserved_bytes.all.current": self.live,
            "reserved_bytes.all.peak": self.peak,
            "num_ooms": self.refusals,
        }


def _storages(tree):
    tensors = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor))
    storages = (tensor.untyped_storage() for tensor in tensors if tensor.is_cpu)
    return {storage._cdata: storage for storage in storages}


memory = Memory(int(os.environ["RIG_DEVICE_BYTES"]))


class Event:
    __init__ = record = wait = synchronize = nothing

    def query(self):
        return True

    def elapsed_time(self, end):
        return 0.0


class Stream:
    device = torch.device("cpu")
    cuda_stream = 0
    __init__ = __exit__ = wait_event = wait_stream = synchronize = nothing

    def __enter__(self):
        return self

    def record_event(self, event=None):
        return event or Event()


def _unpinned(factory):
    return lambda *args, pin_memory=False, **kwargs: factory(*args, **kwargs)


def install():
    """Replace the calls that need a device."""
    # It reads torch's real functions when it is imported.
    import torch._dynamo
    import torch.utils._device

    torch._dynamo.variables.TorchInGraphFunctionVariable._get_handlers()
    shared = {
        "current_stream": Stream,
        "stream": Stream,
        "set_stream": nothing,
        "synchronize": nothing,
        "empty_cache": nothing,
        "empty_host_cache": nothing,
        "memory_stats": memory.stats,
        "reset_peak_memory_stats": memory.reset_peak,
        "memory_allocated": lambda device=None: memory.live,
        "memory_reserved": lambda device=None: memory.live,
        "max_memory_allocated": lambda device=None: memory.peak,
        "max_memory_reserved": lambda device=None: memory.peak,
        "mem_get_info": lambda device=None: (memory.total - memory.live, memory.total),
        "get_memory_info": lambda device=None: (memory.total - memory.live, memory.total),
    }
    vars(torch.cuda).update(
        shared,
        Event=Event,
        Stream=Stream,
        get_device_capability=lambda device=None: (9, 0),
        get_device_properties=lambda device=None: SimpleNamespace(multi_processor_count=1),
        set_per_process_memory_fraction=memory.set_fraction,
        get_per_process_memory_fraction=lambda device=None: memory.fraction,
    )
    vars(torch.accelerator).update(
        shared,
        device_count=lambda: 2,
        current_device_index=lambda: 0,
        set_device_index=nothing,
    )
    vars(torch).update(Event=Event, Stream=Stream)
    # `with torch.device(...)` lists the factories once, and must list the real ones.
    torch.utils._device._device_constructors()
    for factory in ("empty", "tensor", "zeros"):
        setattr(torch, factory, _unpinned(getattr(torch, factory)))
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch.Tensor.record_stream = nothing
    torch._C._cuda_attach_out_of_memory_observer = memory.observers.append
    torch.cuda.memory._record_memory_history = nothing
    torch.cuda.memory._snapshot = lambda *args, **kwargs: {"segments": [], "device_traces": []}


def plugin():
    """vLLM's platform entry point."""
    if torch.Event is not Event:
        install()
        fake_vision.install()
    return "fake_platform.FakePlatform"
