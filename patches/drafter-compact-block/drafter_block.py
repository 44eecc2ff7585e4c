"""Check the drafter's block size against the three limits that are known only at start-up."""

from collections.abc import Sequence
from typing import Protocol

# The overlay's own block size. Every other size must be a multiple of it.
_SMALLEST = 64


class Spec(Protocol):
    """The part of vLLM's description of a layer's KV cache that is read here."""

    @property
    def block_size(self) -> int: ...

    @property
    def page_size_bytes(self) -> int: ...

    @property
    def page_size_padded(self) -> int | None: ...


class Backend(Protocol):
    """An attention backend of vLLM's."""

    def get_name(self) -> str: ...


def checked_drafter_block(size: int, mla_block: int, mla_page: int, drafter: Spec) -> int:
    """Return `size` if it divides the MLA block and its tokens fit the MLA page, or else raise."""
    token_bytes = drafter.page_size_bytes // drafter.block_size
    if mla_block % size:
        problem = f"does not divide the MLA block of {mla_block} tokens"
    elif size * token_bytes > mla_page:
        problem = f"needs {size * token_bytes} bytes a block, and the MLA page has {mla_page}"
    else:
        return size
    largest = min(mla_block, mla_page // token_bytes)
    sizes = []
    for other in range(_SMALLEST, largest + 1, _SMALLEST):
        if mla_block % other == 0:
            sizes.append(str(other))
    listed = ", ".join(sizes) or "none"
    raise ValueError(f"drafter-compact-block: size {size} {problem}. Sizes that fit: {listed}.")


def require_unsplit_block(
    size: int, spec: Spec, kernel_block: int, backends: Sequence[Backend]
) -> None:
    """Raise if the attention kernel would split the drafter's block, which padding rules out."""
    is_the_drafters = spec.block_size == size and spec.page_size_padded is not None
    if not is_the_drafters or kernel_block == size:
        return
    names = " and ".join(backend.get_name() for backend in backends)
    raise ValueError(
        f"drafter-compact-block: the drafter's attention backend, {names}, cannot take blocks of "
        f"{size} tokens. It would split them into blocks of {kernel_block}, and a padded page "
        'cannot be split. Give the drafter another backend, such as "attention_backend": '
        '"TRITON_ATTN" in --speculative-config, or leave the size unset.'
    )
