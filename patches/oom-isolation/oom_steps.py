"""Choose the size of steps, and where chunks end, so that a recomputation fits and is right.

A step's budget is the most tokens that it may hold. A chunk is one request's part of a step.
"""

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

# Below this, the memory that a step takes hardly depends on its budget.
SMALLEST_BUDGET = 16


class StepSizes:
    """Lowers the scheduler's budget for a time, and shortens chunks that would end badly."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._full_budget = scheduler.max_num_scheduled_tokens
        self._pool_size = _pool_size(scheduler)
        self._caches_mamba_states = getattr(scheduler, "need_mamba_block_aligned_split", False)
        self._smallest_budget = max(SMALLEST_BUDGET, self._pool_size)
        if self._caches_mamba_states and not _can_schedule_part_of_a_block(scheduler):
            self._smallest_budget = scheduler.block_size

        if self._caches_mamba_states or self._pool_size > 1:
            # The scheduler asks this one method about every chunk, if the flag is set.
            self._shorten_as_vllm_does = scheduler._mamba_block_aligned_split
            scheduler._mamba_block_aligned_split = self._shorten_chunk
            scheduler.need_mamba_block_aligned_split = True

    def halve(self, failed_width: int) -> int | None:
        """Lower the budget to half of a failed chunk. Return it, or None if it cannot be lower."""
        budget = max(failed_width // 2, self._smallest_budget)
        if budget >= failed_width or not self._scheduler.scheduler_config.enable_chunked_prefill:
            return None
        self._scheduler.max_num_scheduled_tokens = budget
        return budget

    def restore(self) -> None:
        """Give the scheduler its full budget back."""
        self._scheduler.max_num_scheduled_tokens = self._full_budget

    def _shorten_chunk(self, request: Request, width: int, *more: int) -> int:
        """Return how many of a chunk's tokens may be scheduled."""
        # For a waiting request, the first two are the tokens found in local and remote caches.
        start: int = request.num_computed_tokens + sum(more[:2])
        if self._caches_mamba_states:
            width = self._shorten_as_vllm_does(request, width, *more)
        end = start + width
        if start >= request.num_tokens - 1:
            return width  # The request is decoding.

        block_size = self._scheduler.block_size
        is_halved = self._scheduler.max_num_scheduled_tokens < self._full_budget
        if self._caches_mamba_states and is_halved and start % block_size:
            # A block is cached with the state of the last chunk that ended in it, so one must end
            # on its edge. vLLM misses that edge beside a drafter with a smaller block.
            end = min(end, start - start % block_size + block_size)
        if end < request.num_tokens:
            # GLM's indexer writes a wrong pool if the next chunk starts inside one.
            end -= end % self._pool_size
        return max(end - start, 0)


def _pool_size(scheduler: Scheduler) -> int:
    """Return how many tokens GLM-5.3's indexer pools into one key, or 1 for other models."""
    model = scheduler.vllm_config.model_config.hf_text_config
    return getattr(model, "index_kpool", None) or 1


def _can_schedule_part_of_a_block(scheduler: Scheduler) -> bool:
    """Return whether a hybrid model makes progress on a budget of less than one block.

    Before 0.27 its chunks are rounded down to whole blocks, whatever the budget. A vendor's
    version number says nothing, so this looks at whether the rounding reads the budget.
    """
    return "max_num_scheduled_tokens" in scheduler._mamba_block_aligned_split.__code__.co_names
