"""Find a block's own lines by their sum, after a formatter or an import sorter has been over them.

A formatter adds and removes blank lines beside a marker. An import sorter moves each marker with
the import below it, and joins imports from one module. Neither is damage, so the text is put back
in order, in memory, before it is read.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice

from patcher.blocks.markers import Marker, find_markers
from patcher.syntax.layout import single_imports
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, Lines, indentation

_MOST_TRIES = 5000
"""A sum has 24 bits, so few enough wrong lines are tried for none to have it by chance."""

_Rewrite = dict[int, list[str]]
"""For some rows of a text, the lines that take their place."""
_Imports = list[tuple[range, list[ast.stmt]]]
"""The import statements of each suite, with the rows of the statement that the suite belongs to."""


def regrouped(path: str, lines: Lines, layer: float) -> Lines:
    """Return the text with the markers of a layer around their own lines, where those are found."""
    source = _with_blank_lines_put_back(Source(path, lines), layer)
    pairs, imports = _pairs(source, layer), _imports_in(source)
    for number in range(len(pairs)):
        begin, end = pairs[number]
        if _is_intact(source, begin, end):
            continue
        rewrite = _blank_lines_put_back(source, begin, end)
        if not rewrite:
            rewrite = _import_put_back(source, _imports_around(imports, begin.row), begin, end)
        if rewrite:
            # An import may have moved past other markers, so every row is found again.
            source = _rewritten(source, rewrite)
            pairs, imports = _pairs(source, layer), _imports_in(source)
    return source.lines


def our_lines_among(body: Lines, marker: Marker) -> tuple[int, ...]:
    """Return the rows of a body that are the block's own lines, or none unless all are there."""
    count, extra = marker.count, len(body) - marker.count
    if extra < 0 or not count:
        return ()
    # Most often the others are in one place, or at the two ends.
    tries = [(*range(at), *range(at + extra, len(body))) for at in range(count + 1)]
    tries += [tuple(range(start, start + count)) for start in range(1, extra)]
    if count < 100:
        tries += islice(combinations(range(len(body)), count), _MOST_TRIES)
    for rows in tries[:_MOST_TRIES]:
        if marker.was_written_for([body[row] for row in rows]):
            return rows
    return ()


def _pairs(source: Source, layer: float) -> list[tuple[Marker, Marker]]:
    """Pair the markers that have the same fields, in an order that no move changes."""
    sides: dict[tuple[str, str, str], tuple[list[Marker], list[Marker]]]
    sides = defaultdict(lambda: ([], []))
    for marker in find_markers(source.path, source.lines):
        if marker.fields and marker.layer == layer:
            begins, ends = sides[marker.patch, marker.edit, marker.fields["sum"]]
            (begins if marker.begins else ends).append(marker)
    pairs: list[tuple[Marker, Marker]] = []
    for _, (begins, ends) in sorted(sides.items()):
        if len(begins) == len(ends):
            pairs += zip(begins, ends, strict=True)
    return pairs


def _is_intact(source: Source, begin: Marker, end: Marker) -> bool:
    return begin.row < end.row and begin.was_written_for(source.lines[begin.row + 1 : end.row])


def _rewritten(source: Source, rewrite: _Rewrite) -> Source:
    lines: list[str] = []
    for row, line in enumerate(source.lines):
        lines += rewrite.get(row, [line])
    return Source(source.path, lines)


def _with_blank_lines_put_back(source: Source, layer: float) -> Source:
    """Mend the blank lines of many blocks in one pass, since a formatter changes them all."""
    rewrite: _Rewrite = {}
    for begin, end in _pairs(source, layer):
        if not _is_intact(source, begin, end):
            more = _blank_lines_put_back(source, begin, end)
            if rewrite.keys().isdisjoint(more):
                rewrite.update(more)
    return _rewritten(source, rewrite)


def _blank_lines_put_back(source: Source, begin: Marker, end: Marker) -> _Rewrite:
    rows = range(begin.row + 1, end.row)
    filled = [row for row in rows if source.lines[row].strip()]
    core = list(source.lines[filled[0] : filled[-1] + 1]) if filled else []
    blanks = begin.count - len(core)
    if blanks > _MOST_TRIES or begin.row > end.row:
        return {}
    for above in range(blanks + 1):
        body = [source.newline] * above + core + [source.newline] * (blanks - above)
        if begin.was_written_for(body):
            gained = [source.newline] * (len(rows) - len(body))
            rewrite: _Rewrite = {row: [] for row in rows}
            return rewrite | {end.row: [*body, source.lines[end.row], *gained]}
    return {}


def _import_put_back(
    source: Source, imports: list[ast.stmt], begin: Marker, end: Marker
) -> _Rewrite:
    opening, closing = source.lines[begin.row], source.lines[end.row]
    without_markers: _Rewrite = {begin.row: [], end.row: []}

    rows: list[int] = []
    for node in imports:
        rows += [row for row in source.rows(node) if not _is_comment(source, row)]
    for start in range(len(rows) - begin.count + 1 if begin.count else 0):
        ours = rows[start : start + begin.count]
        body = [source.lines[row] for row in ours]
        if begin.was_written_for(body):
            moved: _Rewrite = {row: [] for row in ours}
            return without_markers | moved | {ours[0]: [opening, *body, closing]}

    for node in imports:
        indent = indentation(source.lines[node.lineno - 1])
        singles = [indent + text + source.newline for text in single_imports(node)]
        for line in singles:
            if begin.was_written_for([line]):
                # The other names of the statement get a line each, and its comments stay.
                own_rows = [row for row in source.rows(node) if row not in without_markers]
                comments = [
                    indent + text + source.newline for text in _comments_on(source, own_rows)
                ]
                others = [other for other in singles if other != line]
                split: _Rewrite = {row: [] for row in own_rows}
                return (
                    without_markers
                    | split
                    | {own_rows[0]: [*comments, *others, opening, line, closing]}
                )
    return {}


def _imports_in(source: Source) -> _Imports:
    """Return the imports of each suite that has any, the outermost suite first."""
    if not source.parses:
        return []
    found: _Imports = []
    for node in ast.walk(source.tree):
        if isinstance(node, (ast.Module, ast.stmt)):
            for _, value in ast.iter_fields(node):
                if isinstance(value, list) and (imports := list(filter(_is_import, value))):
                    found.append((source.rows(node), imports))
    return found


def _is_import(node: object) -> bool:
    return isinstance(node, (ast.Import, ast.ImportFrom))


def _imports_around(imports: _Imports, row: int) -> list[ast.stmt]:
    """Return the import statements of the suites that hold a row, the innermost first."""
    around: list[ast.stmt] = []
    for rows, statements in reversed(imports):
        if row in rows:
            around += statements
    return around


def _is_comment(source: Source, row: int) -> bool:
    return source.lines[row].lstrip().startswith(COMMENT)


def _comments_on(source: Source, rows: list[int]) -> Iterator[str]:
    for row in rows:
        _, sign, comment = source.lines[row].partition(COMMENT)
        if sign:
            yield sign + comment.rstrip()
