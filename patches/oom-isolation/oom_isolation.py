"""The engine's side of an out-of-memory error: fail one request, and recompute the others."""

import logging
from typing import Any

import torch
from vllm._patcher import oom_support, oom_worker
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.executor.multiproc_executor import MultiprocExecutor
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import RequestStatus

logger = logging.getLogger(__name__)

Outputs = dict[int, EngineCoreOutputs]  # by client


def install(core: Any) -> None:
    """Guard an engine's steps where recovery is proved, and say so either way."""
    obstacles = oom_support.obstacles(core)
    if obstacles:
        logger.warning(
            "An out-of-memory error stays fatal: recovery is not proved with %s.",
            ", ".join(obstacles),
        )
        if isinstance(core.model_executor, MultiprocExecutor):
            core.model_executor.collective_rpc(oom_worker.install, args=(False,))
        return
    core.model_executor.collective_rpc(oom_worker.install, args=(True,))
    recovery = Recovery(core)
    core.step_fn, core.scheduler.update_from_output = recovery.step, recovery.update_from_output
    logger.info(
        "An out-of-memory error in a step fails one request. It stays fatal while a request has "
        "media, prompt embeddings or streamed input, and where ranks do not all run out at the "
        "same place."
    )


class Recovery:
    """Stands around the engine's step, and between the workers' outputs and the scheduler."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._scheduler = core.scheduler
        self._step = core.step_fn
        self._update = core.scheduler.update_from_output
        self._full_budget = core.scheduler.max_num_scheduled_tokens
        self._lost: list[Any] = []  # the step that failed, then those the workers skipped
        self._catching_up: dict[Any, int] = {}  # requests, with the tokens that they had made

    def update_from_output(self, step: Any, output: Any) -> Outputs:
        if isinstance(output, oom_worker.Lost):
            self._lost.append(step)
            return {}
        outputs: Outputs = self._update(step, output)
        return outputs

    def step(self) -> tuple[Outputs | None, bool]:
        result: tuple[Outputs | None, bool] = self._step()
        if self._lost:
            # Not "executed", or the engine would fetch the lost step's draft tokens.
            return self._recover(), False
        if self._catching_up:
            self._widen_once_caught_up()
        return result

    def _recover(self) -> Outputs:
        failed, *skipped = [*self._lost, *self._take_queued_steps()]
        self._lost.clear()
        if obstacle := oom_support.request_obstacle(self._scheduler.requests.values(), failed):
            raise torch.OutOfMemoryError(f"Out of memory, and fatal beside {obstacle}.")
        self._core.model_executor.collective_rpc(oom_worker.resume)

        outputs = self._blame(failed)
        for step in (failed, *skipped):
            # With no tokens: this only settles the scheduler's count of what is in flight.
            for client, more in self._update(step, _no_tokens(step)).items():
                outputs.setdefault(client, EngineCoreOutputs()).outputs.extend(more.outputs)
        self._restart_requests()
        for step in skipped:
            self._send_again(step)
        return outputs

    def _take_queued_steps(self) -> list[Any]:
        """The steps that were sent before the failure was known, oldest first."""
        steps = []
        while self._core.batch_queue:
            future, step, _ = self._core.batch_queue.pop()
            future.result()
            steps.append(step)
        if deferred := getattr(self._core, "deferred_step", None):
            self._core.deferred_step = None
            steps.append(deferred[0])
        return steps

    def _blame(self, step: Any) -> Outputs:
        """Fail the step's largest request, unless the next try will be smaller without that."""
        request_id, start, width = _largest(step)
        request = self._scheduler.requests.get(request_id)
        if request is None:
            logger.error("Out of memory: request %s has ended; recomputing the rest.", request_id)
            return {}
        if self._narrow_for(request, start, width):
            return {}
        self._scheduler.finish_requests(request_id, RequestStatus.FINISHED_ERROR)
        logger.error(
            "Out of memory: failing request %s, at %d tokens after %d; recomputing the other %d.",
            *(request_id, width, start, len(self._scheduler.running)),
        )
        error = EngineCoreOutput(request_id, [], finish_reason=FinishReason.ERROR)
        return {request.client_index: EngineCoreOutputs(outputs=[error])}

    def _narrow_for(self, request: Any, start: int, width: int) -> bool:
        """Tokens that fitted one at a time may not fit as a chunk when they are recomputed."""
        is_recomputing = request.num_output_tokens > 0 and start < request.num_tokens - 1
        # A hybrid model's chunks end on blocks, so a smaller budget might schedule nothing.
        budget = max(width // 2, self._scheduler.block_size)
        can_split = self._scheduler.scheduler_config.enable_chunked_prefill
        if not (is_recomputing and can_split and budget < width):
            return False
        logger.error(
            "Out of memory recomputing request %s: trying steps of %d tokens.",
            *(request.request_id, budget),
        )
        self._scheduler.max_num_scheduled_tokens = budget
        return True

    def _widen_once_caught_up(self) -> None:
        self._catching_up = {
            request: made
            for request, made in self._catching_up.items()
            if request.num_output_tokens == made and not request.is_finished()
        }
        if not self._catching_up:
            self._scheduler.max_num_scheduled_tokens = self._full_budget

    def _restart_requests(self) -> None:
        """Blocks enter the prefix cache when scheduled, and mamba states change in place.

        So nothing that was computed can be trusted. vLLM raises if a block is still held.
        """
        self._scheduler.reset_prefix_cache(reset_running_requests=True)
        requests = self._scheduler.requests.values()
        self._catching_up = {
            request: request.num_output_tokens for request in requests if request.num_output_tokens
        }
        self._widen_once_caught_up()
        for request in requests:
            # Older releases now expect outputs in flight to drop, and would drop good ones.
            for expectation in ("discard_latest_async_tokens", "async_tokens_to_discard"):
                if hasattr(request, expectation):
                    setattr(request, expectation, 0)

    def _send_again(self, skipped: Any) -> None:
        """The workers never read which requests that step added and removed."""
        scheduler = self._scheduler
        scheduler.finished_req_ids |= skipped.finished_req_ids
        if oom_support.uses_v2_runner(scheduler):
            scheduler.reset_preempted_req_ids |= skipped.preempted_req_ids
            return
        for new in skipped.scheduled_new_reqs:
            if request := scheduler.requests.get(new.req_id):
                request.status = RequestStatus.WAITING


def _largest(step: Any) -> tuple[str, int, int]:
    """The ID, first position and width of the chunk with the most pairs of tokens to attend."""
    cached = step.scheduled_cached_reqs
    starts = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
    starts.update((new.req_id, new.num_computed_tokens) for new in step.scheduled_new_reqs)
    chunks = [(name, starts[name], width) for name, width in step.num_scheduled_tokens.items()]
    return max(chunks, key=lambda chunk: (chunk[1] + chunk[2]) * chunk[2])


def _no_tokens(step: Any) -> ModelRunnerOutput:
    names = list(step.num_scheduled_tokens)
    fields: dict[str, Any] = {"req_ids": names, "sampled_token_ids": [[] for _ in names]}
    if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
        fields["req_id_to_index"] = {name: index for index, name in enumerate(names)}
    return ModelRunnerOutput(**fields)
