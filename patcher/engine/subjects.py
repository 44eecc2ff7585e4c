"""What a doubt is about: pieces of code, each known by a digest that ignores its layout.

People's answers are filed under these digests. So a digest must be the same under every version of
Python, and a change to how it is made lets every stored answer lapse.
"""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from patcher.syntax.bindings import FUNCTIONS
from patcher.syntax.flow import suites_of
from patcher.syntax.rebinding import names_bound_by, scope_statements
from patcher.syntax.source import Source
from patcher.syntax.text import is_python
from patcher.syntax.tree import SUITES

_LAYOUT_FIELDS = ("ctx", "kind", "type_comment", "type_ignores", "simple")


@dataclass(frozen=True, order=True)
class Subject:
    name: str
    """What `accepted.toml` calls it, such as `pkg/m.py: Pool.grow`."""
    digest: str


def digest_of(value: object) -> str:
    """Return a digest of texts, numbers, and lists and tables of those."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def fact(name: str, *values: object) -> tuple[Subject, ...]:
    """Return a subject that is no code, such as a list of files. It changes as the values do."""
    return (Subject(name, digest_of(values)),)


def code_at(source: Source, rows: Iterable[int]) -> tuple[Subject, ...]:
    """Return the functions that hold some rows and, outside functions, the statements that do.

    A file that is not Python has no definitions, so all of it is the subject.
    """
    if not (is_python(source.path) and source.parses):
        return whole_file(source)
    subjects = []
    for name, node in _pieces(source, source.tree, set(rows), ""):
        label = f"{source.path}: {name}" if name else source.path
        subjects.append(Subject(label, digest_of(_plain(node))))
    return tuple(subjects)


def whole_file(source: Source) -> tuple[Subject, ...]:
    if is_python(source.path) and source.parses:
        return fact(source.path, _plain(source.tree))
    # Indentation has a meaning in YAML and in templates.
    return fact(source.path, [line.rstrip() for line in source.lines if line.strip()])


def code_named_at(source: Source, rows: Iterable[int]) -> tuple[Subject, ...]:
    """Return the file's functions, fields and constants whose names the code at some rows uses."""
    if not (is_python(source.path) and source.parses):
        return ()
    names = set()
    for _, parts in _pieces(source, source.tree, set(rows), ""):
        for part in parts if isinstance(parts, list) else [parts]:
            for node in ast.walk(part) if isinstance(part, ast.AST) else ():
                names.add(getattr(node, "id", None) or getattr(node, "attr", None))
    named_rows = []
    for statement, _ in scope_statements(source.tree.body):
        is_import = isinstance(statement, (ast.Import, ast.ImportFrom))
        if not is_import and names.intersection(names_bound_by(statement)):
            named_rows.append(statement.lineno - 1)
    return code_at(source, named_rows)


def is_in_function(source: Source, row: int) -> bool:
    if not (is_python(source.path) and source.parses):
        return False
    return any(isinstance(node, FUNCTIONS) for _, node in _pieces(source, source.tree, {row}, ""))


def _pieces(
    source: Source, parent: ast.AST, rows: set[int], scope: str
) -> Iterator[tuple[str, object]]:
    """Yield the name and the tree of each function, statement and header on one of the rows."""
    for suite in suites_of(parent):
        for statement in suite:
            if rows.isdisjoint(source.rows(statement)):
                continue
            name = scope
            if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
                name = f"{scope}.{statement.name}".removeprefix(".")
            inner = next(iter(suites_of(statement)), None)
            if isinstance(statement, FUNCTIONS) or not inner:
                yield name, statement
                continue
            last_row = source.row(source.header_end(inner[0]) - 1)
            is_on_header = not rows.isdisjoint(range(source.rows(statement).start, last_row + 1))
            # The test of an `if` says when the statements under it run.
            if is_on_header or not isinstance(statement, ast.ClassDef):
                fields = ast.iter_fields(statement)
                yield name, [part for key, part in fields if key not in SUITES and part]
            yield from _pieces(source, statement, rows, name)


def _plain(tree: object) -> list[object]:
    """Return a tree as a flat list, without what formatters and versions of Python change."""
    flat: list[object] = []
    waiting = [tree]
    while waiting:  # A long chain of `elif` would be too deep for recursion.
        node = waiting.pop()
        if isinstance(node, list):
            flat.append(len(node))
            waiting += node
        elif not isinstance(node, ast.AST):
            flat.append(ascii(node))
        elif (docstring := _docstring(node)) is not None:
            flat.append(docstring.split())
        else:
            fields = _fields(node)
            flat.append([type(node).__name__, *fields])
            waiting += fields.values()
    return flat


def _docstring(node: ast.AST) -> str | None:
    """Return the text of a string that stands alone, which a formatter may indent anew."""
    value = node.value if isinstance(node, ast.Expr) else None
    if isinstance(value, ast.Constant) and isinstance(value.value, str):
        return value.value
    return None


def _fields(node: ast.AST) -> dict[str, object]:
    """Return the fields that have a value. A newer Python adds fields, which are then empty."""
    fields = {}
    for name, value in sorted(ast.iter_fields(node)):
        if isinstance(node, ast.JoinedStr):  # Some versions put empty strings between its parts.
            value = [part for part in value if getattr(part, "value", None) != ""]
        if isinstance(node, ast.Delete) and isinstance(value[0], ast.Tuple):  # `del (a, b)`
            value = [*value[0].elts, *value[1:]]
        if name not in _LAYOUT_FIELDS and value is not None and value != []:
            fields[name] = value
    return fields
