"""Notice code that is more like an edit's result than like its anchor."""

from collections.abc import Sequence
from dataclasses import replace

from patcher.drift.lines import nearest_lines
from patcher.drift.nearest import nearest, words_in
from patcher.drift.result import Candidate
from patcher.registry.patch import Shape
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import Place
from patcher.syntax.source import Source

_LIKE_A_FIX = 0.6
_LIKE_AN_INSERTION = 0.8
_BESIDE = 3
"""Rows between an insertion and its site."""


def likely_fix(
    source: Source, scopes: Sequence[Place], rows: range, shape: Shape, site: Candidate | None
) -> Candidate | None:
    """`site` is what is nearest to the anchor."""
    code = shape.code
    found = []
    if isinstance(code, str) and code.strip():
        found = nearest_lines(source, rows, code.strip("\n").split("\n"))
    elif (
        isinstance(code, Pattern)
        and code.nodes
        and code.kind != "clause"
        and len(words_in(code)) > 1
    ):
        found = nearest(source, scopes, code)
    if not found:
        return None
    fix = found[0]
    if shape.action == "replace":
        is_fix = fix.likeness >= _LIKE_A_FIX and (site is None or fix.likeness > site.likeness)
    else:
        reach = _BESIDE + fix.found.count("\n") + (site.found.count("\n") if site else 0)
        is_beside = site is None or 0 < abs(site.row - fix.row) <= reach
        is_fix = fix.likeness >= _LIKE_AN_INSERTION and is_beside
    return replace(fix, is_fix=True) if is_fix else None
