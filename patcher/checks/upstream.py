"""An edit is taken for upstream only if the code that it mends is really gone.

Its result may stand in its scope by chance, and a line that it deletes may only have been reworded
or moved. So its anchor is looked for once more. An edit with `fixed` has the author's word.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from patcher.checks.evidence import (
    before_and_after,
    code_at,
    explained_rows,
    function_at,
    scope_rows,
    side_by_side,
)
from patcher.checks.redefined import redefined_below
from patcher.checks.unreachable import unreachable_code
from patcher.drift.copies import Copy, nearest_copy, share_in_order, words_of
from patcher.engine.hunks import place_hunks
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.rewrite import Revision
from patcher.registry.patch import AppendEdit, EditShape, TextEdit
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import find_scope, find_text, split_name
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, is_python, without_ends

_MAY_BE_THE_ANCHOR = 0.65
"""The share of the anchor's words from which code is worth a warning."""
_FEWEST_WORDS = 2
"""An anchor with fewer words, such as a bare `return`, cannot be told from other code."""
_SHORT_RESULT = 6
"""A result of so few words, like one with a hole, may well be in its scope by chance."""
_SETTLE = "If the fix is upstream all the same, say so with `merged`, or quote it under `fixed`."


def surviving_anchors(plan: Plan) -> Iterator[Problem]:
    for outcome in plan.outcomes:
        if outcome.problems or outcome.skip_reason is State.UNAFFECTED:
            continue
        for match in outcome.matches:
            if match.fit in (Fit.RESULT, Fit.GONE) and (match.shape or match.hunk):
                yield from _in_code_of_other_patch(match, outcome, plan)
                yield from _reworded_or_moved(match, outcome, plan)
            if match.fit is Fit.RESULT:
                yield from _result_that_never_runs(match, outcome, plan)
                yield from _result_that_may_be_other_code(match, outcome, plan)


def _result_that_never_runs(match: Match, outcome: Outcome, plan: Plan) -> Iterator[Problem]:
    """Object to a result that would be refused as dead code if the patch had written it."""
    shape = match.shape
    if not (isinstance(shape, EditShape) and isinstance(shape.code, Pattern)):
        return
    if shape.action not in ("replace", "append"):  # the rows of an insertion take in its anchor
        return
    source = plan.matched_source(outcome.id, match.file)
    as_new = Revision(source, source, {}, dict.fromkeys(match.covered, outcome.id))
    for problem in (*redefined_below(as_new), *unreachable_code(as_new)):
        if problem.kind is Kind.BAD_CODE:
            message = f"`{match.edit}` reads as upstream, but {problem.message}"
            yield Problem(outcome.id, Kind.MERGED, message, (*problem.lines, _SETTLE), match.part)


def _result_that_may_be_other_code(match: Match, outcome: Outcome, plan: Plan) -> Iterator[Problem]:
    source = plan.matched_source(outcome.id, match.file)
    flaw = ""
    if isinstance(match.shape, TextEdit):
        flaw = _flaw_of_text(match, match.shape, source)
    elif isinstance(match.shape, AppendEdit) and match.scope:
        flaw = _flaw_of_appended(match, match.shape, source)
    if flaw:
        place = plan.place(outcome.id, match.file, match.rows[0])
        message = f"`{match.edit}` reads as upstream, but its result {flaw}"
        yield Problem(outcome.id, Kind.DOUBT, message, (place, _SETTLE), match.part)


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
        return f"is not at the end of {function_at(source, match.rows[0])}"
    return ""


def _in_code_of_other_patch(match: Match, outcome: Outcome, plan: Plan) -> Iterator[Problem]:
    """Object if the anchor is absent only until another patch of this run has put it in."""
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


def _reworded_or_moved(match: Match, outcome: Outcome, plan: Plan) -> Iterator[Problem]:
    source = plan.matched_source(outcome.id, match.file)
    explained = explained_rows(outcome, match.file)
    if match.shape and match.shape.under:  # the author has ruled out sites under other headers
        anywhere = replace(match.shape, under=(), count=None)
        explained.update(match_shape(match.edit, anywhere, source).covered)
    for before, after in before_and_after(match):
        if words_of(source.path, before).total() < _FEWEST_WORDS:
            continue
        copy = nearest_copy(source, scope_rows(source, match), before, explained)
        kind = _verdict(match, source, before, after, copy)
        if not kind and match.scope:
            copy = nearest_copy(source, range(len(source.lines)), before, explained)
            kind = _verdict_elsewhere(match, source, before, copy)
        if kind:
            place = plan.place(outcome.id, match.file, copy.rows.start)
            message = f"`{match.edit}` reads as upstream, but the code that it mends may live on"
            lines = (place, *side_by_side(before, code_at(source, copy.rows), "anchor"), _SETTLE)
            yield Problem(outcome.id, kind, message, lines, match.part)


def _verdict(match: Match, source: Source, before: str, after: str, copy: Copy) -> Kind | None:
    """Judge the code in the edit's own scope that is nearest to its anchor."""
    old, new = words_of(source.path, before), words_of(source.path, after)
    lost, gained = old.keys() - new.keys(), new - old
    if lost - copy.words.keys() or (gained and not gained - copy.words):
        return None
    if copy.share < _MAY_BE_THE_ANCHOR:
        return None
    share = share_in_order(before, code_at(source, copy.rows))
    if match.hunk:  # its result has context on both sides, and is hardly there by chance
        is_moved_definition = share == 1 and not after.strip() and _is_definition(before)
        return Kind.MERGED if is_moved_definition else None
    is_weak_result = "$" in after or new.total() <= _SHORT_RESULT
    if share == 1 and lost and is_weak_result:
        return Kind.MERGED
    if share >= _MAY_BE_THE_ANCHOR and lost and (share == 1 or (gained and is_weak_result)):
        return Kind.DOUBT
    return None


def _verdict_elsewhere(match: Match, source: Source, before: str, copy: Copy) -> Kind | None:
    """Judge code outside the scope. It counts if it is the anchor, in a function that is called."""
    if match.hunk or copy.share < 1 or share_in_order(before, code_at(source, copy.rows)) < 1:
        return None
    function = function_at(source, copy.rows.start)
    if not function or f"{function}(" not in code_at(source, scope_rows(source, match)):
        return None
    return Kind.MERGED if match.fit is Fit.GONE else Kind.DOUBT


def _is_definition(code: str) -> bool:
    opening = re.search(r"^\s*([^@\s].*)", code, re.M)  # the first line below any decorators
    return bool(opening and opening[1].startswith(("def ", "async def ", "class ")))
