"""What a patch defines, assigns or imports is not replaced further down in its module or class."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from patcher.checks.evidence import upstream_code_at
from patcher.engine.outcome import Kind, Problem
from patcher.engine.rewrite import ChangedFile
from patcher.syntax.bindings import name_bound_by
from patcher.syntax.rebinding import (
    decorator_names,
    import_origin,
    names_bound_by,
    rebinding,
    scope_statements,
)
from patcher.syntax.tree import DEFINITIONS


def redefined_below(changed: ChangedFile) -> Iterator[Problem]:
    source = changed.new
    statements = list(scope_statements(source.tree.body))
    times_bound: Counter[str] = Counter()
    for statement, _ in statements:
        times_bound.update(names_bound_by(statement))
    shortened = _shortened_definitions(changed)
    for statement, below in statements:
        if all(times_bound[name] == 1 for name in names_bound_by(statement)):
            continue
        for name, patch in _patched_names(statement, changed, shortened).items():
            replacement, is_certain = rebinding(name, below, source)
            if replacement is None or name == "_" or "overload" in decorator_names(statement):
                continue
            if patch in _authors(replacement, changed, shortened):
                continue
            if {statement.lineno - 1, replacement.lineno - 1} <= changed.added.keys():
                continue  # two patches define it, which `rival_definitions` judges
            origins = (
                import_origin(statement, name, source),
                import_origin(replacement, name, source),
            )
            if origins[0] and origins[0] == origins[1]:
                continue
            lines = (source.path, f"  {source.lines[replacement.lineno - 1].strip()}")
            kind, message = Kind.DOUBT, f"the patched `{name}` may be replaced further down"
            # Of two imports, one module may only pass on the other's object.
            if is_certain and not (all(origins) or _may_have_had_its_effect(statement)):
                kind = Kind.BAD_CODE
                message = f"the patched `{name}` is replaced further down, so Python never uses it"
            later = (other for other, _ in statements if other.lineno > replacement.lineno)
            rows = [other.lineno - 1 for other in later if name in names_bound_by(other)]
            about = upstream_code_at(changed, statement.lineno - 1, replacement.lineno - 1, *rows)
            yield Problem(patch, kind, message, lines, file=source.path, about=about)


def replaced_from_outside(changed: ChangedFile) -> Iterator[Problem]:
    """Doubt a patched definition that `Class.name = …` or a `*` import below it may replace."""
    source = changed.new
    in_module = [statement for statement, _ in scope_statements(source.tree.body)]
    suspects = [(statement, _replaced_by(statement)) for statement in in_module]
    if not any(name for _, name in suspects):
        return
    shortened = _shortened_definitions(changed)
    for key, definition in _definitions(source.tree.body, ()):
        name = ".".join(map(str, key[::2]))
        for statement, replaced in suspects:
            is_hit = replaced == name or (replaced == "*" and "." not in name)
            if not is_hit or statement.lineno < definition.lineno:
                continue
            authors = _authors(definition, changed, shortened)
            for patch in sorted(authors - _authors(statement, changed, shortened)):
                message = f"the patched `{name}` may be replaced further down"
                lines = (source.path, f"  {source.lines[statement.lineno - 1].strip()}")
                about = upstream_code_at(changed, definition.lineno - 1, statement.lineno - 1)
                yield Problem(patch, Kind.DOUBT, message, lines, file=source.path, about=about)


def _replaced_by(statement: ast.stmt) -> str:
    """Return the attribute that a statement assigns without reading it, or "*" for any name."""
    match statement:
        case ast.ImportFrom(names=[ast.alias(name="*")]):
            return "*"
        case ast.Assign(targets=[ast.Attribute() as target], value=value):
            if ast.unparse(target) not in ast.unparse(value):
                return ast.unparse(target)
    return ""


def _patched_names(
    statement: ast.stmt, changed: ChangedFile, shortened: dict[ast.stmt, str]
) -> dict[str, str]:
    """Return each name whose value a patch changes in this statement, with the patch."""
    if statement not in shortened and changed.added.keys().isdisjoint(changed.new.rows(statement)):
        return {}
    if not isinstance(statement, DEFINITIONS) and _is_only_written_again(statement, changed):
        return {}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        names = {}
        for alias in statement.names:
            if patch := changed.added.get(alias.lineno - 1):
                names[name_bound_by(alias)] = patch
        return names
    bound = names_bound_by(statement)
    if bound and (authors := _authors(statement, changed, shortened)):
        return dict.fromkeys(bound, min(authors))
    return {}


def _is_only_written_again(statement: ast.stmt, changed: ChangedFile) -> bool:
    """Say whether a statement is old code that shares its line with a change."""
    code = changed.new.text[changed.new.start(statement) : changed.new.end(statement)]
    for row in changed.removed:
        if code in map(str.strip, re.split("[;:]", changed.old.uncommented(row))):
            return True
    return False


def _authors(statement: ast.stmt, changed: ChangedFile, shortened: dict[ast.stmt, str]) -> set[str]:
    """Return the patches that change the code of a statement, and not only its comments."""
    source = changed.new
    authors = set()
    for row in changed.added.keys() & source.rows(statement):
        if source.has_code(row):
            authors.add(changed.added[row])
    if statement in shortened:
        authors.add(shortened[statement])
    return authors


def _shortened_definitions(changed: ChangedFile) -> dict[ast.stmt, str]:
    """Return the definitions that stay but lose lines, each with the patch that removes those."""
    if not changed.removed:
        return {}
    try:
        old = dict(_definitions(changed.old.tree.body, ()))
    except SyntaxError:  # a diff may mend a file that did not parse
        return {}
    shortened = {}
    for key, definition in _definitions(changed.new.tree.body, ()):
        if key in old and old[key].lineno - 1 not in changed.removed:
            for row in changed.removed.keys() & changed.old.rows(old[key]):
                shortened[definition] = changed.removed[row]
    return shortened


def _definitions(
    suite: Sequence[ast.stmt], outer: tuple[object, ...]
) -> Iterator[tuple[tuple[object, ...], ast.stmt]]:
    """Yield each definition of a module and its classes, with a key that outlives a change."""
    seen: Counter[str] = Counter()
    for statement in suite:
        if isinstance(statement, DEFINITIONS):
            seen[statement.name] += 1
            key = (*outer, statement.name, seen[statement.name])
            yield key, statement
            if isinstance(statement, ast.ClassDef):
                yield from _definitions(statement.body, key)


def _may_have_had_its_effect(statement: ast.stmt) -> bool:
    """Say whether a statement runs other code, as a decorator that fills a registry does."""
    if isinstance(statement, DEFINITIONS):
        return bool(statement.decorator_list)
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))
