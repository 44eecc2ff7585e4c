"""One patch, three sources for it, and grids of those."""

from pathlib import Path

from patcher.registry.load import parse_patch
from patcher.report.grid import Grid
from tests.memory import Memory

FAULTY, DRIFTED, FIXED = b"size = 16\n", b"import os\n", b"size = 64\n"
PATCH = """format = 1

[[edit]]
file = "vllm/m.py"
find = "size = 16"
replace = "size = 64"
"""
BLOCK = parse_patch(PATCH, Path("patches/block/patch.toml"))


def target(source, version, location=None):
    made = Memory(source, version)
    made.location = location or f"vllm=={version}"
    return made


def grid_of(sources, patch=BLOCK):
    grid = Grid()
    for version, source in sources.items():
        grid = grid.with_plan(target(source, version).plan(patch))
    return grid
