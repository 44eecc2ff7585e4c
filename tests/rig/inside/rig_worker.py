"""vLLM's GPU worker, with faults to order and scratch memory that grows with the context."""

import collections
import contextlib
import json
import os
import pkgutil
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from vllm.forward_context import get_forward_context
from vllm.v1.worker.gpu_worker import Worker

# As a sparse indexer does, attention takes this many bytes for each pair of chunk and context.
SCRATCH = int(os.environ.get("RIG_SCRATCH", 0))
# What is left of an out-of-memory error inside a kernel that is built on torch's stable ABI.
STABLE_ABI_MESSAGE = (
    'torch_call_dispatcher( "aten::new_empty", "", stack.data(), TORCH_ABI_VERSION) '
    "API call failed at torch/csrc/stable/ops.h, line 933"
)


class RigWorker(Worker):
    def init_device(self):
        if self.load_config.load_format == "seeded":
            import seeded_weights

            seeded_weights.prepare(self.model_config)
        super().init_device()

    def load_model(self, *args, **kwargs):
        super().load_model(*args, **kwargs)
        self.arm(**json.loads(os.environ.get("RIG_FAULT", "{}")))
        runner = self.model_runner
        for layer in self._layers():
            if hasattr(layer, "impl"):
                method = "forward_mqa" if hasattr(layer.impl, "forward_mqa") else "forward"
                self._before(layer.impl, method, self._attention)
        for module in runner.get_model().modules():
            if hasattr(module, "w2_weight"):
                self._after(module.quant_method, "apply", "experts")
        self._before(runner.get_model(), "compute_logits", lambda: self.visit("logits"))
        self._after(runner, "sample" if hasattr(runner, "sample") else "_sample", "sampler")
        self._after(runner, "initialize_kv_cache", "cache")
        if drafter := getattr(runner, "speculator", None) or getattr(runner, "drafter", None):
            self._after(drafter, "propose", "drafter")
        # A test names a `module:function` of this folder to change the worker further.
        if setup := os.environ.get("RIG_SETUP"):
            pkgutil.resolve_name(setup)(self)

    def arm(self, site=None, at=(), ranks=None, error="OutOfMemoryError"):
        """Raise at those visits to a site, counted from now, and return the counts until now.

        `error` is "OutOfMemoryError", "stable ABI" (a kernel is refused memory), "stable ABI bug"
        (the same message, with no lack of memory) or "RuntimeError".
        """
        before = getattr(self, "_visits", {})
        is_chosen = ranks is None or self.rank in ranks
        self._site, self._at = site, at if is_chosen else ()
        self._error = error
        self._visits = collections.Counter()
        return dict(before)

    def visit(self, site):
        self._visits[site] += 1
        if site == self._site and self._visits[site] in self._at:
            self._visits["faults"] += 1
            self._visits["faults since scrambling"] += 1
            self._raise(f"injected at {site} {self._visits[site]}")

    def _raise(self, place):
        if self._error == "stable ABI":
            self.be_refused_memory()
        if self._error.startswith("stable ABI"):
            raise RuntimeError(f"{STABLE_ABI_MESSAGE} ({place})")
        raise getattr(torch, self._error, RuntimeError)(place)

    def be_refused_memory(self):
        """Ask torch's allocator for more than any device has, so that it counts a refusal."""
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 46, dtype=torch.uint8, device=self.device)

    def execute_model(self, *args):
        if self._visits.pop("faults since scrambling", 0):
            # A recomputed request may get its old blocks back, with the right values in them.
            self.scramble_cache()
        return self._watching_operators(super().execute_model, *args)

    def sample_tokens(self, *args):
        return self._watching_operators(super().sample_tokens, *args)

    @torch.inference_mode()
    def scramble_cache(self):
        """So that a block which was never computed cannot hold the right answer by luck."""
        for layer in self._layers():
            for cache in torch.utils._pytree.tree_leaves(getattr(layer, "kv_cache", ())):
                if cache.is_floating_point():
                    cache.normal_()
                else:
                    cache.random_(100)  # As fp8 or float32, such bytes are finite.

    def known_requests(self):
        runner = self.model_runner
        is_v2 = hasattr(runner, "req_states")
        return sorted(runner.req_states.req_id_to_index if is_v2 else runner.requests)

    def peak_bytes(self):
        """The most that torch has held since the last call."""
        peak = torch.cuda.max_memory_reserved(self.device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.device)
        return peak

    def _layers(self):
        return self.vllm_config.compilation_config.static_forward_context.values()

    def _attention(self):
        if layers := get_forward_context().attn_metadata:
            self.visit("attention")
            shape = next(each for each in layers.values() if hasattr(each, "max_query_len"))
            size = SCRATCH * shape.max_query_len * shape.max_seq_len
            torch.empty(size, dtype=torch.uint8, device=self.device)

    def _before(self, owner, name, hook):
        method = getattr(owner, name)

        def hooked(*args, **kwargs):
            hook()
            return method(*args, **kwargs)

        setattr(owner, name, hooked)

    def _after(self, owner, name, site):
        method = getattr(owner, name)

        def hooked(*args, **kwargs):
            result = method(*args, **kwargs)
            self.visit(site)
            return result

        setattr(owner, name, hooked)

    def _watching_operators(self, call, *args):
        if self._site not in ("operator", "bookkeeping"):
            return call(*args)
        with _Operators(self):
            return call(*args)


class _Operators(TorchDispatchMode):
    """Makes a site of every torch operator in a step that could allocate."""

    def __init__(self, worker):
        from vllm._patcher.oom_worker import BOOKKEEPING

        super().__init__()
        self._worker, self._bookkeeping = worker, BOOKKEEPING

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            frame = sys._getframe()
            while frame and frame.f_code.co_name not in self._bookkeeping:
                frame = frame.f_back
            self._worker.visit("bookkeeping" if frame else "operator")
        return operator(*args, **(kwargs or {}))
