"""New code defines nothing that its scope has already, as it would once upstream has merged it.

A second definition is let through where it is surely meant: the patch quotes the first one, or
reads it, or a decorator such as `@overload` or `@x.setter` expects it.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from patcher.checks.evidence import SETTLE, side_by_side
from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import Revision
from patcher.syntax.bindings import FUNCTIONS, imported_module, name_bound_by
from patcher.syntax.source import Located
from patcher.syntax.tree import DEFINITIONS, SUITES

_EXPECTS_A_NAMESAKE = re.compile(r"overload|register|\.(setter|getter|deleter)")


@dataclass(frozen=True)
class _Entry:
    """One name that a suite binds, or one key of a dict."""

    name: str
    node: Located
    what: str
    """"definition", "field", "constant", "import" or "key"."""
    imported: str = ""
    """For an import, the dotted name of what it imports."""

    @property
    def row(self) -> int:
        return self.node.lineno - 1


def duplicate_definitions(revision: Revision) -> Iterator[Problem]:
    for entries in _groups(revision, revision.new.tree, revision.new.tree):
        by_name = defaultdict(list)
        for entry in entries:
            by_name[entry.name].append(entry)
        for namesakes in by_name.values():
            ours = [entry for entry in namesakes if entry.row in revision.added]
            theirs = [entry for entry in namesakes if entry.row not in revision.added]
            if ours and theirs and not _is_meant(revision, ours[0], theirs[-1]):
                yield _problem(revision, ours[0], theirs[-1])


def _groups(revision: Revision, node: ast.AST, scope: ast.AST) -> Iterator[list[_Entry]]:
    """Yield the entries of each suite and each dict that has new code in it."""
    if isinstance(node, DEFINITIONS):
        scope = node
    if isinstance(node, ast.Dict):
        keys = [key for key in node.keys if isinstance(key, ast.Constant)]
        keys = [key for key in keys if isinstance(key.value, str)]
        yield [_Entry(str(key.value), key, "key") for key in keys]
    for field in SUITES:
        suite = getattr(node, field, None)
        if isinstance(suite, list):
            yield list(_entries(revision.new.path, suite, scope))
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.stmt, ast.expr)) or _has_new_code(revision, child):
            yield from _groups(revision, child, scope)


def _has_new_code(revision: Revision, node: Located) -> bool:
    return not revision.added.keys().isdisjoint(revision.new.rows(node))


def _entries(path: str, suite: list[ast.stmt], scope: ast.AST) -> Iterator[_Entry]:
    for node in suite:
        if isinstance(node, DEFINITIONS):
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            if node.name != "_" and not _EXPECTS_A_NAMESAKE.search(decorators):
                yield _Entry(node.name, node, "definition")
        elif isinstance(node, ast.Import):
            for alias in node.names:  # `import a.b` and `import a.c` do not clash
                yield _Entry(alias.asname or alias.name, alias, "import", alias.name)
        elif isinstance(node, ast.ImportFrom) and node.names[0].name != "*":
            for alias in node.names:
                imported = f"{imported_module(path, node)}.{alias.name}"
                yield _Entry(name_bound_by(alias), alias, "import", imported)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and not isinstance(scope, FUNCTIONS):
            what = "field" if isinstance(scope, ast.ClassDef) else "constant"
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name) and target.id != "_":
                    yield _Entry(target.id, node, what)


def _is_meant(revision: Revision, ours: _Entry, theirs: _Entry) -> bool:
    old, new = revision.old, revision.new
    patch = revision.added[ours.row]
    name = re.compile(rf"(?<![\w.]){re.escape(ours.name)}(?!\w)")
    for row, quote in revision.quoted.get(patch, {}).items():
        if old.lines[row] == new.lines[theirs.row] and name.search(quote):
            return True
    # The patch may only be changing one of two namesakes that were there before.
    if any(name.search(old.lines[row]) for row in revision.removed):
        return True
    # As in `f = wrap(f)`, or `original = f` above a new `def f`.
    last_row = ours.row
    if ours.what in ("field", "constant"):
        last_row = new.rows(ours.node)[-1]
    between = [row for row in range(theirs.row, last_row + 1) if row in revision.added]
    code = "".join(new.masked[new.starts[row] : new.starts[row + 1]] for row in between)
    return ours.what not in ("import", "key") and len(name.findall(code)) > 1


def _problem(revision: Revision, ours: _Entry, theirs: _Entry) -> Problem:
    source = revision.new
    patch = revision.added[ours.row]
    message = f"it adds the {ours.what} `{ours.name}`, which {source.path} has already"
    lines = side_by_side(_text(revision, ours), _text(revision, theirs))
    # A second, equal import is harmless, and a later constant may be there to override.
    is_harmless = bool(ours.imported) and ours.imported == theirs.imported
    overrides = ours.what == "constant" and ours.row > theirs.row
    if overrides or (is_harmless and _changes_more_than_imports(revision, patch)):
        return Problem(patch, Kind.DOUBT, message, lines)
    return Problem(patch, Kind.MERGED, message, (*lines, SETTLE))


def _text(revision: Revision, entry: _Entry) -> str:
    rows = revision.new.rows(entry.node)
    return "".join(revision.new.lines[rows.start : rows.stop])


def _changes_more_than_imports(revision: Revision, patch: str) -> bool:
    rows = {row for row, owner in revision.added.items() if owner == patch}
    for node in ast.walk(revision.new.tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            rows.difference_update(revision.new.rows(node))
    return any(revision.new.lines[row].strip() for row in rows)
