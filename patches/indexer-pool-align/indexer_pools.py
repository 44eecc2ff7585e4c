"""Tell vLLM's scheduler where a chunk of a prompt may end, for an indexer that pools its keys.

The indexer makes a pool from the tokens of one step. If a chunk starts inside a pool, that pool is
never written, or is made with another request's tokens.

vLLM's objects are typed `Any`, since their classes differ from release to release.
"""

from typing import Any


def cut(scheduler: Any, request: Any, start: int, length: int) -> int:
    """Return how many of a chunk's tokens may be scheduled. With none, it waits for more room."""
    model = scheduler.vllm_config.model_config.hf_text_config
    pool_size: int = getattr(model, "index_kpool", None) or 1
    end = start + length
    if end >= request.num_tokens:
        return length
    whole_pools = length - end % pool_size
    if whole_pools > 0:
        return whole_pools
    if _could_wait_for_ever(scheduler, request, pool_size):
        return length
    return 0


def _could_wait_for_ever(scheduler: Any, request: Any, pool_size: int) -> bool:
    """Return whether even a step of its own may leave a chunk no whole pool."""
    settings = scheduler.scheduler_config
    if settings.disable_chunked_mm_input and request.has_encoder_inputs:
        # An image that fills a step leaves no room for the tokens before it in its first pool.
        return True
    widest: int = settings.long_prefill_token_threshold or settings.max_num_batched_tokens
    # A drafter may need the last chunk to hold this many tokens of the prompt.
    lookahead: int = scheduler.num_prefill_lookahead
    return widest < pool_size + max(lookahead - 1, 0)
