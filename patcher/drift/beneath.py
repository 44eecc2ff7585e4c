"""Find what upstream has changed in the functions that a patch changes too."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from patcher.drift.homes import source_of
from patcher.drift.merge import scope_of
from patcher.drift.scopes import defined
from patcher.drift.three_way import LineChange, bare_lines
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.differences import shifted_hunk, unified_hunks
from patcher.syntax.source import Source
from patcher.syntax.text import is_python, without_ends
from patcher.syntax.tree import same


@dataclass(frozen=True)
class ChangedFunction:
    file: str
    name: str
    base: str
    """The location of the release that it has changed since."""
    diff: str
    """Upstream's change to it, as hunks."""


class Beneath:
    """Compares the patched functions of a target with a base's. Neither has markers."""

    def __init__(self, base: Target, target: Target) -> None:
        self._base = base
        self._target = target
        self._old = cache(partial(source_of, base))
        self._new = cache(partial(source_of, target))

    def changed_functions(self, plan: Plan, patch: str) -> list[ChangedFunction]:
        """Return each function that a patch changes, and whose code differs from the base's."""
        found = []
        for path in sorted({match.file for match in plan.by_id[patch].matches}):
            if is_python(path) and self._base.read(path) not in (None, self._target.read(path)):
                for name in dict.fromkeys(_patched_scopes(plan, patch, path)):
                    if diff := _diff_of(name, self._old(path), self._new(path)):
                        found.append(ChangedFunction(path, name, self._base.location, diff))
        return found


def _patched_scopes(plan: Plan, patch: str, path: str) -> Iterator[str]:
    source = plan.matched_source(patch, path)
    for block in plan.drafts[path].blocks:
        if block.patch == patch:
            change = LineChange(block.row, block.stop, tuple(without_ends(block.new)))
            yield scope_of(change, source)


def _diff_of(name: str, old: Source, new: Source) -> str:
    """Return upstream's diff of a function, or nothing if only its layout or comments differ."""
    was, now = _function(old, name), _function(new, name)
    if not was or not now or same(was, now):
        return ""
    old_rows, new_rows = old.rows(was), new.rows(now)
    old_lines = bare_lines(old)[old_rows.start : old_rows.stop]
    new_lines = bare_lines(new)[new_rows.start : new_rows.stop]
    lines = []
    for hunk in unified_hunks(old_lines, new_lines):
        lines += [shifted_hunk(hunk, old_rows.start, new_rows.start).header, *hunk.lines]
    return "\n".join(lines)


def _function(source: Source, name: str) -> ast.stmt | None:
    """Return the last function of a name, which is the one that runs."""
    functions = [node for node in defined(source, name) if isinstance(node, FUNCTIONS)]
    return functions[-1] if functions else None
