"""A CUDA graph on the CPU: it records torch's operators, and replays them into the same tensors.

Attention is one operator, which reads the metadata that it was captured with, as its kernel would.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from vllm import forward_context


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._nodes = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        context = forward_context._forward_context
        self._nodes.append((context, operator, args, kwargs or {}, result))
        return result

    def replay(self):
        for context, operator, args, kwargs, result in self._nodes:
            with forward_context.override_forward_context(context):
                fresh = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def install():
    torch.cuda.CUDAGraph = Graph
    torch.cuda.graph = lambda graph, *args, **kwargs: graph
