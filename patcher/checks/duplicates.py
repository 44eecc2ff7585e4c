"""New code defines nothing that its scope has already, as it would once upstream has merged it.

A second definition is let through where it is surely meant: the patch quotes the first one, or
reads it, or a decorator such as `@overload` or `@x.setter` expects it.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain

from patcher.checks.evidence import side_by_side, upstream_code_at
from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import ChangedFile
from patcher.syntax.bindings import FUNCTIONS, imported_module, name_bound_by
from patcher.syntax.source import Located, Source, row_below
from patcher.syntax.tree import DEFINITIONS, SUITES

# `@f.register(int)` is singledispatch. A registry that takes a name in quotes wants no second one.
_EXPECTS_A_NAMESAKE = re.compile(r"overload|\.register(\(\w| |$)|\.(setter|getter|deleter)")


@dataclass(frozen=True)
class _Entry:
    """A name that a suite binds, a key of a dict, a text in a list, or a test of an `if`."""

    name: str
    node: Located
    what: str
    """"definition", "field", "constant", "import", "key", "entry" or "branch"."""
    imported: str = ""
    """For an import, the dotted name of what it imports."""

    @property
    def row(self) -> int:
        return self.node.lineno - 1

    @property
    def is_name(self) -> bool:
        return self.what not in ("key", "entry", "branch")


def duplicate_definitions(changed: ChangedFile) -> Iterator[Problem]:
    if not changed.old.lines:  # All of an added file is the patch's own.
        return
    for entries in _groups(changed.new, changed.added, changed.new.tree, changed.new.tree):
        by_name = defaultdict(list)
        for entry in entries:
            by_name[entry.name].append(entry)
        for namesakes in by_name.values():
            ours = [entry for entry in namesakes if entry.row in changed.added]
            theirs = [entry for entry in namesakes if entry.row not in changed.added]
            if not ours or len(namesakes) < 2:
                continue
            # The patch may only be changing namesakes that were there before.
            replaced = _count_removed(changed, ours[0])
            if ours[0].what == "key" and namesakes[-1] in theirs:  # Python keeps the last one.
                yield _problem(changed, ours[0], theirs[-1])
            elif replaced >= len(ours):
                continue
            elif replaced and ours[0].what == "key":  # the old key's line was written again
                yield _problem(changed, ours[-1], namesakes[0])
            elif theirs and not _is_meant(changed, ours[0], theirs[-1]):
                yield _problem(changed, ours[0], theirs[-1])


def _groups(
    source: Source, rows: Collection[int], node: ast.AST, scope: ast.AST
) -> Iterator[list[_Entry]]:
    """Yield the entries of each suite, dict, list and `if` that reaches into some rows."""
    if isinstance(node, DEFINITIONS):
        scope = node
    if isinstance(node, ast.Dict):
        keys = [key for key in node.keys if isinstance(key, ast.Constant)]
        keys = [key for key in keys if isinstance(key.value, str)]
        yield [_Entry(str(key.value), key, "key") for key in keys]
    if isinstance(node, (ast.List, ast.Tuple)):
        texts = [text for text in node.elts if isinstance(text, ast.Constant)]
        yield [_Entry(text.value, text, "entry") for text in texts if isinstance(text.value, str)]
    if isinstance(node, ast.If) and node.orelse and not source.is_elif(node):
        yield list(_branches(source, node))
    if isinstance(node, ast.Match):
        patterns = [case.pattern for case in node.cases if not case.guard]
        values = [pattern.value for pattern in patterns if isinstance(pattern, ast.MatchValue)]
        yield [_Entry(ast.unparse(value), value, "branch") for value in values]
    for field in SUITES:
        suite = getattr(node, field, None)
        if isinstance(suite, list):
            yield list(_entries(source.path, suite, scope))
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.stmt, ast.expr)) or _reaches(source.rows(child), rows):
            yield from _groups(source, rows, child, scope)


def _branches(source: Source, node: ast.If) -> Iterator[_Entry]:
    """Yield the tests of an `if` and its `elif`s. Of two equal ones, the second never passes."""
    for branch in (node, *source.elifs(node)):
        if not isinstance(branch.test, ast.Constant):  # `False` switches a branch off
            yield _Entry(ast.unparse(branch.test), branch.test, "branch")


def _reaches(span: range, rows: Collection[int]) -> bool:
    return any(row in rows for row in span)


def _count_removed(changed: ChangedFile, ours: _Entry) -> int:
    """Return how many entries of the same name stood on the rows that go."""
    old = changed.old
    try:
        groups = list(_groups(old, changed.removed, old.tree, old.tree))
    except SyntaxError:  # a diff may mend a file that did not parse
        return sum(ours.name in old.lines[row] for row in changed.removed)
    count = 0
    for entry in chain.from_iterable(groups):
        if entry.name == ours.name and entry.row in changed.removed:
            count += 1
    return count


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


def _is_meant(changed: ChangedFile, ours: _Entry, theirs: _Entry) -> bool:
    if ours.what == "branch" and ours.row > theirs.row:  # it would never run
        return False
    old, new = changed.old, changed.new
    patch = changed.added[ours.row]
    is_same_import = ours.imported and ours.imported == theirs.imported
    if is_same_import and _changes_more_than_imports(changed, patch):  # It does no harm twice.
        return True
    name = re.compile(rf"(?<![\w.]){re.escape(ours.name)}(?!\w)")
    for row, quote in changed.quoted.get(patch, {}).items():
        if old.lines[row] == new.lines[theirs.row] and name.search(quote):
            return True
    is_only_declared = isinstance(theirs.node, ast.AnnAssign) and theirs.node.value is None
    if is_only_declared and isinstance(ours.node, ast.Assign):
        return True
    # As in `f = wrap(f)`, or `original = f` above a new `def f`.
    return _is_read_between(changed, theirs, ours)


def _is_read_between(changed: ChangedFile, first: _Entry, second: _Entry) -> bool:
    """Say whether new code reads the first of two namesakes before the second takes its place."""
    if not first.is_name or second.what == "import":
        return False
    source = changed.new
    rows = range(row_below(first.node), row_below(second.node))
    waiting: list[ast.AST] = [source.tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and node.id == first.name:
            row = node.lineno - 1
            if isinstance(node.ctx, ast.Load) and row in rows and row in changed.added:
                return True
        # A function's body runs later, and then finds the second.
        if isinstance(node, FUNCTIONS) and first.row not in source.rows(node)[1:]:
            waiting += [*getattr(node, "decorator_list", ()), node.args]
        else:
            waiting += ast.iter_child_nodes(node)
    return False


def _problem(changed: ChangedFile, ours: _Entry, theirs: _Entry) -> Problem:
    source = changed.new
    patch = changed.added[ours.row]
    message = f"it adds the {ours.what} `{ours.name}`, which {source.path} has already"
    lines = side_by_side(_text(changed, ours), _text(changed, theirs))
    about = upstream_code_at(changed, theirs.row)
    return Problem(patch, Kind.MERGED, message, (source.path, *lines), about=about)


def _text(changed: ChangedFile, entry: _Entry) -> str:
    rows = changed.new.rows(entry.node)
    return "".join(changed.new.lines[rows.start : rows.stop])


def _changes_more_than_imports(changed: ChangedFile, patch: str) -> bool:
    rows = {row for row, owner in changed.added.items() if owner == patch}
    for node in ast.walk(changed.new.tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            rows.difference_update(changed.new.rows(node))
    return any(changed.new.lines[row].strip() for row in rows)
