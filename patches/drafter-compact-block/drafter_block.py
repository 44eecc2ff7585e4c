"""Check the drafter's block size against the two limits that are known only at start-up."""

from typing import Protocol

_STEP = 64


class DrafterSpec(Protocol):
    @property
    def block_size(self) -> int: ...

    @property
    def page_size_bytes(self) -> int: ...


def checked_drafter_block(size: int, mla_block: int, mla_page: int, drafter: DrafterSpec) -> int:
    """`size`, if it divides the MLA block and its tokens fit the MLA page."""
    token_bytes = drafter.page_size_bytes // drafter.block_size
    if mla_block % size:
        problem = f"does not divide the MLA block of {mla_block} tokens"
    elif size * token_bytes > mla_page:
        problem = f"needs {size * token_bytes} bytes a block, and the MLA page has {mla_page}"
    else:
        return size
    sizes = range(_STEP, min(mla_block, mla_page // token_bytes) + 1, _STEP)
    valid = ", ".join(str(other) for other in sizes if mla_block % other == 0) or "none"
    raise ValueError(f"drafter-compact-block: size {size} {problem}. Sizes that fit: {valid}.")
