"""An edit does not go in again after upstream has merged and then reworded it.

Where another edit of the patch is upstream, the patch was very likely merged as a whole. Each edit
that still fits is then looked for in its scope, in other words. An insertion is looked for in any
case, since its anchor goes on fitting once it is merged.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from textwrap import dedent

from patcher.checks.evidence import (
    Evidence,
    added_code,
    before_and_after,
    calls,
    definition_at,
    evidence_for,
    side_by_side,
    text_of,
)
from patcher.drift.copies import IS_A_COPY, share_in_order, words_of
from patcher.drift.verbatim import Verbatim, is_inside_statement, snippet
from patcher.engine.hunks import pieces
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import code_at
from patcher.registry.patch import AppendEdit, EditShape
from patcher.syntax.text import COMMENT, is_python

_IS_A_CLOSE_COPY = 0.9
_IS_A_LOOSE_COPY = 0.65
_FEWEST_FOR_A_LOOSE_COPY = 12
_SLACK = 3
"""So many rows more than twice its own may a reworded insertion take."""
_FEWEST_WORDS = 8
"""Shorter code is often repeated in one function."""
_ASSIGNMENT = re.compile(r"([\w.]+)(?::[^=]+)? = (.*)")
_TEST_OR_COMMENT = re.compile(r"(?:el)?if .*:$|#(?: +\S+){3,}$")

_Search = Callable[[Evidence, str], range | None]
"""A function that returns the rows of a copy of an edit's new code, if it finds one."""


def reworded_copies(plan: Plan) -> Iterator[Problem]:
    for edit in evidence_for(plan, _edits_to_be_made):
        if edit.outcome.is_upstream_in_part and (problem := _reworded_copy_of(edit)):
            yield problem
        else:
            yield from _copies_of_insertions(edit)


def _edits_to_be_made(outcome: Outcome) -> list[Match]:
    """Return the edits that fit, also where they are in place, so that an answer can be changed.

    A built-in patch with no answer passed as it went in, which spares most runs the search.
    """
    patch = outcome.patch
    has_passed = patch and patch.built_in and not (patch.answers or outcome.has_work)
    if outcome.skip_reason or has_passed:
        return []
    return [match for match in outcome.matches if match.fit is Fit.SITES and match.found]


def _reworded_copy_of(edit: Evidence) -> Problem | None:
    for before, after in before_and_after(edit.match):
        if rows := _copy_of_change(edit, before, after):
            message = f"it is upstream in part, and `{edit.match.edit}` seems to be there reworded"
            return edit.doubt(Kind.MERGED, message, rows, *side_by_side(after, edit.code_at(rows)))
    return None


def _copies_of_insertions(edit: Evidence) -> Iterator[Problem]:
    for code, searches in _insertions(edit):
        copies = list(_exact_copies(edit, code))
        copies = copies or list(islice(filter(None, (find(edit, code) for find in searches)), 1))
        if copies:
            message = f"the scope of `{edit.match.edit}` has much the same code already"
            shown = side_by_side(code, edit.code_at(copies[0]))
            doubt = edit.doubt(Kind.MERGED, message, copies[0], *shown)
            yield replace(doubt, about=doubt.about + code_at(edit.source, chain(*copies)))


def _insertions(edit: Evidence) -> Iterator[tuple[str, Sequence[_Search]]]:
    """Yield the code that an edit inserts, with the ways to look for it in other words."""
    for before, after in before_and_after(edit.match):
        if not before:
            yield after, (_copy_with_every_word, _copy_in_its_place, _line_that_opens_alike)
        elif "$" not in after:  # A replacement may repeat its old lines, and add to them.
            yield from ((code, ()) for code in added_code(edit.match.file, before, after))
        if "$" in after:  # Only its blocks show what fills the holes.
            for block in edit.plan.drafts[edit.match.file].blocks:
                if (block.patch, block.edit) == (edit.outcome.id, edit.match.edit):
                    added = added_code(edit.match.file, "".join(block.old), "".join(block.new))
                    yield from ((code, ()) for code in added)


def _exact_copies(edit: Evidence, code: str) -> Iterator[range]:
    """Yield the rows of the very statements of an insertion, in its function or one it calls."""
    source, row = edit.source, edit.match.rows[0]
    if edit.match.hunk:
        row = next(pieces(edit.match.hunk, row))[0].start
    # An import does no harm twice, and appended code has been looked for already.
    is_import = code.lstrip().startswith(("import ", "from "))
    has_holes = "$" in snippet(source.path, code).masked
    if is_import or has_holes or isinstance(edit.match.shape, AppendEdit):
        return
    for rows in Verbatim(source).copies(code, range(len(source.lines))):
        if not edit.explained.isdisjoint(rows) or is_inside_statement(source, rows.start):
            continue
        ours = (definition_at(source, row), definition_at(source, row - 1))
        theirs = definition_at(source, rows.start)
        if theirs in ours or any(calls(source, function, theirs) for function in ours):
            yield rows


def _copy_of_change(edit: Evidence, before: str, after: str) -> range | None:
    """Return the rows of code in the scope that has most of the words which an edit adds."""
    match = edit.match
    old = words_of(match.file, before)
    gained = words_of(match.file, after) - old
    if not gained:
        return None
    # A copy stands apart from the site or, if the new code wraps the old, around it.
    but_for_site = edit.explained.difference(match.covered)
    around = edit.concordance.nearest_copy(edit.scope, after, but_for_site)
    for copy in filter(None, (edit.copy_of(after), around)):
        if ((copy.words - old) & gained).total() >= IS_A_COPY * gained.total():
            return copy.rows
    return None


def _copy_with_every_word(edit: Evidence, code: str) -> range | None:
    """Return the rows of a copy that has all words of an insertion, in nearly their order."""
    words = words_of(edit.match.file, code)
    if words.total() < _FEWEST_WORDS:
        return None
    if not all(word in edit.source.text for word in words):  # which spares parsing most files
        return None
    copy = edit.copy_of(code)
    if not copy or copy.share < 1:
        return None
    if share_in_order(code, edit.code_at(copy.rows)) < _IS_A_CLOSE_COPY:
        return None
    return copy.rows


def _copy_in_its_place(edit: Evidence, code: str) -> range | None:
    """Return the rows of a looser copy that stands just where an insertion would go."""
    nearest = sorted(islice(_rows_from_site(edit), _reach_of(code)))
    words = words_of(edit.match.file, code)
    if not (edit.match.shape and nearest) or words.total() < _FEWEST_FOR_A_LOOSE_COPY:
        return None
    rows = range(nearest[0], nearest[-1] + 1)
    neighbours = edit.code_at(rows)
    # This test of the bare text spares most files an index of their words.
    if sum(word in neighbours for word in words) < IS_A_COPY * len(words):
        return None
    # Code that is like its own anchor is one more entry of a list, as its neighbours are.
    shared = (words_of(edit.match.file, text_of(edit.match.shape.anchor)) & words).total()
    if shared >= IS_A_COPY * words.total():
        return None
    copy = edit.concordance.nearest_copy(rows, code, edit.explained)
    if not copy or copy.share < _IS_A_LOOSE_COPY:
        return None
    return copy.rows


def _line_that_opens_alike(edit: Evidence, code: str) -> range | None:
    """Return the rows, just where an insertion would go, that open as a statement of it does."""
    if not is_python(edit.match.file):
        return None
    openings = set(filter(None, map(_opening_of, dedent(code).splitlines())))
    if not openings:
        return None
    rows_left = _reach_of(code)
    for row in _rows_from_site(edit):
        line = edit.source.lines[row].strip()
        is_alike = _opening_of(line) in openings and not _is_a_common_line(line, edit)
        if is_alike and row not in edit.explained and row in edit.scope:
            return range(row, min(row + len(code.splitlines()), edit.scope.stop))
        if line and not line.startswith(COMMENT):
            rows_left -= 1
        if not rows_left:
            break
    return None


def _is_a_common_line(line: str, edit: Evidence) -> bool:
    """Say whether a file has a test or a comment more than once, as it may `if self.log_stats:`."""
    return bool(_TEST_OR_COMMENT.match(line)) and edit.source.text.count(line) > 1


def _opening_of(line: str) -> str:
    """Return what a line keeps when its statement is reworded, or "".

    That is the test of a branch, a comment of some length, or the name that gets a fresh value.
    """
    if _TEST_OR_COMMENT.match(line):
        return line
    assignment = _ASSIGNMENT.match(line)
    if assignment and not re.search(rf"\b{re.escape(assignment[1])}\b", assignment[2]):
        return assignment[1]
    return ""


def _rows_from_site(edit: Evidence) -> range:
    """Return the rows from the one site of an insertion on, in the direction that its code goes."""
    shape, site = edit.match.shape, edit.match.covered
    if not (isinstance(shape, EditShape) and site and edit.match.found == 1):
        return range(0)
    if shape.action == "before":
        return range(min(site) - 1, -1, -1)
    return range(max(site) + 1, len(edit.source.lines))


def _reach_of(code: str) -> int:
    """Return the number of rows that a reworded copy of an insertion may take."""
    return 2 * code.count("\n") + _SLACK
