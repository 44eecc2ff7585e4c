"""An edit is taken for upstream only if the code that it mends is really gone.

Its result may stand in its scope by chance, while the code that it mends has only been reworded.
So its anchor is looked for once more. An edit with `fixed` has the author's word.
"""

from collections.abc import Iterator
from dataclasses import replace

from patcher.checks.evidence import (
    Evidence,
    before_and_after,
    definition_at,
    evidence_for,
    labelled,
    side_by_side,
)
from patcher.checks.redefined import redefined_below
from patcher.checks.unreachable import unreachable_code
from patcher.checks.untaken import untaken_branches
from patcher.drift.copies import Copy, share_in_order, words_of
from patcher.drift.verbatim import Verbatim
from patcher.engine.hunks import place_hunks
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.problems import twin_question
from patcher.engine.rewrite import ChangedFile
from patcher.registry.patch import AppendEdit, EditShape, Hunk, TextEdit
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.sites import find_scope, find_text, split_name
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, is_python, without_ends

_MAY_BE_THE_ANCHOR = 0.65
"""The share of the anchor's words from which code may be the anchor, reworded."""
_FEWEST_WORDS = 2
"""An anchor with fewer words, such as a bare `return`, cannot be told from other code."""
_SHORT_RESULT = 6
"""A result of so few words, like one with a hole, may well be in its scope by chance."""


def surviving_anchors(plan: Plan) -> Iterator[Problem]:
    for edit in evidence_for(plan, _inferred_to_be_upstream):
        yield from _in_code_of_other_patch(edit)
        if edit.match.fit is Fit.GONE:  # That is a doubt in any case.
            continue
        yield from _reworded_or_moved(edit)
        yield from _result_that_never_runs(edit)
        yield from _result_that_may_be_other_code(edit)


def _inferred_to_be_upstream(outcome: Outcome) -> list[Match]:
    if outcome.skip_reason is State.UNAFFECTED:
        return []
    return [match for match in outcome.matches if match.fit in (Fit.RESULT, Fit.GONE)]


def _result_that_never_runs(edit: Evidence) -> Iterator[Problem]:
    """Object to a result that would be refused as dead code if the patch had written it."""
    match, shape, patch = edit.match, edit.match.shape, edit.outcome.id
    if not (is_python(match.file) and edit.source.parses):
        return
    if isinstance(shape, EditShape) and shape.action not in ("replace", "append"):
        return  # The rows of an insertion take in its anchor.
    as_new = ChangedFile(edit.source, edit.source, {}, dict.fromkeys(match.covered, patch))
    for problem in (*redefined_below(as_new), *unreachable_code(as_new), *untaken_branches(as_new)):
        message = f"`{match.edit}` reads as upstream, but {problem.message}"
        about = edit.touched_code() + problem.about
        yield Problem(patch, Kind.MERGED, message, problem.lines, match.part, about=about)


def _result_that_may_be_other_code(edit: Evidence) -> Iterator[Problem]:
    match = edit.match
    flaw = ""
    if isinstance(match.shape, TextEdit):
        flaw = _flaw_of_text(match, match.shape, edit.source)
    elif isinstance(match.shape, AppendEdit) and match.scope:
        flaw = _flaw_of_appended(match, match.shape, edit.source)
    elif match.hunk and _fits_as_stated_too(match, match.hunk, edit.source):
        flaw = "may be other code, since its old lines are just where the diff has them"
    if _had_a_twin(edit):
        flaw = "was there while its anchor was too"
    if flaw:
        message = f"`{match.edit}` reads as upstream, but its result {flaw}"
        rows = range(match.rows[0], match.rows[0] + 1)
        yield edit.doubt(Kind.MERGED, message, rows, *labelled("found", edit.code_at(rows)))


def _fits_as_stated_too(match: Match, hunk: Hunk, source: Source) -> bool:
    stated = without_ends(source.lines[hunk.row : hunk.row + len(hunk.old)])
    # A hunk that adds lines at the end of a file leaves its old lines where they were.
    is_at_end = match.rows[0] == hunk.row and hunk.lines[-1][0] == "+"
    return bool(hunk.old) and stated == hunk.old and not is_at_end


def _had_a_twin(edit: Evidence) -> bool:
    """Say whether someone has accepted, on any target, that other code reads as the result."""
    answers = edit.outcome.patch.answers if edit.outcome.patch else ()
    return any(answer.doubt == twin_question(edit.match) for answer in answers)


def _flaw_of_text(match: Match, shape: TextEdit, source: Source) -> str:
    """Return why the result of exact text may not be the edit's, or ""."""
    for site in find_text(source, None, shape.result):
        if source.row(site.start) not in match.rows:
            continue
        if name := split_name(source, site):
            return f"is only a part of `{name}`"
        is_in_comment = is_python(source.path) and source.masked[site.start] == COMMENT
        if is_in_comment and COMMENT not in shape.result:
            return "stands in a comment"
    return ""


def _flaw_of_appended(match: Match, shape: AppendEdit, source: Source) -> str:
    """Return why code for the end of a function may not be the edit's, or ""."""
    last = find_scope(source, shape.scope)[-1].node
    if isinstance(last, FUNCTIONS) and source.rows(last)[-1] not in match.covered:
        return f"is not at the end of {shape.scope}"
    return ""


def _in_code_of_other_patch(edit: Evidence) -> Iterator[Problem]:
    """Object if the anchor is absent only until another patch of this run has put it in."""
    plan, outcome, match = edit.plan, edit.outcome, edit.match
    draft = plan.drafts[match.file]
    rivals = sorted({block.patch for block in draft.blocks} - {outcome.id})
    rivals = [rival for rival in rivals if not plan.order.follows(rival, outcome.id)]
    source = draft.source()
    if not (rivals and source):
        return
    rows: list[int] = []
    if match.hunk:
        (spots,) = place_hunks([match.hunk], without_ends(source.lines))
        for spot in spots:
            if not spot.merged:
                rows += range(spot.first, spot.last)
    elif match.shape:
        rows += match_shape(match.edit, match.shape, source).covered
    owners = draft.owners()
    for rival in sorted({owners[row] for row in rows}.intersection(rivals)):
        message = f"its anchor is in code that {rival} adds, with no order declared"
        yield Problem(outcome.id, Kind.NO_ORDER, message, (match.file,), match.part, rival=rival)


def _reworded_or_moved(edit: Evidence) -> Iterator[Problem]:
    match, source = edit.match, edit.source
    if match.shape and match.shape.under:  # the author has ruled out sites under other headers
        anywhere = match_shape(match.edit, replace(match.shape, under=(), count=None), source)
        edit = replace(edit, explained=edit.explained.union(anywhere.covered))
    has_context = match.hunk and match.hunk.has_context
    for before, after in before_and_after(match):
        # New lines between their context are hardly there by chance.
        if (has_context and after) or words_of(source.path, before).total() < _FEWEST_WORDS:
            continue
        copy = edit.copy_of(before)
        if not (copy and _may_be_the_anchor(edit, before, after, copy)):
            copy = _in_called_function(edit, before)
        if copy and not after and any(Verbatim(source).copies(before, copy.rows)):
            continue  # `moved_deletions` asks about that.
        if copy:
            message = f"`{match.edit}` reads as upstream, but the code that it mends may live on"
            shown = side_by_side(before, edit.code_at(copy.rows), "anchor")
            yield edit.doubt(Kind.MERGED, message, copy.rows, *shown)


def _may_be_the_anchor(edit: Evidence, before: str, after: str, copy: Copy) -> bool:
    """Judge the code in the edit's own scope that is nearest to its anchor."""
    old, new = words_of(edit.match.file, before), words_of(edit.match.file, after)
    lost, gained = old.keys() - new.keys(), new - old
    if not lost or lost - copy.words.keys() or (gained and not gained - copy.words):
        return False
    share = share_in_order(before, edit.code_at(copy.rows))
    is_weak_result = "$" in after or new.total() <= _SHORT_RESULT
    least = _MAY_BE_THE_ANCHOR if gained and is_weak_result else 1
    return copy.share >= _MAY_BE_THE_ANCHOR and share >= least


def _in_called_function(edit: Evidence, before: str) -> Copy | None:
    """Return the anchor where it stands outside the scope, in a function that the scope calls."""
    if not edit.match.scope:
        return None
    copy = edit.concordance.nearest_copy(range(len(edit.source.lines)), before, edit.explained)
    if not copy or copy.share < 1 or share_in_order(before, edit.code_at(copy.rows)) < 1:
        return None
    function = definition_at(edit.source, copy.rows.start)
    if function and f"{function.name}(" in edit.code_at(edit.scope):
        return copy
    return None
