"""An edit is taken for upstream only if the code that it mends is really gone.

Its result may stand in its scope by chance, and a line that it deletes may only have been reworded
or moved. So its anchor is looked for once more. An edit with `fixed` has the author's word.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

from patcher.checks.evidence import (
    Evidence,
    before_and_after,
    definition_at,
    evidence_for,
    side_by_side,
)
from patcher.checks.redefined import redefined_below
from patcher.checks.unreachable import unreachable_code
from patcher.drift.copies import Copy, share_in_order, words_of
from patcher.engine.hunks import place_hunks
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.rewrite import ChangedFile
from patcher.registry.patch import AppendEdit, EditShape, FileDiff, Hunk, TextEdit
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import find_scope, find_text, split_name
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, Lines, indentation, is_python, without_ends

_DEFINITION = re.compile(r"\s*(?:async +)?(?:def|class) +(\w+)")
_MAY_BE_THE_ANCHOR = 0.65
"""The share of the anchor's words from which code is worth a warning."""
_FEWEST_WORDS = 2
"""An anchor with fewer words, such as a bare `return`, cannot be told from other code."""
_SHORT_RESULT = 6
"""A result of so few words, like one with a hole, may well be in its scope by chance."""
_SETTLE = "If the fix is upstream all the same, say so with `merged`, or quote it under `fixed`."


def surviving_anchors(plan: Plan) -> Iterator[Problem]:
    for edit in evidence_for(plan, _inferred_to_be_upstream):
        yield from _in_code_of_other_patch(edit)
        hunk = edit.match.hunk
        if hunk and hunk.has_context:  # such a result is hardly there by chance
            yield from _moved_definitions(edit, hunk)
            continue
        yield from _reworded_or_moved(edit)
        if edit.match.fit is Fit.RESULT:
            yield from _result_that_never_runs(edit)
            yield from _result_that_may_be_other_code(edit)


def _inferred_to_be_upstream(outcome: Outcome) -> list[Match]:
    if outcome.skip_reason is State.UNAFFECTED:
        return []
    return [match for match in outcome.matches if match.fit in (Fit.RESULT, Fit.GONE)]


def _result_that_never_runs(edit: Evidence) -> Iterator[Problem]:
    """Object to a result that would be refused as dead code if the patch had written it."""
    match, shape, patch = edit.match, edit.match.shape, edit.outcome.id
    if not (isinstance(shape, EditShape) and isinstance(shape.code, Pattern)):
        return
    if shape.action not in ("replace", "append"):  # the rows of an insertion take in its anchor
        return
    as_new = ChangedFile(edit.source, edit.source, {}, dict.fromkeys(match.covered, patch))
    for problem in (*redefined_below(as_new), *unreachable_code(as_new)):
        if problem.kind is Kind.BAD_CODE:
            message = f"`{match.edit}` reads as upstream, but {problem.message}"
            yield Problem(patch, Kind.MERGED, message, (*problem.lines, _SETTLE), match.part)


def _result_that_may_be_other_code(edit: Evidence) -> Iterator[Problem]:
    match = edit.match
    flaw = ""
    if isinstance(match.shape, TextEdit):
        flaw = _flaw_of_text(match, match.shape, edit.source)
    elif isinstance(match.shape, AppendEdit) and match.scope:
        flaw = _flaw_of_appended(match, match.shape, edit.source)
    if flaw:
        message = f"`{match.edit}` reads as upstream, but its result {flaw}"
        yield edit.problem(Kind.WARNING, message, match.rows[0], _SETTLE)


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
    for before, after in before_and_after(match):
        if words_of(source.path, before).total() < _FEWEST_WORDS:
            continue
        copy = edit.copy_of(before)
        kind = copy and _verdict(edit, before, after, copy)
        if not kind and match.scope:
            copy = edit.concordance.nearest_copy(range(len(source.lines)), before, edit.explained)
            kind = copy and _verdict_elsewhere(edit, before, copy)
        if copy and kind:
            yield _lives_on(edit, kind, before, copy.rows)


def _lives_on(edit: Evidence, kind: Kind, before: str, rows: range) -> Problem:
    message = f"`{edit.match.edit}` reads as upstream, but the code that it mends may live on"
    shown = side_by_side(before, edit.code_at(rows), "anchor")
    return edit.problem(kind, message, rows.start, *shown, _SETTLE)


def _verdict(edit: Evidence, before: str, after: str, copy: Copy) -> Kind | None:
    """Judge the code in the edit's own scope that is nearest to its anchor."""
    old, new = words_of(edit.match.file, before), words_of(edit.match.file, after)
    lost, gained = old.keys() - new.keys(), new - old
    if lost - copy.words.keys() or (gained and not gained - copy.words):
        return None
    if copy.share < _MAY_BE_THE_ANCHOR:
        return None
    share = share_in_order(before, edit.code_at(copy.rows))
    is_weak_result = "$" in after or new.total() <= _SHORT_RESULT
    if share == 1 and lost and is_weak_result:
        return Kind.MERGED
    if share >= _MAY_BE_THE_ANCHOR and lost and (share == 1 or (gained and is_weak_result)):
        return Kind.WARNING
    return None


def _verdict_elsewhere(edit: Evidence, before: str, copy: Copy) -> Kind | None:
    """Judge code outside the scope. It counts if it is the anchor, in a function that is called."""
    if copy.share < 1 or share_in_order(before, edit.code_at(copy.rows)) < 1:
        return None
    function = definition_at(edit.source, copy.rows.start)
    if not function or f"{function.name}(" not in edit.code_at(edit.scope):
        return None
    return Kind.MERGED if edit.match.fit is Fit.GONE else Kind.WARNING


def _moved_definitions(edit: Evidence, hunk: Hunk) -> Iterator[Problem]:
    """Object if a function or class that a hunk removes only lies elsewhere in its suite."""
    diff, lines = edit.match.part, edit.source.lines
    assert isinstance(diff, FileDiff)
    for row, name, opening in _removed_definitions(hunk, edit.match.rows[0]):
        if name in _names_added_by(diff):  # it was meant to move
            continue
        indent = indentation(opening[0])
        wanted = "".join("".join(opening).split())
        for other in _rows_of_definitions(edit.source).get(name, ()):
            rows = range(other, other + len(opening))
            found = edit.code_at(range(other, other + 2 * len(opening)))  # it may be wrapped anew
            is_same = "".join(found.split()).startswith(wanted)
            is_sibling = indentation(lines[other]) == indent
            if is_same and is_sibling and _is_one_suite(lines, indent, *sorted((row, other))):
                yield _lives_on(edit, Kind.MERGED, "\n".join(opening), rows)


def _removed_definitions(hunk: Hunk, row: int) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each outermost definition that a hunk removes: its row, its name and its first lines.

    The first line alone could be that of an overload which stays.
    """
    outer = None
    for index, (sign, text) in enumerate(hunk.lines):
        found = _DEFINITION.match(text)
        if sign != "-":
            row += 1
        elif found and (outer is None or len(indentation(text)) <= outer):
            outer = len(indentation(text))
            rest = takewhile(lambda line: line[0] == "-" and line[1].strip(), hunk.lines[index:])
            yield row, found[1], [text for _, text in rest]


def _is_one_suite(lines: Lines, indent: str, start: int, stop: int) -> bool:
    """Say whether no class or function begins further out than `indent` between two rows."""
    definitions = filter(_DEFINITION.match, lines[start:stop])
    return all(line.startswith(indent) for line in definitions)


@lru_cache(maxsize=1)
def _names_added_by(diff: FileDiff) -> set[str]:
    names = set()
    for hunk in diff.hunks:
        for sign, text in hunk.lines:
            if sign == "+" and (found := _DEFINITION.match(text)):
                names.add(found[1])
    return names


@lru_cache(maxsize=1)
def _rows_of_definitions(source: Source) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, line in enumerate(source.lines):
        if found := _DEFINITION.match(line):
            rows.setdefault(found[1], []).append(row)
    return rows
