"""Tell vLLM's scheduler where a chunk of a prompt may end, for a model with mamba layers.

A mamba block keeps the state of the last chunk that ended in it, and the prefix cache takes that
for the state at the block's end. So a chunk that starts inside a block must not run past its end.

vLLM's objects are typed `Any`, since their classes differ from release to release.
"""

from typing import Any

from vllm.v1.core.single_type_kv_cache_manager import MambaManager


class Chunk:
    """The tokens of one prompt that a step has room for, before the scheduler cuts them."""

    def __init__(self, scheduler: Any, request: Any, cached_tokens: int, length: int) -> None:
        self._start: int = request.num_computed_tokens + cached_tokens
        self._length = length
        self._request_end: int = request.num_tokens
        self._smallest_block: int = scheduler.cache_config.block_size
        self._mamba_block = _mamba_block_size(scheduler)

    def would_leave_a_stale_state(self) -> bool:
        """Return whether the chunk starts inside a mamba block and runs past that block's end."""
        if self._start % self._mamba_block == 0:
            return False
        tokens_left = self._request_end - self._start
        return min(self._length, tokens_left) > self.tokens_to_the_blocks_end()

    def tokens_to_the_blocks_end(self) -> int:
        return self._mamba_block - self._start % self._mamba_block

    def size_to_cut_on(self) -> int:
        """Return the mamba block's size, unless cutting on it would leave nothing of the chunk.

        A shorter chunk stays inside one mamba block, so it can be cut as unpatched vLLM cuts it.
        No prompt then waits for a step that has a whole mamba block to spare.
        """
        is_last = self._start + self._length >= self._request_end
        if is_last or self._length >= self._mamba_block:
            return self._mamba_block
        return self._smallest_block


def _mamba_block_size(scheduler: Any) -> int:
    # `cache_config.mamba_block_size` will not do. With workers in other processes, most releases
    # settle it only there, and the scheduler's copy keeps its first value.
    for manager in scheduler.kv_cache_manager.coordinator.single_type_managers:
        if isinstance(manager, MambaManager):
            return int(manager.block_size)
    return int(scheduler.cache_config.block_size)
