"""What an edit takes out is upstream only if that code is gone, and has not merely moved.

Nothing tells a statement that has moved from an equal one that was always there, so both are a
doubt. The code is looked for in its file, and in the functions of other files that its scope calls.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import dedent

from patcher.checks.evidence import (
    Evidence,
    calls,
    definition_at,
    evidence_for,
    side_by_side,
    text_of,
)
from patcher.checks.modules import Modules
from patcher.drift.verbatim import Verbatim, is_inside_statement, snippet, statements_of
from patcher.engine.hunks import pieces
from patcher.engine.outcome import Kind, Match, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.subjects import Subject, code_at
from patcher.registry.patch import EditShape
from patcher.syntax.bindings import FUNCTIONS, bindings, imported_module
from patcher.syntax.differences import differences
from patcher.syntax.source import Source
from patcher.syntax.text import decode, indentation, is_python

_DEFINED = re.compile(r"(?:\s*@.*?\n)??\s*(?:async +)?(?:def|class) +(\w+)", re.DOTALL)
_ASSIGNED = re.compile(r"(\w+) *(?::[^=]*)?=(?!=)")
_GUARD = re.compile(r"""assert .*?(?=,[\s(]*f?['"]|\Z)|if .*?:(?=\s+raise\b)""", re.DOTALL)
"""The test of an `assert` or of an `if` that raises. It is known by that, or by its message."""
_MESSAGE = re.compile(r'"[^"\n]+ [^"\n]+"')
_LOGIC = {"not", "and", "or", "is", "in"}
"""The words that change when a test is turned round."""
_NO_CODE = ("pass", "...")

_Copy = tuple[Source, range]


@dataclass(frozen=True)
class _Removed:
    """One statement that an edit takes out, or some lines of one."""

    code: str
    row: int
    """The row of the target at which it is missing."""
    is_whole: bool
    is_replaced: bool
    """Whether the edit puts other code in its place."""


def moved_deletions(plan: Plan) -> Iterator[Problem]:
    for edit in evidence_for(plan, _upstream_edits):
        copies = {removed: list(_copies_of(removed, edit)) for removed in _removed_by(edit)}
        if moved := {removed: places for removed, places in copies.items() if places}:
            yield _doubt(edit, moved)


def _upstream_edits(outcome: Outcome) -> list[Match]:
    if outcome.skip_reason is State.UNAFFECTED:
        return []
    return [match for match in outcome.matches if match.is_upstream]


def _removed_by(edit: Evidence) -> Iterator[_Removed]:
    path = edit.match.file
    for old, new, row, is_inside in _stretches(edit):
        is_replaced = any(code.strip() not in _NO_CODE for code in statements_of(path, new))
        for code in statements_of(path, old):
            if code.strip() not in _NO_CODE and not (is_inside and is_replaced):
                yield _Removed(code, row, not is_inside, is_replaced)


def _stretches(edit: Evidence) -> Iterator[tuple[str, str, int, bool]]:
    """Yield the old and the new code of each change, its row, and if it is amid a statement."""
    match, shape = edit.match, edit.match.shape
    if match.hunk:
        row = match.rows[0]
        for rows, new_lines in pieces(match.hunk, 0):
            if not new_lines:
                slides = _slides(match.hunk.old, rows)
                whole = (s for s in slides if not is_inside_statement(edit.source, row + s.start))
                rows = next(whole, rows)
            old = "\n".join(match.hunk.old[rows.start : rows.stop])
            start = row + rows.start
            yield old, "\n".join(new_lines), start, is_inside_statement(edit.source, start)
            row += len(new_lines) - len(rows)
    elif isinstance(shape, EditShape) and shape.action == "replace":
        anchor = snippet(match.file, text_of(shape.anchor))
        code = snippet(match.file, text_of(shape.code))
        stripped = ([line.strip() for line in text.lines] for text in (anchor, code))
        for rows, new_rows in differences(*stripped):
            if not (shape.deletes or len(rows) > len(new_rows)):
                continue  # The matcher has looked for code that is only changed.
            new = "".join(code.lines[new_rows.start : new_rows.stop])
            for old in statements_of(match.file, "".join(anchor.lines[rows.start : rows.stop])):
                if not any(Verbatim(code).copies(old, range(len(code.lines)))):
                    yield old, new, match.rows[0], is_inside_statement(anchor, rows.start)


def _slides(lines: Sequence[str], rows: range) -> Iterator[range]:
    """Yield some rows, and all others whose deletion leaves the same lines.

    A diff may delete the `)` above a statement in the place of the statement's own.
    """
    yield rows
    start, stop = rows.start, rows.stop
    while stop < len(lines) and lines[start] == lines[stop]:
        start, stop = start + 1, stop + 1
        yield range(start, stop)
    start, stop = rows.start, rows.stop
    while start > 0 and lines[start - 1] == lines[stop - 1]:
        start, stop = start - 1, stop - 1
        yield range(start, stop)


def _copies_of(removed: _Removed, edit: Evidence) -> Iterator[_Copy]:
    """Yield each place where removed code stands, and the patch does not explain it."""
    source = edit.source
    everything = range(len(source.lines))
    holder = definition_at(source, removed.row) or definition_at(source, removed.row - 1)
    near = source.rows(holder) if holder else everything
    if removed.is_whole and not removed.is_replaced:
        found = [*_in_source(removed, source, everything), *_namesakes(removed, source)]
        if holder and removed.code.rstrip().endswith(")"):  # A call may have gained arguments.
            found += Verbatim(source).copies(removed.code, near, whole_lines=False)
        yield from _in_called_functions(removed, edit, edit.code_at(near))
    elif holder or not removed.is_replaced:
        found = list(_in_source(removed, source, near))
        for rows in _in_source(removed, source, everything) if removed.is_whole else ():
            if calls(source, holder, definition_at(source, rows.start)):
                found.append(rows)
    else:
        return
    for rows in found:
        if edit.explained.isdisjoint(rows):
            yield source, rows


def _in_source(removed: _Removed, source: Source, rows: range) -> Iterator[range]:
    if guard := _GUARD.match(removed.code, len(indentation(removed.code))):
        for part in (guard[0], *_MESSAGE.findall(removed.code, guard.end())[:1]):
            yield from Verbatim(source).copies(part, rows, whole_lines=False)
        yield from _in_the_other_form(removed.code, source, rows)
    else:
        yield from Verbatim(source).copies(removed.code, rows)


def _in_the_other_form(code: str, source: Source, rows: range) -> Iterator[range]:
    """Yield each `if` that raises on the operands of an `assert`, or the other way round."""
    removed = snippet(source.path, dedent(code))
    if not (is_python(source.path) and removed.parses and source.parses):
        return
    guard = removed.tree.body[0]
    operands = _operands_of_guard(guard)
    if not operands:
        return
    for node in ast.walk(source.tree):
        if not isinstance(node, ast.stmt) or type(node) is type(guard):
            continue
        if node.lineno - 1 in rows and _operands_of_guard(node) == operands:
            yield source.rows(node)


def _operands_of_guard(statement: ast.stmt) -> set[str]:
    """Return the words that an `assert`, or an `if` that raises, tests."""
    match statement:
        case ast.Assert(test) | ast.If(test, [*_, ast.Raise()]):
            return set(re.findall(r"\w+", ast.unparse(test))) - _LOGIC
    return set()


def _namesakes(removed: _Removed, source: Source) -> Iterator[range]:
    """Yield each place that still defines a removed function or class, or imports its name.

    A constant that is assigned anew is another statement, but one that is imported has moved.
    """
    named = _DEFINED.match(removed.code) or _ASSIGNED.match(removed.code)
    if not (named and is_python(source.path) and source.parses):
        return
    scope = definition_at(source, removed.row - 1)
    while scope and scope.col_offset >= len(indentation(removed.code)):
        scope = definition_at(source, source.rows(scope).start)
    for node in bindings(source, scope or source.tree).places.get(named[1], ()):
        if named.re is _DEFINED or isinstance(node, ast.alias):
            yield range(node.lineno - 1, node.lineno)


def _in_called_functions(removed: _Removed, edit: Evidence, caller: str) -> Iterator[_Copy]:
    """Yield the copies in imported functions, or methods of imported classes, that are called."""
    if not indentation(removed.code) and edit.match.hunk:
        return
    for source, names in _imported_sources(edit):
        for rows in _in_source(removed, source, range(len(source.lines))):
            function = definition_at(source, rows.start)
            if not (isinstance(function, FUNCTIONS) and f"{function.name}(" in caller):
                continue
            outer = definition_at(source, source.rows(function).start) or function
            if outer.name in names or "*" in names:
                yield source, rows


def _imported_sources(edit: Evidence) -> Iterator[tuple[Source, set[str]]]:
    """Yield each module of the same package that a file imports, with the names that it takes."""
    source, inventory = edit.source, edit.plan.inventory
    if not (is_python(source.path) and source.parses):
        return
    names_by_module: dict[str, set[str]] = {}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import):
            names_by_module |= {alias.name: {"*"} for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = imported_module(source.path, node)
            names_by_module.setdefault(module, set()).update(alias.name for alias in node.names)
            names_by_module |= {f"{module}.{alias.name}": {"*"} for alias in node.names}
    modules = Modules(edit.plan)
    for module, names in names_by_module.items():
        is_own = module.startswith(f"{inventory.package_of(source.path)}.")
        path = is_own and modules.file_of(module.replace(".", "/"))
        if path and path != source.path and (data := inventory.baseline(path)):
            yield Source(path, decode(path, data)[0]), names


def _doubt(edit: Evidence, moved: dict[_Removed, list[_Copy]]) -> Problem:
    """Return the one question about an edit, which shows the first copy of all that it removes."""
    plan, patch = edit.plan, edit.outcome.id
    about: tuple[Subject, ...] = edit.touched_code()
    lines: list[str] = []
    for removed, copies in moved.items():
        for source, rows in copies:
            about += code_at(source, rows)
        source, rows = copies[0]
        place = f"{source.path}:{rows.start + 1}"
        if source is edit.source:
            place = plan.place(patch, source.path, rows.start)
        found = "".join(source.lines[rows.start : rows.stop])
        lines += [place, *side_by_side(dedent(removed.code), found, "removes")]
    message = f"`{edit.match.edit}` reads as upstream, but what it removes may only have moved"
    return Problem(patch, Kind.MERGED, message, tuple(lines), file=edit.match.file, about=about)
