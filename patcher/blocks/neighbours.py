"""Whether the code beside a block belongs to one of its statements.

A marker records that none did when the block was written. If some does later, someone has added it,
and taking the block out would hand it to upstream's code. Lines and their indentation decide, since
a file that someone has broken must still be read.
"""

import re
from collections.abc import Iterator, Sequence

from patcher.blocks.block import Block, apply_blocks, by_layer
from patcher.syntax.text import Lines, indentation

_HEADER = re.compile(r"\s*(async|class|def|elif|else|except|finally|for|if|try|while|with)\b")
_LATER_CLAUSE = re.compile(r"\s*(elif|else|except|finally)\b")
_DEFINITION = re.compile(r"\s*(@|(async|class|def)\b)")


def compound_blocks(
    baseline: Lines | None, blocks: Sequence[Block]
) -> Iterator[tuple[Block, str | None]]:
    """Yield each block that opens a suite, with a line beside it that belongs to it, or None."""
    lines = baseline
    for layer in by_layer(blocks):
        lines = apply_blocks(lines, layer)
        growth = 0
        for block in layer:
            start = block.row + growth
            growth += block.growth
            code = list(filter(_is_code, block.new))
            if not lines or block.whole or not code:
                continue
            depth = min(map(_depth, code))
            if any(_depth(line) == depth and _HEADER.match(line) for line in code):
                line = _continuation(lines, start + len(block.new), depth)
                if line is None and _DEFINITION.match(code[0]):
                    line = _decorator(lines, start, depth)
                yield block, line


def _continuation(lines: Lines, stop: int, depth: int) -> str | None:
    """Return the first code from a row on, if it goes on with a statement at this depth."""
    line = next((lines[row] for row in range(stop, len(lines)) if _is_code(lines[row])), "")
    if _depth(line) > depth or (_depth(line) == depth and _LATER_CLAUSE.match(line)):
        return line
    return None


def _decorator(lines: Lines, start: int, depth: int) -> str | None:
    """Return the first line of the statement above a row, if that is a decorator at this depth."""
    for row in range(start - 1, -1, -1):
        line = lines[row]
        if _is_code(line) and _depth(line) <= depth and not line.lstrip().startswith((")", "]")):
            is_decorator = _depth(line) == depth and line.lstrip().startswith("@")
            return line if is_decorator else None
    return None


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _depth(line: str) -> int:
    return len(indentation(line))
