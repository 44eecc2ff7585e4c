"""Tell vLLM's scheduler how many tokens lie between two cached mamba states.

The scheduler is typed `Any`, since its class differs from release to release.
"""

from typing import Any

from vllm.v1.core.single_type_kv_cache_manager import MambaManager


def state_block_size(scheduler: Any) -> int:
    """Return the block size of the mamba layers, in tokens."""
    # `cache_config.mamba_block_size` will not do. With workers in other processes, most releases
    # settle it only there, and the scheduler's copy keeps its first value.
    for manager in scheduler.kv_cache_manager.coordinator.single_type_managers:
        if isinstance(manager, MambaManager):
            return int(manager.block_size)
    return int(scheduler.cache_config.block_size)


def require_whole_block(scheduler: Any) -> None:
    """Raise if no step can hold a whole mamba block, since long prompts would then never run."""
    if not scheduler.need_mamba_block_aligned_split or _can_end_inside_a_block(scheduler):
        return
    block_size = state_block_size(scheduler)
    if block_size == scheduler.cache_config.block_size:
        return
    longest_chunk = scheduler.max_num_scheduled_tokens
    if scheduler.scheduler_config.long_prefill_token_threshold:
        longest_chunk = min(longest_chunk, scheduler.scheduler_config.long_prefill_token_threshold)
    if longest_chunk < block_size:
        raise ValueError(
            f"mamba-chunk-align: a mamba block has {block_size} tokens, but a step can take only "
            f"{longest_chunk} of a prompt. Raise --max-num-batched-tokens, and "
            "--long-prefill-token-threshold if it is set, or pass --no-enable-prefix-caching."
        )


def _can_end_inside_a_block(scheduler: Any) -> bool:
    """Return whether the `short-chunk` edit is in place, by the variable that it adds."""
    split = type(scheduler)._mamba_block_aligned_split
    return "smallest_block" in split.__code__.co_varnames
