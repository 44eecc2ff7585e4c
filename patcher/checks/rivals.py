"""Two patches do not define the same name in one scope, where the lower in the file would win."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from patcher.engine.draft import Draft
from patcher.engine.outcome import Kind, Problem
from patcher.engine.plan import Plan
from patcher.syntax.rebinding import (
    decorator_names,
    import_origin,
    names_bound_by,
    rebinding,
    scope_statements,
)
from patcher.syntax.source import Source
from patcher.syntax.text import is_python
from patcher.syntax.tree import same

_BINDING = re.compile(
    r"^[ \t]*(?:(?:async )?def|class) +(\w+)|^[ \t]*(\w+) *(?::.*)?=(?!=)|\bimport (\([^)]*|.*)",
    re.MULTILINE,
)


def rival_definitions(plan: Plan) -> Iterator[Problem]:
    for draft in plan.drafts.values():
        source = draft.source()
        if source and is_python(draft.path) and (names := _names_of_several_patches(draft)):
            try:
                yield from _rivals(plan, draft, source, names)
            except SyntaxError:  # blocks that are left alone, in a file that someone broke
                continue


def _names_of_several_patches(draft: Draft) -> set[str]:
    """Return the names that more than one patch seems to bind. This spares parsing most files."""
    patches = defaultdict(set)
    for block in draft.blocks:
        for found in _BINDING.findall("".join(block.new)):
            for name in re.findall(r"\w+", " ".join(found)):
                patches[name].add(block.patch)
    return {name for name in patches if len(patches[name]) > 1} - {"_"}


def _rivals(plan: Plan, draft: Draft, source: Source, names: set[str]) -> Iterator[Problem]:
    owners = draft.owners()
    for statement, below in scope_statements(source.tree.body):
        for name in sorted(names.intersection(names_bound_by(statement))):
            other, is_certain = rebinding(name, below, source)
            if other is None or _are_alike(statement, other, name, source):
                continue
            loser, winner = owners[statement.lineno - 1], owners[other.lineno - 1]
            # A patch that says it follows another may mean to replace what that one defines.
            if not (loser and winner) or loser == winner or loser in plan.order.on.get(winner, ()):
                continue
            kind = Kind.CLASH
            if not is_certain or "register" in decorator_names(statement):
                kind = Kind.DOUBT
            lines = (draft.path, "Rename one of the two, or select only one of the patches.")
            for patch, rival in ((loser, winner), (winner, loser)):
                message = f"{rival} defines `{name}` in the same scope"
                yield Problem(patch, kind, message, lines, file=draft.path)


def _are_alike(one: ast.stmt, other: ast.stmt, name: str, source: Source) -> bool:
    """Say whether it makes no difference which of two statements wins."""
    if origin := import_origin(one, name, source):
        return origin == import_origin(other, name, source)
    return same(one, other) or "overload" in decorator_names(one)
