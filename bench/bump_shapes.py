"""Shapes of real bumps at which a merge has gone wrong, each with a test of the merged code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    name: str
    base: str
    patched: str
    target: str
    test: str
    """Code that passes after a right merge."""


_COST = """\
def cost(groups):
    if len(groups) == 1:
        return sum(
            size for size in groups[0]
        )

    # The general case.
    widest = max(map(len, groups))
    count = len(groups)
    return widest * count
"""
_UNEVEN = """\
    lengths = {len(group) for group in groups}
    if len(lengths) > 1:
        return min(
            lengths
        )

"""
_ELIF = """\
    elif all(isinstance(group, tuple) for group in groups):
        return -1
"""
_KINDS = """\
from enum import IntEnum


class Kind(IntEnum):
    PLAIN = 0
    SMALL = 1
    PACKED = 2

    def label(self):
        return self.name.lower()
"""
SHAPES = (
    Shape(
        "a new `if` below an `if` that has gained an `elif`",
        _COST,
        _COST.replace("    # The general", f"{_UNEVEN}    # The general"),
        _COST.replace("        )\n", f"        )\n{_ELIF}"),
        "assert cost([[1], [1, 2]]) == 1 and cost([(1,), (1, 2)]) == -1",
    ),
    Shape(
        "a new member of an enum, whose number upstream has taken",
        _KINDS,
        _KINDS.replace("PACKED = 2\n", "PACKED = 2\n    MINE = 3\n"),
        _KINDS.replace("PACKED = 2\n", "PACKED_A = 2\n    PACKED_B = 3\n"),
        "assert Kind.MINE is not Kind.PACKED_B",
    ),
)
