"""The engine's side of an out-of-memory error: fail one request, and recompute the others.

A "step" here is vLLM's `SchedulerOutput`: the work of one forward pass.
"""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import torch
from vllm._patcher import oom_steps, oom_support, oom_worker
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.executor.multiproc_executor import MultiprocExecutor
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine.core import EngineCore

logger = logging.getLogger(__name__)

OutputsByClient = dict[int, EngineCoreOutputs]


@dataclass(frozen=True)
class Chunk:
    """One request's part of a step: `width` tokens, after `start` that are already computed."""

    request_id: str
    start: int
    width: int

    @property
    def attention_size(self) -> int:
        """Return the chunk's length times its context, which scratch memory grows with."""
        return self.width * (self.start + self.width)


def install(core: "EngineCore") -> None:
    """Turn recovery on if it is proved for this engine, and log whether it is on."""
    obstacles = oom_support.obstacles(core)
    if obstacles:
        logger.warning(
            "An out-of-memory error stays fatal: recovery is not proved with %s.",
            ", ".join(obstacles),
        )
        if isinstance(core.model_executor, MultiprocExecutor):
            # The guards still stop every rank, so that none is left waiting in a collective.
            core.model_executor.collective_rpc(oom_worker.install, args=(False,))
        return
    core.model_executor.collective_rpc(oom_worker.install, args=(True,))
    recovery = Recovery(core)
    core.step_fn = recovery.step
    core.scheduler.update_from_output = recovery.update_from_output
    logger.info(
        "An out-of-memory error in a step fails one request. It stays fatal while a request has "
        "media, prompt embeddings or streamed input, and where ranks do not all run out at the "
        "same place."
    )


class Recovery:
    """Wraps the engine's step, and keeps the outputs of lost steps from the scheduler."""

    def __init__(self, core: "EngineCore") -> None:
        self._core = core
        self._scheduler = cast("Scheduler", core.scheduler)
        self._run_step = core.step_fn
        self._update_scheduler = core.scheduler.update_from_output
        self._step_sizes = oom_steps.StepSizes(core.scheduler)
        # The step that failed, followed by those that the workers skipped.
        self._lost_steps: list[SchedulerOutput] = []
        # Each request that is being recomputed, with the number of tokens it had generated.
        self._recomputing: dict[Request, int] = {}

    def update_from_output(
        self, step: SchedulerOutput, output: ModelRunnerOutput | oom_worker.Lost
    ) -> OutputsByClient:
        """Pass a step's output to the scheduler, or put the step aside if it was lost."""
        if isinstance(output, oom_worker.Lost):
            self._lost_steps.append(step)
            return {}
        outputs: OutputsByClient = self._update_scheduler(step, output)
        return outputs

    def step(self) -> tuple[OutputsByClient | None, bool]:
        """Run one step, and recover if it was lost. Return the outputs, and whether it ran."""
        result: tuple[OutputsByClient | None, bool] = self._run_step()
        if self._lost_steps:
            # If told that the model ran, the engine would fetch the lost step's draft tokens.
            return self._recover(), False
        if self._recomputing:
            self._restore_budget_once_recomputed()
        return result

    def _recover(self) -> OutputsByClient:
        """Undo the lost steps, and return what the clients must be told."""
        failed, *skipped = self._lost_steps + self._take_queued_steps()
        self._lost_steps.clear()
        obstacle = oom_support.request_obstacle(self._scheduler.requests.values(), failed)
        if obstacle:
            raise torch.OutOfMemoryError(f"Out of memory, and fatal beside {obstacle}.")
        self._core.model_executor.collective_rpc(oom_worker.resume)

        outputs = self._make_room(_largest_chunk(failed))
        for step in (failed, *skipped):
            # An output with no tokens only tells the scheduler that the step has ended.
            for client, more in self._update_scheduler(step, _empty_output(step)).items():
                outputs.setdefault(client, EngineCoreOutputs()).outputs.extend(more.outputs)
        self._restart_requests()
        for step in skipped:
            self._repeat_request_changes(step)
        return outputs

    def _take_queued_steps(self) -> list[SchedulerOutput]:
        """Remove and return the steps that were sent before the failure was known, oldest first."""
        steps = []
        while self._core.batch_queue:
            future, step, _ = self._core.batch_queue.pop()
            future.result()
            steps.append(step)
        deferred = getattr(self._core, "deferred_step", None)
        if deferred:
            self._core.deferred_step = None
            steps.append(deferred[0])
        return steps

    def _make_room(self, chunk: Chunk) -> OutputsByClient:
        """Make the next try smaller: halve the steps if that can help, or else fail the request."""
        request = self._scheduler.requests.get(chunk.request_id)
        if request is None:
            logger.error(
                "Out of memory: request %s has ended; recomputing the rest.", chunk.request_id
            )
            return {}

        # Tokens that fitted one at a time may not fit when they are recomputed in a chunk.
        is_recomputing = request.num_output_tokens > 0 and chunk.start < request.num_tokens - 1
        if is_recomputing and (budget := self._step_sizes.halve(chunk.width)):
            logger.error(
                "Out of memory recomputing request %s: trying steps of %d tokens.",
                chunk.request_id,
                budget,
            )
            return {}

        self._scheduler.finish_requests(chunk.request_id, RequestStatus.FINISHED_ERROR)
        logger.error(
            "Out of memory: failing request %s, at %d tokens after %d; recomputing the other %d.",
            chunk.request_id,
            chunk.width,
            chunk.start,
            len(self._scheduler.running),
        )
        error = EngineCoreOutput(chunk.request_id, [], finish_reason=FinishReason.ERROR)
        return {request.client_index: EngineCoreOutputs(outputs=[error])}

    def _restore_budget_once_recomputed(self) -> None:
        """Go back to full steps when each recomputed request has a new token or has ended."""
        for request, generated in list(self._recomputing.items()):
            if request.num_output_tokens != generated or request.is_finished():
                del self._recomputing[request]
        if not self._recomputing:
            self._step_sizes.restore()

    def _restart_requests(self) -> None:
        """Empty the prefix cache, and have every running request computed from its first token.

        Nothing in the cache can be trusted: blocks enter it when they are scheduled, before they
        are computed, and mamba states change in place. vLLM raises if a block is still held.
        """
        self._scheduler.reset_prefix_cache(reset_running_requests=True)
        self._recomputing = {}
        for request in self._scheduler.requests.values():
            if request.num_output_tokens:
                self._recomputing[request] = request.num_output_tokens
            # After a reset, older releases drop a request's next outputs as stale. None is in
            # flight here, so they would drop good ones.
            for stale_count in ("discard_latest_async_tokens", "async_tokens_to_discard"):
                if hasattr(request, stale_count):
                    setattr(request, stale_count, 0)
        self._restore_budget_once_recomputed()

    def _repeat_request_changes(self, skipped: SchedulerOutput) -> None:
        """Have the next step tell the workers which requests a skipped step added and removed."""
        scheduler = self._scheduler
        scheduler.finished_req_ids |= skipped.finished_req_ids
        if oom_support.uses_v2_runner(scheduler):
            # The oldest releases lack this set, and recovery refuses their V2 runner.
            preempted = scheduler.reset_preempted_req_ids  # type: ignore[unused-ignore]
            preempted |= skipped.preempted_req_ids
            return
        for new in skipped.scheduled_new_reqs:
            # The V1 runner has never heard of this request, so it must be sent as new again.
            request = scheduler.requests.get(new.req_id)
            if request is not None:
                request.status = RequestStatus.WAITING


def _largest_chunk(step: SchedulerOutput) -> Chunk:
    """Return the step's chunk that is likely to have taken the most memory."""
    cached = step.scheduled_cached_reqs
    starts = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
    for new in step.scheduled_new_reqs:
        starts[new.req_id] = new.num_computed_tokens
    chunks = []
    for request_id, width in step.num_scheduled_tokens.items():
        chunks.append(Chunk(request_id, starts[request_id], width))
    return max(chunks, key=lambda chunk: chunk.attention_size)


def _empty_output(step: SchedulerOutput) -> ModelRunnerOutput:
    """Return an output for the step in which no request has a token."""
    request_ids = list(step.num_scheduled_tokens)
    fields: dict[str, object] = {"req_ids": request_ids}
    fields["sampled_token_ids"] = [[] for _ in request_ids]
    if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
        fields["req_id_to_index"] = {name: index for index, name in enumerate(request_ids)}
    return ModelRunnerOutput(**fields)
