"""Copy what a `$$$` captured into new code as text, so that its comments and layout are kept."""

import ast
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from patcher.syntax.pattern import RUN
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, indentation, mask, reindent, with_newlines
from patcher.syntax.tree import Captures, Node

_PLACEHOLDER = re.compile(rf"({RUN}\w+)(?:=0|: 0)?")
_OPEN, _CLOSE = "([{", ")]}"


def paste_runs(code: str, source: Source, captures: Captures, site_indent: str) -> str:
    """Replace each run's placeholder in `code`, which is not indented yet."""
    for found in reversed(list(_PLACEHOLDER.finditer(mask(code)))):
        items, before, after = captures[found[1]], code[: found.start()], code[found.end() :]
        indent = indentation(before[before.rfind("\n") + 1 :] + "x")
        if isinstance(items[0], ast.stmt):
            code = before + _statements(source, items, indent) + after
        else:
            code = _items(source, items, before, after, site_indent, indent)
    return code


def _statements(source: Source, nodes: Sequence[Any], indent: str) -> str:
    start, end = source.top(nodes[0]), source.end(nodes[-1])
    old_indent = source.indent(start)
    if source.opens_line(start):
        row = source.comments_above(source.row(start))
        start = source.starts[row] + len(indentation(source.lines[row]))
    text = source.text[start:end] + _comment_after(source, end)
    return reindent(with_newlines(text), old_indent, indent)


def _items(
    source: Source, items: Sequence[Any], before: str, after: str, site_indent: str, indent: str
) -> str:
    spans = [item_span(source, item) for item in items]
    if _depth(mask(before)) == 0:
        return before + ", ".join(source.text[start:end] for start, end in spans) + after
    start, end = _balanced(source, spans[0][0], spans[-1][1])
    if not source.opens_line(start):
        return before + reindent(with_newlines(source.text[start:end]), site_indent, indent) + after

    # One item a line: what the new code adds gets lines of its own too.
    inner = indent + source.indent(start).removeprefix(site_indent)
    top = source.starts[source.comments_above(source.row(start))]
    text = reindent("\n" + with_newlines(source.text[top:end]), site_indent, indent)
    close = _closing_bracket(mask(after))
    rest = after[:close].strip().removeprefix(",").strip()
    if COMMENT not in mask(rest):
        rest = rest and rest.removesuffix(",") + ","
    lines = f"{text},{_comment_after(source, end)}" + (rest and f"\n{inner}{rest}")
    return f"{before.rstrip()}{lines}\n{indent}{after[close:]}"


def item_span(source: Source, item: Any) -> tuple[int, int]:
    """Where an argument, a parameter or an entry is written."""
    return _balanced(source, *_span(source, item))


def _span(source: Source, item: Any) -> tuple[int, int]:
    masked = source.masked
    written = item.written if isinstance(item, Node) else (item,)
    start, end = source.start(written[0]), source.end(written[-1])
    if isinstance(item, Node) and item.kind in ("Star", "Slash"):
        start = masked.rindex("*", 0, start) if item.kind == "Star" else masked.index("/", end)
        return start, start + 1
    if isinstance(item, Node) and item.parts["star"]:
        start = masked.rindex(item.parts["star"], 0, start)
    return start, end


def _balanced(source: Source, start: int, end: int) -> tuple[int, int]:
    """The span with the parentheses around its first and last parts, which `ast` leaves out."""
    masked, depth = source.masked, 0
    for bracket in re.findall(r"[()]", masked[start:end]):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            start, depth = masked.rindex("(", 0, start), 0
    for _ in range(depth):
        end = masked.index(")", end) + 1
    return start, end


def _comment_after(source: Source, offset: int) -> str:
    found = re.compile(rf",?([ \t]*{COMMENT}+)").match(source.masked, offset)
    return source.text[found.start(1) : found.end()] if found else ""


def _depth(masked: str) -> int:
    return sum(map(masked.count, _OPEN)) - sum(map(masked.count, _CLOSE))


def _closing_bracket(masked: str) -> int:
    depths = accumulate((char in _OPEN) - (char in _CLOSE) for char in masked)
    return next(offset for offset, depth in enumerate(depths) if depth < 0)
