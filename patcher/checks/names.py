"""Each name that new code reads is bound there, and old code loses no name that it reads."""

import ast
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress

from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import ChangedFile
from patcher.syntax.reads import Context, Reads
from patcher.syntax.source import row_below
from patcher.syntax.tree import DEFINITIONS


def unbound_names(changed: ChangedFile) -> Iterator[Problem]:
    new = Reads(changed.new)
    gained = _names_bound_by(changed.added, new)
    lost = {}
    if changed.removed:
        with suppress(SyntaxError):  # a diff may mend a file that did not parse
            lost = _names_bound_by(changed.removed, Reads(changed.old))
    for name in gained:
        lost.pop(name, None)
    rebound = {*lost, *gained}

    def enters(node: ast.stmt, context: Context) -> bool:
        """Enter new code, and old code that mentions a name whose binding has changed."""
        if not changed.added.keys().isdisjoint(changed.new.rows(node)):
            return True
        if context.in_function and not isinstance(node, DEFINITIONS):
            # A new local hides an outer name in all of its function.
            return not rebound.isdisjoint(changed.new.words(node))
        return bool(lost) and not lost.keys().isdisjoint(changed.new.words(node))

    first_of_each: dict[tuple[str, str], Problem] = {}
    reads = sorted(_names_read(new.walk(enters)), key=lambda read: read[0].lineno)
    for node, context in reads:
        patch, message = _who_is_to_blame(node, context, new, changed.added, lost)
        if patch and "NameError" not in context.caught and not new.is_bound(node, context):
            problem = Problem(patch, Kind.BAD_CODE, message, _where(node, changed), name=node.id)
            first_of_each.setdefault((patch, message), problem)
    yield from first_of_each.values()


def _names_read(nodes: Iterator[tuple[ast.AST, Context]]) -> Iterator[tuple[ast.Name, Context]]:
    for node, context in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            yield node, context
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target, context


def _names_bound_by(rows: Mapping[int, str], reads: Reads) -> dict[str, str]:
    """Return the names that some rows bind for the code around them, each with its row's patch."""
    names = {}
    scopes: deque[ast.AST] = deque([reads.source.tree])
    while scopes:
        for name, places in reads.bindings(scopes.popleft()).places.items():
            for place in places:
                spanned = range(place.lineno - 1, row_below(place))
                if rows.keys().isdisjoint(spanned):
                    continue
                if spanned[0] in rows:
                    names[name] = rows[spanned[0]]
                if isinstance(place, DEFINITIONS) and not rows.keys() >= set(spanned):
                    scopes.append(place)
    return names


def _who_is_to_blame(
    node: ast.Name, context: Context, new: Reads, added: Mapping[int, str], lost: Mapping[str, str]
) -> tuple[str, str]:
    """Return the patch whose fault it would be if a name were unbound, or "", and the message."""
    name = node.id
    if patch := added.get(node.lineno - 1):
        return patch, f"the new code reads `{name}`, which is not bound there"
    if context.in_function:
        for place in new.bindings(context.scopes[-1]).places.get(name, ()):
            if patch := added.get(place.lineno - 1):
                return (
                    patch,
                    f"the new code makes `{name}` a local, which is read before it is bound",
                )
    return lost.get(name, ""), f"it removes `{name}`, which other code still reads"


def _where(node: ast.Name, changed: ChangedFile) -> tuple[str, ...]:
    source, row = changed.new, node.lineno - 1
    lines = [source.path, f"  {source.lines[row].strip()}"]
    is_dotted = source.text.startswith(".", source.end(node))
    if row in changed.added and is_dotted and node.id in sys.stdlib_module_names:
        lines.append(f'Import it; in an [[edit]], with `imports = ["import {node.id}"]`.')
    return tuple(lines)
