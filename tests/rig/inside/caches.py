"""A scenario about vLLM's caches on disk."""

import inspect

import torch
from memory import generate
from vllm.v1.worker.startup_plan import compute_plan_fingerprint


def let_graphs_be_saved(worker):
    """torch saves a graph's functions by name, so give the fake device's wrappers their names."""
    for name in ("empty", "tensor", "zeros"):
        factory = getattr(torch, name)
        if inspect.isfunction(factory):
            factory.__module__, factory.__name__ = "torch", name


def tokens_and_plan(llm):
    """Return one prompt's tokens, and the key under which a startup plan would be saved."""
    return {
        "tokens": generate(llm)["tokens"],
        "plan": compute_plan_fingerprint(llm.llm_engine.vllm_config, 0, 1),
    }
