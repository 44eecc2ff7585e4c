"""What an edit takes out and puts in, and how reports set that beside the code that was found."""

from collections.abc import Iterator
from textwrap import dedent

from patcher.engine.hunks import pieces
from patcher.engine.outcome import Match, Outcome
from patcher.engine.phrases import shortened
from patcher.registry.patch import Anchor, EditShape
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import Place, definitions, find_scope
from patcher.syntax.source import Source
from patcher.syntax.text import is_python

SETTLE = (
    'If upstream has merged the patch, name the release: `merged = "X.Y.Z"` in patch.toml, '
    "or `Applied-Upstream: X.Y.Z` above a diff."
)
_MOST_LINES = 5
_WIDTH = 80


def before_and_after(match: Match) -> Iterator[tuple[str, str]]:
    """Yield the code that an edit or each piece of a hunk takes out, and the code it puts in."""
    shape, hunk = match.shape, match.hunk
    if isinstance(shape, EditShape):
        yield text_of(shape.anchor if shape.action == "replace" else None), text_of(shape.code)
    elif hunk:
        for rows, new_lines in pieces(hunk, 0):
            yield "\n".join(hunk.old[rows.start : rows.stop]), "\n".join(new_lines)


def text_of(code: Anchor | None) -> str:
    if isinstance(code, Pattern):
        return code.text
    return code if isinstance(code, str) else ""


def scope_rows(source: Source, match: Match) -> range:
    """Return the rows of an edit's scope, or of the class or function that holds a hunk."""
    everything = range(len(source.lines))
    if not is_python(source.path):
        return everything
    try:
        scopes = find_scope(source, match.scope)
    except SyntaxError:
        return everything
    if match.hunk:
        changed = [rows for rows, _ in pieces(match.hunk, match.rows[0])]
        scopes = [_innermost(source, scopes[0], changed[0].start)]
    spans = [source.rows(scope.node) for scope in scopes]
    return range(spans[0].start, spans[-1].stop)


def function_at(source: Source, row: int) -> str:
    """Return the name of the innermost class or function that holds a row, or ""."""
    if not is_python(source.path):
        return ""
    try:
        return str(getattr(_innermost(source, Place(source.tree), row).node, "name", ""))
    except SyntaxError:
        return ""


def _innermost(source: Source, scope: Place, row: int) -> Place:
    for inner in definitions(scope):
        if row in source.rows(inner.node)[1:]:
            return _innermost(source, inner, row)
    return scope


def code_at(source: Source, rows: range) -> str:
    return "".join(source.lines[rows.start : rows.stop])


def side_by_side(ours: str, theirs: str, label: str = "patch") -> tuple[str, ...]:
    """Return the lines that show the patch's code above the target's."""
    return (*_labelled(label, ours), *_labelled("found", theirs))


def _labelled(label: str, code: str) -> Iterator[str]:
    lines = dedent(code).strip("\r\n").splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more lines"]
    for line in lines:
        yield f"  {label:8}{shortened(line, _WIDTH)}".rstrip()
        label = ""


def explained_rows(outcome: Outcome, path: str) -> set[int]:
    """Return the rows of a file that a patch's own anchors and results stand on."""
    rows: set[int] = set()
    for match in outcome.matches:
        if match.file == path:
            rows.update(match.covered)
    return rows
