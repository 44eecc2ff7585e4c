"""A worker's side of an out-of-memory error: report the step as lost, and wait for the engine."""

import gc
import logging
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from vllm._patcher import oom_ranks

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.gpu_worker import Worker
    from vllm.v1.worker.worker_base import WorkerWrapperBase

logger = logging.getLogger(__name__)

# An error in one of these functions leaves the model runner's table of requests half written.
BOOKKEEPING = frozenset(
    {
        "_update_states",
        "add_requests",
        "apply_staged_writes",
        "finish_requests",
        "free_states",
        "update_requests",
    }
)
# A kernel built on torch's stable ABI turns any error of torch's into a RuntimeError with this.
STABLE_ABI_MESSAGE = "API call failed"


class Lost:
    """Takes the place of the failed step's output, and of every later one until `resume`."""


def install(wrapper: "WorkerWrapperBase", recoverable: bool) -> None:
    """Put a guard around a worker's steps. The engine calls this on each worker."""
    worker = wrapper.worker
    guard = Guard(worker, recoverable)
    worker.oom_guard = guard
    worker.execute_model = guard.execute_model
    worker.sample_tokens = guard.sample_tokens


def resume(wrapper: "WorkerWrapperBase") -> None:
    """Let a worker run steps again. The engine calls this when no step is in flight."""
    wrapper.worker.oom_guard.resume()  # type: ignore[unused-ignore]


class Guard:
    """Turns a worker's out-of-memory error into a `Lost` output."""

    def __init__(self, worker: "Worker", recoverable: bool) -> None:
        self._runner = worker.model_runner
        self._device = worker.device
        self._execute_model = worker.execute_model
        self._sample_tokens = worker.sample_tokens
        self._recoverable = recoverable
        self._ranks: oom_ranks.Ranks | None = None
        if torch.distributed.get_world_size() > 1:
            self._ranks = oom_ranks.Ranks()
        self._call_count = 0
        self._has_failed = False
        self._known_refusals = self._count_refusals()

    def execute_model(self, scheduler_output: object) -> object:
        """Run a step's forward pass, and return its output or `Lost`."""
        return self._call(self._execute_model, scheduler_output)

    def sample_tokens(self, grammar_output: object) -> object:
        """Sample a step's tokens, and return them or `Lost`."""
        undo_sampling = _save_sampling_state(self._runner)
        output = self._call(self._sample_tokens, grammar_output)
        if self._has_failed:
            undo_sampling()
        return output

    def resume(self) -> None:
        """Drop what the failed step left behind, and accept steps again."""
        torch.accelerator.synchronize()
        self._runner.execute_model_state = None
        for layer in self._runner.compilation_config.static_forward_context.values():
            # Shared experts refuse to run while their last result is unread. Older releases
            # keep them on the layer, and newer ones on the layer's runner.
            owner = getattr(layer, "runner", layer)
            experts = getattr(owner, "_shared_experts", None)
            if experts is not None and hasattr(experts, "_output"):
                experts._output = [None] * len(experts._output)
        gc.collect()
        torch.accelerator.empty_cache()
        self._known_refusals = self._count_refusals()
        self._has_failed = False

    def _call(self, method: Callable[[object], object], argument: object) -> object:
        """Return the method's result, or `Lost` if it or an earlier call ran out of memory."""
        self._call_count += 1
        if self._has_failed:
            return Lost()
        try:
            return method(argument)
        except RuntimeError as error:
            if not self._is_out_of_memory(error):
                raise
            logger.exception("A step ran out of memory.")
            stack = traceback.extract_tb(error.__traceback__)
            is_in_bookkeeping = any(frame.name in BOOKKEEPING for frame in stack)
            if is_in_bookkeeping or not self._recoverable:
                if self._ranks:
                    self._ranks.stop("it cannot be recovered from")
                raise
            if self._ranks:
                lines = [(frame.name, frame.lineno) for frame in stack]
                self._ranks.agree(place=f"call {self._call_count} at {lines}")
        self._has_failed = True
        return Lost()

    def _is_out_of_memory(self, error: RuntimeError) -> bool:
        """Return whether the error comes from an allocation that torch refused."""
        if isinstance(error, torch.OutOfMemoryError):
            return True
        # The message is the same for any other failure, so the allocator must confirm it.
        return STABLE_ABI_MESSAGE in str(error) and self._count_refusals() > self._known_refusals

    def _count_refusals(self) -> int:
        """Return how often torch's allocator has run out. This is too slow for every step."""
        refusals: int = torch.accelerator.memory_stats(self._device).get("num_ooms", 0)
        return refusals


def _save_sampling_state(runner: "GPUModelRunner") -> Callable[[], None]:
    """Return a function that undoes the next sampling.

    The V1 runner advances the requests' random generators, and forgets that it owes prompt
    logprobs. A recomputation resets neither. The V2 runner has no such state.
    """
    if not hasattr(runner, "num_prompt_logprobs"):
        return lambda: None
    # Only V1 has `input_batch`, which patcher's type check cannot tell from the test above.
    generators = runner.input_batch.generators.values()  # type: ignore[unused-ignore]
    states = [(generator, generator.get_state()) for generator in generators]
    owed_logprobs = dict(runner.num_prompt_logprobs)

    def undo() -> None:
        for generator, state in states:
            generator.set_state(state)
        runner.num_prompt_logprobs.update(owed_logprobs)

    return undo
