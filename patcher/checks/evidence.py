"""An edit beside the file that it was matched on, for the checks that look for copies of code."""

import ast
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from textwrap import dedent

from patcher.drift.copies import Concordance, Copy
from patcher.drift.verbatim import snippet
from patcher.engine.hunks import pieces
from patcher.engine.outcome import Fit, Kind, Match, Outcome, Problem
from patcher.engine.phrases import shortened
from patcher.engine.plan import Plan
from patcher.engine.rewrite import ChangedFile
from patcher.engine.subjects import Subject, code_at
from patcher.engine.touched import code_of
from patcher.registry.patch import Anchor, EditShape
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.differences import differences
from patcher.syntax.flow import suites_of
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import Definition, find_scope
from patcher.syntax.source import Source, row_below
from patcher.syntax.text import is_python
from patcher.syntax.tree import DEFINITIONS

_MOST_LINES = 5
_WIDTH = 80


@dataclass(frozen=True)
class Evidence:
    """One edit or hunk, with the text that it was matched on."""

    plan: Plan
    outcome: Outcome
    match: Match
    concordance: Concordance
    explained: frozenset[int]
    """The rows that the patch's own anchors and results stand on, or that its hunks quote."""

    @property
    def source(self) -> Source:
        return self.concordance.source

    @cached_property
    def scope(self) -> range:
        """The rows of the edit's scope, or of the class or function that holds the hunk."""
        source, match = self.source, self.match
        everything = range(len(source.lines))
        if match.hunk and match.hunk.has_context:
            changed, _ = next(pieces(match.hunk, match.rows[0]))
            holder = definition_at(source, changed.start)
            return source.rows(holder) if holder else everything
        if not match.scope:
            return everything
        spans = [source.rows(scope.node) for scope in find_scope(source, match.scope)]
        return range(spans[0].start, spans[-1].stop)

    def copy_of(self, code: str) -> Copy | None:
        """Return the nearest copy of some code in the scope that the patch does not explain."""
        return self.concordance.nearest_copy(self.scope, code, self.explained)

    def code_at(self, rows: range) -> str:
        return "".join(self.source.lines[rows.start : rows.stop])

    def touched_code(self) -> tuple[Subject, ...]:
        return code_of(self.match, self.source, self.plan)

    def doubt(self, kind: Kind, message: str, rows: range, *lines: str) -> Problem:
        """Return a doubt about this edit and some rows, which shows their place first."""
        patch = self.outcome.id
        place = self.plan.place(patch, self.match.file, rows.start)
        about = self.touched_code() + code_at(self.source, rows)
        return Problem(patch, kind, message, (place, *lines), self.match.part, about=about)


def evidence_for(plan: Plan, chosen: Callable[[Outcome], list[Match]]) -> Iterator[Evidence]:
    """Yield the chosen edits and hunks of each patch that passes so far, a file at a time."""
    by_text: dict[tuple[str, int], dict[Outcome, list[Match]]] = defaultdict(dict)
    for outcome in plan.outcomes:
        for match in () if outcome.problems else chosen(outcome):
            if match.shape or match.hunk:
                text = match.file, plan.order.layers[outcome.id]
                by_text[text].setdefault(outcome, []).append(match)
    for (path, _), by_outcome in by_text.items():
        concordance = Concordance(plan.matched_source(next(iter(by_outcome)).id, path))
        for outcome, matches in by_outcome.items():
            explained = _explained_rows(outcome, path)
            for match in matches:
                yield Evidence(plan, outcome, match, concordance, explained)


def _explained_rows(outcome: Outcome, path: str) -> frozenset[int]:
    rows: list[int] = []
    for match in outcome.matches:
        if match.file == path:
            rows += match.covered
            if match.hunk and match.fit is Fit.RESULT:
                rows += range(match.rows[0], match.rows[0] + len(match.hunk.new))
            elif match.hunk:
                rows += match.quoted
    return frozenset(rows)


def before_and_after(match: Match) -> Iterator[tuple[str, str]]:
    """Yield the code that an edit or each piece of a hunk takes out, and the code it puts in."""
    shape, hunk = match.shape, match.hunk
    if isinstance(shape, EditShape):
        yield text_of(shape.anchor if shape.action == "replace" else None), text_of(shape.code)
    elif hunk:
        for rows, new_lines in pieces(hunk, 0):
            yield "\n".join(hunk.old[rows.start : rows.stop]), "\n".join(new_lines)


def added_code(path: str, before: str, after: str) -> Iterator[str]:
    """Yield each run of lines that a change adds between lines that it keeps."""
    old, new = snippet(path, before), snippet(path, after)
    for rows, new_rows in differences(_bare_lines(old), _bare_lines(new)):
        if not "".join(old.lines[rows.start : rows.stop]).strip():
            yield "".join(new.lines[new_rows.start : new_rows.stop])


def _bare_lines(source: Source) -> list[str]:
    """Return the lines of some code without their indentation and their comments."""
    if not is_python(source.path):
        return [line.strip() for line in source.lines]
    return [source.uncommented(row).strip() for row in range(len(source.lines))]


def text_of(code: Anchor | None) -> str:
    if isinstance(code, Pattern):
        return code.text
    return code if isinstance(code, str) else ""


def definition_at(source: Source, row: int) -> Definition | None:
    """Return the innermost class or function that holds a row below its first, or None."""
    if not (is_python(source.path) and source.parses):
        return None
    innermost = None
    node: ast.AST = source.tree
    while inner := _statement_at(source, node, row):
        node = inner
        if isinstance(node, DEFINITIONS):
            innermost = node
    return innermost


def calls(source: Source, caller: Definition | None, called: Definition | None) -> bool:
    """Say whether one function of a file calls another."""
    if not (isinstance(caller, FUNCTIONS) and isinstance(called, FUNCTIONS)):
        return False
    return called.name != caller.name and source.mentions(caller, f"{called.name}(")


def _statement_at(source: Source, parent: ast.AST, row: int) -> ast.stmt | None:
    for suite in suites_of(parent):
        index = bisect_right(suite, row, key=row_below)
        if index < len(suite) and row in source.rows(suite[index])[1:]:
            return suite[index]
    return None


def upstream_code_at(changed: ChangedFile, *rows: int) -> tuple[Subject, ...]:
    """Return what a doubt is about, given its rows in a changed file.

    That is the code as it was before the change, so other patches beside it do not matter.
    """
    wanted = set(rows)
    for row in rows:
        holder = definition_at(changed.new, row)
        if isinstance(holder, FUNCTIONS):
            wanted.update(changed.new.rows(holder))
    old_rows = (changed.old_row(row) for row in wanted)
    return code_at(changed.old, (row for row in old_rows if row is not None))


def side_by_side(ours: str, theirs: str, label: str = "patch") -> tuple[str, ...]:
    """Return the lines that show the patch's code above the target's."""
    return (*labelled(label, ours), *labelled("found", theirs))


def labelled(label: str, code: str) -> tuple[str, ...]:
    """Return the first lines of some code, with a label in front of them."""
    lines = dedent(code).strip("\r\n").splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more lines"]
    shown = []
    for line in lines:
        shown.append(f"  {label:8}{shortened(line, _WIDTH)}".rstrip())
        label = ""
    return tuple(shown)
