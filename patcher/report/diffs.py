"""Unified diffs: of what a plan would write, and of what the blocks in place have changed."""

import sys
from collections.abc import Collection, Iterable, Iterator
from difflib import unified_diff

from patcher.blocks.block import apply_blocks, by_layer
from patcher.blocks.document import Write
from patcher.engine.draft import is_bookkeeping
from patcher.engine.inventory import Inventory
from patcher.report.console import show
from patcher.syntax.text import Lines

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def diff_of_writes(writes: Iterable[Write]) -> str:
    return "".join(
        line
        for write in writes
        if not is_bookkeeping(write.path)
        for line in file_diff(write.path, write.old, write.new)
    )


def diff_of_blocks(inventory: Inventory, ids: Collection[str]) -> str:
    """Without markers, so that it can serve as a patch itself."""
    lines: list[str] = []
    for path, document in sorted(inventory.documents.items()):
        chosen = [block for block in document.blocks if block.patch in ids]
        # Beside blocks that are left out, each layer has to be shown on the text below it.
        for step in [chosen] if len(chosen) == len(document.blocks) else by_layer(chosen):
            old = document.below(step[0].layer) if step else None
            sides: tuple[Lines | None, ...] = (old, apply_blocks(old, step))
            lines += file_diff(path, *(s if s is None else document.codec.encode(s) for s in sides))
    return "".join(lines)


def file_diff(path: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    def lines_of(data: bytes | None) -> list[str]:
        *whole, rest = (data or b"").decode("utf-8", "surrogateescape").split("\n")
        return [line + "\n" for line in whole] + [rest + "\n\\ No newline at end of file\n"] * bool(
            rest
        )

    before = "/dev/null" if old is None else f"a/{path}"
    after = "/dev/null" if new is None else f"b/{path}"
    return unified_diff(lines_of(old), lines_of(new), before, after)


def print_diff(diff: str) -> None:
    """In colour on a terminal; elsewhere byte for byte, so that it can be saved and applied."""
    if sys.stdout.isatty():
        lines = diff.replace("\r\n", "\n").removesuffix("\n").split("\n")
        show([(line, _style(line))] for line in lines)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(diff.encode("utf-8", "surrogateescape"))
        sys.stdout.buffer.flush()


def _style(line: str) -> str:
    if line.startswith(("+++ ", "--- ")):
        return "bold"
    return "dim" if "# patcher:" in line else _STYLES.get(line[:1], "")
