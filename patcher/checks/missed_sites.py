"""An edit that fits may still miss the code that it is meant for. That is never certain."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from textwrap import dedent

from patcher.checks.evidence import Evidence, evidence_for, labelled, side_by_side, text_of
from patcher.checks.twins import hunks_that_moved_alone
from patcher.drift.copies import share_in_order, words_of
from patcher.drift.verbatim import snippet
from patcher.engine.hunks import is_in_named_function
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan
from patcher.registry.patch import EditShape, Hunk, Shape, TextEdit
from patcher.syntax.sites import find_text
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, STRING, is_python

_SLASHES_COMMENT = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_PROSE = re.compile(r"\s*\(?\w+\)?\s*")
"""A single word parses as code, and is more likely a part of a sentence."""
_FEWEST_WORDS = 2
"""An anchor with fewer words cannot be told from other code."""


def missed_sites(plan: Plan) -> Iterator[Problem]:
    for edit in evidence_for(plan, _edits_with_sites):
        shape = edit.match.shape
        if isinstance(shape, TextEdit):
            yield from _only_in_comments(edit, shape)
        if isinstance(shape, EditShape) and shape.count is None:
            yield from _reworded_site(edit, shape)
        if edit.match.hunk:
            yield from _only_in_docstring(edit, edit.match.hunk)
    for edit in evidence_for(plan, _moved_hunks_without_context):
        assert edit.match.hunk
        yield from _placed_by_chance(edit, edit.match.hunk)


def _edits_with_sites(outcome: Outcome) -> list[Match]:
    if outcome.skip_reason:
        return []
    return [match for match in outcome.matches if match.fit is Fit.SITES]


def _moved_hunks_without_context(outcome: Outcome) -> list[Match]:
    fitting = (match for match in hunks_that_moved_alone(outcome) if match.fit is Fit.SITES)
    return [match for match in fitting if match.hunk and not match.hunk.has_context]


def _placed_by_chance(edit: Evidence, hunk: Hunk) -> Iterator[Problem]:
    """Doubt a hunk that only its own lines place, since those may be a twin of the right ones."""
    row = edit.match.rows[0]
    if not is_in_named_function(hunk, row, edit.source.lines):
        message = f"`{edit.match.edit}` has no context, and is not at its stated line"
        advice = "If this is the right place, make the diff again with `diff -u`."
        line = f"  {edit.source.lines[row].strip()}"
        yield edit.doubt(Kind.DOUBT, message, range(row, row + 1), line, advice)


def _only_in_comments(edit: Evidence, shape: TextEdit) -> Iterator[Problem]:
    """Doubt exact text that changes comments or docstrings alone, unless it quotes their sign."""
    source, match = edit.source, edit.match
    sign = COMMENT if is_python(source.path) else "//"
    if sign in shape.anchor or '"""' in shape.anchor:
        return
    starts = [site.start for site in find_text(source, None, shape.anchor)]
    starts = [start for start in starts if source.row(start) in match.rows]
    if starts and all(_is_in_comment(source, start, shape.anchor) for start in starts):
        message = f"the text of `{match.edit}` is found only in a comment or a docstring"
        rows = range(match.rows[0], match.rows[0] + 1)
        yield edit.doubt(Kind.DOUBT, message, rows, f"  {edit.code_at(rows).strip()}")


def _only_in_docstring(edit: Evidence, hunk: Hunk) -> Iterator[Problem]:
    """Doubt a hunk whose old lines are code, and lie in a string that stands alone."""
    source, row = edit.source, edit.match.rows[0]
    if not (is_python(source.path) and hunk.old) or row == hunk.row:
        return
    if _is_code_in_docstring(source, source.starts[row], "\n".join(hunk.old)):
        message = f"the lines of `{edit.match.edit}` are found only in a docstring"
        rows = range(row, row + len(hunk.old))
        yield edit.doubt(Kind.DOUBT, message, rows, *labelled("found", edit.code_at(rows)))


def _is_in_comment(source: Source, offset: int, text: str) -> bool:
    if is_python(source.path):
        return source.masked[offset] == COMMENT or _is_code_in_docstring(source, offset, text)
    before = source.text[source.starts[source.row(offset)] : offset]
    if not source.path.endswith(_SLASHES_COMMENT):
        return False
    is_in_block = source.text.rfind("/*", 0, offset) > source.text.rfind("*/", 0, offset)
    return is_in_block or ("//" in before and '"' not in before)


def _is_code_in_docstring(source: Source, offset: int, text: str) -> bool:
    code = snippet(source.path, dedent(text).strip())
    is_code = code.parses and not _PROSE.fullmatch(text)
    if not (source.masked[offset] == STRING and is_code and source.parses):
        return False
    strings = (node for node in ast.walk(source.tree) if isinstance(node, ast.Expr))
    alone = (node for node in strings if isinstance(node.value, ast.Constant))
    return any(source.start(node) <= offset < source.end(node) for node in alone)


def _reworded_site(edit: Evidence, shape: EditShape) -> Iterator[Problem]:
    """Doubt code that `count = "all"` passes over, though it has all the words of the anchor."""
    match, anchor = edit.match, text_of(shape.anchor)
    words = words_of(match.file, anchor)
    if words.total() < _FEWEST_WORDS:
        return
    gained = words_of(match.file, text_of(shape.code)) - words
    # An exact site that is left has the result already, or lies under another header.
    anywhere = Shape(file=shape.file, scope=shape.scope, anchor=shape.anchor, count=None)
    exact = match_shape(match.edit, anywhere, edit.source)
    edit = replace(edit, explained=edit.explained.union(exact.quoted))
    while (copy := edit.copy_of(anchor)) and copy.share == 1:
        found = edit.code_at(copy.rows)
        is_mended = gained and gained <= copy.words
        if not is_mended and share_in_order(anchor, found) == 1:
            message = f"`{match.edit}` takes every site, but not this code that is much like one"
            advice = "If it is no site, give `count` as a number."
            shown = side_by_side(anchor, found, "anchor")
            yield edit.doubt(Kind.DOUBT, message, copy.rows, *shown, advice)
        edit = replace(edit, explained=edit.explained.union(copy.rows))
