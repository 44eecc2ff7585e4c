"""Find a hunk that still fits, but in another function than the one that it was written for."""

import ast
import re
from collections.abc import Iterator

from patcher.drift.homes import source_of
from patcher.drift.merge import scope_of
from patcher.drift.scopes import defined
from patcher.drift.three_way import LineChange, bare_lines
from patcher.engine.outcome import Fit, Outcome
from patcher.engine.target import Target
from patcher.registry.patch import Hunk
from patcher.syntax.source import Source
from patcher.syntax.text import is_python


def stray_hunks(outcome: Outcome, base: Target, target: Target) -> Iterator[str]:
    """Yield a sentence on each hunk of a patch that has strayed. Neither side has markers."""
    for match in outcome.matches:
        path = match.file
        if not (match.hunk and match.fit is Fit.SITES and is_python(path)):
            continue
        if base.read(path) in (None, target.read(path)):
            continue
        old, new = source_of(base, path), source_of(target, path)
        was, now = _scope_in(old, match.hunk), _scope_in(new, match.hunk)
        if was and now and was != now and not _is_meant(now, was, match.hunk, new):
            yield f"{path}: a hunk that was in `{was}` now fits only in `{now}`"


def _scope_in(source: Source, hunk: Hunk) -> str:
    """Return the scope of a hunk's first change, if the file has the hunk's old lines once."""
    lines, old = bare_lines(source), hunk.old
    rows = [row for row in range(len(lines)) if lines[row : row + len(old)] == old]
    if len(rows) != 1:
        return ""
    added = tuple(text for sign, text in hunk.lines if sign == "+")
    for row, (sign, _) in enumerate(hunk.lines, rows[0]):
        if sign == "-":
            return scope_of(LineChange(row, row + 1, ()), source)
        if sign == "+":
            return scope_of(LineChange(row, row, added), source)
    return ""


def _is_meant(now: str, was: str, hunk: Hunk, source: Source) -> bool:
    """Return whether the hunk names its new scope, or the old one is gone or uses the new one."""
    name = now.rpartition(".")[2]
    stayed = defined(source, was)
    if not stayed or re.search(rf"\b(def|class) {name}\b", hunk.heading):
        return True
    for node in ast.walk(stayed[-1]):
        if name in (getattr(node, "id", None), getattr(node, "attr", None)):
            return True
    return False
