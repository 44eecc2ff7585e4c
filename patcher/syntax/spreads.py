"""Copy what a spread (`$$$X`) captured into new code as text, to keep its comments and layout."""

import ast
import re
from collections.abc import Sequence

from patcher.syntax.brackets import depths
from patcher.syntax.pattern import SPREAD
from patcher.syntax.source import Located, Source
from patcher.syntax.text import COMMENT, indentation, mask, reindent, with_newlines
from patcher.syntax.tree import Captures, Node

_PLACEHOLDER = re.compile(rf"({SPREAD}\w+)(?:=0|: 0)?")
_TRAILING_COMMENT = re.compile(rf",?([ \t]*{COMMENT}+)")


def paste_spreads(code: str, source: Source, captures: Captures, site_indent: str) -> str:
    """Replace each spread's placeholder in `code`, which is not indented yet."""
    for found in reversed(list(_PLACEHOLDER.finditer(mask(code)))):
        items = captures[found[1]]
        before, after = code[: found.start()], code[found.end() :]
        indent = indentation(before.rpartition("\n")[2])
        if isinstance(items[0], ast.stmt):
            code = before + _statements(source, items, indent) + after
        else:
            code = _items(source, items, before, after, site_indent, indent)
    return code


def item_span(source: Source, item: Node | Located) -> tuple[int, int]:
    """Return the offsets between which an argument, a parameter or an entry is written."""
    if not isinstance(item, Node):
        return _balanced(source, source.start(item), source.end(item))
    start, end = source.start(item.written[0]), source.end(item.written[-1])
    if item.kind == "Star":
        start = source.masked.rindex("*", 0, start)
        end = start + 1
    elif item.kind == "Slash":
        start = source.masked.index("/", end)
        end = start + 1
    elif item.parts["star"]:
        start = source.masked.rindex(item.parts["star"], 0, start)
    return _balanced(source, start, end)


def _statements(source: Source, nodes: Sequence[ast.stmt], indent: str) -> str:
    start, end = source.top(nodes[0]), source.end(nodes[-1])
    old_indent = source.indent(start)
    if source.opens_line(start):
        row = source.comments_above(source.row(start))
        start = source.starts[row] + len(indentation(source.lines[row]))
    text = source.text[start:end] + _comment_after(source, end)
    return reindent(with_newlines(text), old_indent, indent)


def _items(
    source: Source,
    items: Sequence[Node | Located],
    before: str,
    after: str,
    site_indent: str,
    indent: str,
) -> str:
    """Return the code `before` and `after` a placeholder, with the items between them."""
    spans = [item_span(source, item) for item in items]
    *_, depth = 0, *depths(mask(before))
    if depth == 0:
        return before + ", ".join(source.text[start:end] for start, end in spans) + after
    start, end = _balanced(source, spans[0][0], spans[-1][1])
    if not source.opens_line(start):
        return before + reindent(with_newlines(source.text[start:end]), site_indent, indent) + after

    # The site has one item a line, so what the new code adds gets a line of its own too.
    top = source.starts[source.comments_above(source.row(start))]
    lines = reindent("\n" + with_newlines(source.text[top:end]), site_indent, indent)
    lines += "," + _comment_after(source, end)
    close = list(depths(mask(after))).index(-1)
    if added := after[:close].strip().removeprefix(",").strip():
        if COMMENT not in mask(added):
            added = added.removesuffix(",") + ","
        item_indent = indent + source.indent(start).removeprefix(site_indent)
        lines += f"\n{item_indent}{added}"
    return f"{before.rstrip()}{lines}\n{indent}{after[close:]}"


def _balanced(source: Source, start: int, end: int) -> tuple[int, int]:
    """Widen a span to the parentheses around its first and last parts, which `ast` leaves out."""
    depth = 0
    for bracket in re.findall(r"[()]", source.masked[start:end]):
        if bracket == "(":
            depth += 1
        elif depth:
            depth -= 1
        else:
            start = source.masked.rindex("(", 0, start)
    for _ in range(depth):
        end = source.masked.index(")", end) + 1
    return start, end


def _comment_after(source: Source, offset: int) -> str:
    found = _TRAILING_COMMENT.match(source.masked, offset)
    if not found:
        return ""
    return source.text[found.start(1) : found.end()]
