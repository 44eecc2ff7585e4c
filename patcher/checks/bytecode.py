"""No bytecode of older code stands in for a patched file.

Writing a file removes its bytecode. But a patched file may also arrive by `COPY`, beside bytecode
that Python was told never to compare with its source (PEP 552).
"""

import _imp
import sys
from collections.abc import Iterator

from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import fact
from patcher.syntax.text import is_python

_UNCHECKED_HASH = b"\x01\x00\x00\x00"
_PYTHON_MINORS = range(9, max(15, sys.version_info.minor) + 1)
_FIRST_MAGIC_OF_3_11 = 3450
"""Python 3.11 changed the function that hashes a source."""


def stale_bytecode(plan: Plan) -> Iterator[Problem]:
    for path, draft in plan.drafts.items():
        source = draft.document.disk
        if not (draft.blocks and is_python(path)) or source is None or draft.changed_patches():
            continue
        patches = {block.patch for block in draft.blocks}
        for cached in _bytecode_paths(path):
            header = (plan.target.read(cached) or b"")[:16]
            if header[4:8] != _UNCHECKED_HASH:
                continue
            if not _hashes_as_we_do(header):
                kind, message = Kind.DOUBT, f"Python runs {cached}, which may be of older code"
            elif _imp.source_hash(int.from_bytes(header[:4], "little"), source) != header[8:]:
                kind, message = Kind.BAD_CODE, f"Python runs {cached}, which is of other code"
            else:
                continue
            advice = "That file is never compared with its source. Delete it, or compile it again."
            about = fact(cached, header.hex(), source.hex())
            for patch in sorted(patches):
                if plan.by_id[patch].goal is Goal.APPLY:
                    yield Problem(
                        patch, kind, message, (advice,), file=path, about=about, is_final=True
                    )


def _bytecode_paths(path: str) -> Iterator[str]:
    """Yield each place where bytecode may be. A target lists none."""
    folder, slash, name = path.removesuffix(".py").rpartition("/")
    if not slash:
        return
    for minor in _PYTHON_MINORS:
        for optimisation in ("", ".opt-1", ".opt-2"):
            yield f"{folder}/__pycache__/{name}.cpython-3{minor}{optimisation}.pyc"


def _hashes_as_we_do(header: bytes) -> bool:
    is_recent = int.from_bytes(header[:2], "little") >= _FIRST_MAGIC_OF_3_11
    return is_recent == (sys.version_info >= (3, 11))
