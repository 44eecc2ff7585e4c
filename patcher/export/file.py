"""The text of an exported file: what it is for, its plan as data, and the code that writes it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from patcher import __version__
from patcher.authoring.writer import FileChange, current, write_all
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.errors import CannotRun
from patcher.export.bundle import bundled
from patcher.export.contents import FORMAT, contents_of
from patcher.targets.target import EXPORT_MARK

_START = """\
from __future__ import annotations

import atexit
import gc
import os
import sys


def _refuse_a_part():
    os.write(2, b"error: This file has been cut short, and has patched nothing. Copy it again.\\n")
    os._exit(2)


# Most of this file is definitions, so a part of it would run to its end and exit 0.
if __name__ == "__main__":
    atexit.register(_refuse_a_part)

gc.disable()  # The run is too short to need it.

# What lies beside this file must not stand in for the install, nor for the standard library.
if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
    del sys.path[0]
"""

# JSON is ASCII, and never has three bare quotes in a row, so nothing can end this string early.
_PLAN_START = 'PLAN = r"""\n'
_PLAN_END = '\n"""\n'

_END = """
def _run_whole():
    atexit.unregister(_refuse_a_part)
    status = main(PLAN, sys.argv[1:])
    gc.freeze()  # This spares the collections at exit.
    return status


if __name__ == "__main__":
    sys.exit(_run_whole())
"""


def check_destination(file: Path) -> None:
    """Refuse to overwrite anything but an earlier export."""
    if file.exists() and not file.is_file():
        raise CannotRun(f"{file} is not a file. Name the one to write, such as patch_vllm.py.")
    content = current(file)
    if content and EXPORT_MARK.encode() not in content[:200]:
        raise CannotRun(f"{file} is not an exported file. Give another name, or remove it first.")


def write_export(file: Path, plan: Plan, origin: str | None) -> bool:
    """Write the file for a plan that passes. Return whether that has changed it."""
    check_destination(file)
    old, new = current(file), text_of(plan, origin).encode()
    write_all([FileChange(file, old, new)])
    return old != new


def text_of(plan: Plan, origin: str | None) -> str:
    """Return the file's text. `origin` names the target, unless that is only a local folder."""
    parts = [
        "".join(f"{line}\n" for line in _header(plan, origin)) + _START,
        _PLAN_START + json.dumps(contents_of(plan), indent=1) + _PLAN_END,
        bundled("patcher.export.runner", "main"),
        _END,
    ]
    return "\n".join(parts)


def contents_in(text: str) -> dict[str, Any]:
    """Return the plan that `text_of` wrote into a file's text, or nothing if that is damaged."""
    data, end, _ = text.partition(f"\n{_PLAN_START}")[2].partition(_PLAN_END)
    with suppress(ValueError):
        if end and isinstance(contents := json.loads(data), dict):
            return contents
    return {}


def _header(plan: Plan, origin: str | None) -> Iterator[str]:
    target = plan.target
    build = f"{target.package} {target.version(target.package) or '(no version)'}"
    # Python reads an encoding in the first two lines, so those hold no text of the user's.
    yield "#!/usr/bin/env python3"
    yield f"{EXPORT_MARK} (patcher {__version__}, format {FORMAT}). Export again to change it."
    yield "#"
    yield _comment(f"For: {build}, from {origin}" if origin else f"For: {build}")
    yield "# Run: python3 THIS_FILE [SITE-PACKAGES]"
    yield "# On any other build it exits 1, and writes nothing."
    yield "#"
    for outcome in sorted(plan.outcomes, key=lambda outcome: outcome.id):
        if outcome.state_after is State.APPLIED:
            summary = outcome.patch.summary if outcome.patch else ""
            yield _comment(f"Holds {outcome.id}: {summary}".removesuffix(": "))
        elif outcome.state_after in (State.UPSTREAM, State.UNAFFECTED):
            yield _comment(f"Needs no {outcome.id}: {outcome.state_after.value}")
    for name, reason in sorted(plan.left_out.items()):
        yield _comment(f"Leaves out {name}: {reason}")
    yield "#"
    yield "# ruff: noqa"
    yield "# fmt: off"


def _comment(text: str) -> str:
    """Return one line of comment, whatever the text holds."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return "# " + re.sub(" +", " ", printable).strip()
