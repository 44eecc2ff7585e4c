"""A worker's side of an out-of-memory error: report the step as lost, and wait for the engine."""

import gc
import logging
import traceback
from collections.abc import Callable
from typing import Any

import torch
from vllm._patcher import oom_ranks

logger = logging.getLogger(__name__)

# An error in one of these leaves the model runner's table of requests half written.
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


class Lost:
    """Stands for the output of the step that failed, and of each one after it until `resume`."""


def install(wrapper: Any, recoverable: bool) -> None:
    """Called by the engine on each worker."""
    worker = wrapper.worker
    worker.oom_guard = guard = Guard(worker, recoverable)
    worker.execute_model, worker.sample_tokens = guard.execute_model, guard.sample_tokens


def resume(wrapper: Any) -> None:
    """Called by the engine on each worker, when no step is in flight."""
    wrapper.worker.oom_guard.resume()


class Guard:
    def __init__(self, worker: Any, recoverable: bool) -> None:
        self._runner = worker.model_runner
        self._execute_model, self._sample_tokens = worker.execute_model, worker.sample_tokens
        self._recoverable = recoverable
        self._ranks = oom_ranks.Ranks() if torch.distributed.get_world_size() > 1 else None
        self._calls = 0
        self._has_failed = False

    def execute_model(self, scheduler_output: Any) -> Any:
        return self._guarded(self._execute_model, scheduler_output)

    def sample_tokens(self, grammar_output: Any) -> Any:
        rewind = _sampling_checkpoint(self._runner)
        output = self._guarded(self._sample_tokens, grammar_output)
        if self._has_failed:
            rewind()
        return output

    def _guarded(self, call: Callable[[Any], Any], argument: Any) -> Any:
        self._calls += 1
        if self._has_failed:
            return Lost()
        try:
            return call(argument)
        except torch.OutOfMemoryError as error:
            logger.exception("A step ran out of memory.")
            stack = traceback.extract_tb(error.__traceback__)
            if not self._recoverable or any(frame.name in BOOKKEEPING for frame in stack):
                if self._ranks:
                    self._ranks.stop("it cannot be recovered from")
                raise
            if self._ranks:
                self._ranks.agree(repr([self._calls, *((f.name, f.lineno) for f in stack)]))
        self._has_failed = True
        return Lost()

    def resume(self) -> None:
        torch.accelerator.synchronize()
        self._runner.execute_model_state = None
        for layer in self._runner.compilation_config.static_forward_context.values():
            # Shared experts refuse to run while their last result is unread.
            experts = getattr(getattr(layer, "runner", layer), "_shared_experts", None)
            if experts is not None and hasattr(experts, "_output"):
                experts._output = [None] * len(experts._output)
        gc.collect()
        torch.accelerator.empty_cache()
        self._has_failed = False


def _sampling_checkpoint(runner: Any) -> Callable[[], None]:
    """How to take back a sampling: the V1 runner advances state that it keeps across a retry."""
    if not hasattr(runner, "num_prompt_logprobs"):
        return lambda: None
    states = [(each, each.get_state()) for each in runner.input_batch.generators.values()]
    owed = dict(runner.num_prompt_logprobs)

    def rewind() -> None:
        for generator, state in states:
            generator.set_state(state)
        runner.num_prompt_logprobs.update(owed)

    return rewind
