"""Unified diffs: of what a plan would write, and of what the blocks in place have changed."""

import sys
from collections.abc import Collection, Iterable, Iterator

from patcher.blocks.block import apply_blocks, by_layer
from patcher.blocks.document import Document, Write
from patcher.engine.draft import is_bookkeeping
from patcher.engine.inventory import Inventory
from patcher.engine.phrases import count
from patcher.engine.plan import Plan
from patcher.report.console import show
from patcher.syntax.differences import unified_hunks
from patcher.syntax.text import Lines

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def diff_of_writes(writes: Iterable[Write]) -> str:
    """Return what the writes change, but for patcher's own bookkeeping."""
    lines: list[str] = []
    for write in writes:
        if not is_bookkeeping(write.path):
            lines += file_diff(write.path, write.old, write.new)
    return "".join(lines)


def preview_of(plan: Plan) -> str:
    """Return a plan's edits without markers, and then a line for each file that comes or goes."""
    edits: list[str] = []
    whole_files = []
    for write in plan.writes:
        if is_bookkeeping(write.path):
            continue
        draft = plan.drafts[write.path]
        old = apply_blocks(draft.document.baseline, draft.document.blocks)
        if old is None:
            whole_files.append(f"adds {write.path} ({count(len(draft.lines or ()), 'line')})\n")
        elif draft.lines is None:
            whole_files.append(f"deletes {write.path}\n")
        else:
            edits += file_diff(write.path, draft.codec.encode(old), draft.codec.encode(draft.lines))
    return "".join(edits + whole_files)


def diff_of_blocks(inventory: Inventory, ids: Collection[str]) -> str:
    """Return what these patches have changed. It has no markers, so it can serve as a patch."""
    lines: list[str] = []
    for path, document in sorted(inventory.documents.items()):
        chosen = [block for block in document.blocks if block.patch in ids]
        if not chosen:
            continue
        steps = [chosen]
        if len(chosen) < len(document.blocks):
            # Beside blocks that are left out, each layer has to be shown on the text below it.
            steps = list(by_layer(chosen))
        for blocks in steps:
            old = document.below(blocks[0].layer)
            new = apply_blocks(old, blocks)
            lines += file_diff(path, _encode(old, document), _encode(new, document))
    return "".join(lines)


def _encode(lines: Lines | None, document: Document) -> bytes | None:
    if lines is None:
        return None
    return document.codec.encode(lines)


def file_diff(path: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    """Yield the lines of one file's unified diff. None stands for no file."""
    old_name, new_name = f"a/{path}", f"b/{path}"
    if old is None:
        old_name = "/dev/null"
    if new is None:
        new_name = "/dev/null"
    hunks = list(unified_hunks(_diff_lines(old or b""), _diff_lines(new or b"")))
    if hunks:
        yield from (f"--- {old_name}\n", f"+++ {new_name}\n")
    for hunk in hunks:
        yield from (f"{hunk.header}\n", *hunk.lines)


def _diff_lines(data: bytes) -> list[str]:
    *whole, unfinished = data.decode("utf-8", "surrogateescape").split("\n")
    lines = [line + "\n" for line in whole]
    if unfinished:
        lines.append(unfinished + "\n\\ No newline at end of file\n")
    return lines


def print_diff(diff: str) -> None:
    """Print a diff in colour on a terminal, and elsewhere byte for byte, for saving."""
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
    if "# patcher:" in line:
        return "dim"
    return _STYLES.get(line[:1], "")
