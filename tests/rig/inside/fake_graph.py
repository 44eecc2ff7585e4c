"""A CUDA graph on the CPU: it records torch's operators, and replays them into the same tensors.

Attention is one operator, which reads the metadata that it was captured with, as its kernel would.
So is a Triton kernel, and a piece of code that Inductor has compiled.
"""

import contextlib

import torch
from torch._inductor.output_code import CompiledFxGraph
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from vllm import forward_context
from vllm.distributed.parallel_state import GroupCoordinator


class Recorder(TorchDispatchMode):
    """One for all graphs: from inside an operator, vLLM may end a graph and begin the next."""

    nodes = None
    in_operator = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return self.record(operator, args, kwargs or {})

    def record(self, operator, args, kwargs):
        nodes, self.in_operator = self.nodes, True
        try:
            result = operator(*args, **kwargs)
        finally:
            self.in_operator = False
        if nodes is self.nodes:  # else vLLM runs this one itself, between the two graphs
            nodes.append((forward_context._forward_context, operator, args, kwargs, result))
        return result


recorder = Recorder()


class Graph:
    def capture_begin(self, **options):
        self._nodes = recorder.nodes = []
        if not recorder.in_operator:
            recorder.__enter__()

    def capture_end(self):
        recorder.nodes = None
        if not recorder.in_operator:
            recorder.__exit__(None, None, None)

    def replay(self):
        for context, operator, args, kwargs, result in self._nodes:
            with forward_context.override_forward_context(context):
                fresh = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextlib.contextmanager
def _capture(graph, *args, **kwargs):
    graph.capture_begin()
    try:
        yield
    finally:
        graph.capture_end()


def recorded(function, *args, **kwargs):
    """Call what torch's dispatcher does not see, as one operator of the graph being captured."""
    if recorder.nodes is None or recorder.in_operator:
        return function(*args, **kwargs)
    with _disable_current_modes():
        return recorder.record(function, args, kwargs)


def _run_compiled(code, inputs, run=CompiledFxGraph.__call__):
    # The code empties the list that it is given.
    return recorded(lambda *given: run(code, list(given)), *inputs)


def install():
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, _capture
    torch.ops._C.weak_ref_tensor = lambda tensor: tensor
    CompiledFxGraph.__call__ = _run_compiled
    # It readies CUDA's own collectives for a capture, and refuses any others.
    GroupCoordinator.graph_capture = lambda group, context=None: contextlib.nullcontext(context)
