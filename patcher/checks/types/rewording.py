"""Reword a changed file for ty, where it would believe something that is not so at run time.

Each rewording keeps every row and column, so ty's positions hold for the file itself.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from patcher.syntax.bindings import (
    imported_module,
    is_type_checking,
    name_bound_by,
    parameters_of,
)
from patcher.syntax.source import Located, Source

_FIELD_THAT_HIDES_NONE = re.compile(rb"\s+(?:self\.)?(\w+): [^=|]+ = (?:Field\(default=)?None\b")


def fields_that_hide_none(sources: Mapping[str, bytes]) -> set[str]:
    """Return the names that are declared as in `x: bool = None  # type: ignore`."""
    names = set()
    for content in sources.values():
        for comment in re.finditer(rb"# type: ignore", content):
            line = content[content.rfind(b"\n", 0, comment.start()) + 1 : comment.start()]
            if field := _FIELD_THAT_HIDES_NONE.match(line):
                names.add(field[1].decode())
    return names


def reworded(source: Source, rows: Collection[int], fields: set[str]) -> str:
    """Return a file's text, with the functions at some rows made ready for ty.

    What ty is not to believe becomes a row of underscores, which is a name that it does not know.
    """
    if not source.parses:
        return source.text
    nodes: list[Located] = list(_imports_that_hide_others(source))
    for function in functions_at(source, rows):
        nodes += _nones_that_seem_impossible(function, fields)
    text = source.text
    for node in nodes:
        start, end = source.start(node), source.end(node)
        if node.lineno == node.end_lineno:
            text = text[:start] + "_" * (end - start) + text[end:]
    return text


def functions_at(
    source: Source, rows: Iterable[int]
) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    """Yield the outermost functions that hold one of some rows."""
    wanted = set(rows)
    waiting: list[ast.AST] = [source.tree]
    while waiting:
        for node in ast.iter_child_nodes(waiting.pop()):
            if isinstance(node, ast.stmt) and not wanted.isdisjoint(source.rows(node)):
                if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                    yield node
                else:
                    waiting.append(node)


def _nones_that_seem_impossible(function: ast.AST, fields: set[str]) -> Iterator[Located]:
    """Yield the `None` of each test that ty would decide by an annotation which may be wrong.

    vLLM has fields and parameters that may be None though their annotations rule it out. ty takes
    the code that handles this to be unreachable, and checks none of it. Other tests for None stay
    as they are, since ty learns from them what type a value has.
    """
    parameters = set()
    for parameter in parameters_of(function):
        if parameter.annotation and not re.search("None|Optional", ast.unparse(parameter)):
            parameters.add(parameter.arg)
    for node in ast.walk(function):
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(None) as none]):
                is_parameter = isinstance(left, ast.Name) and left.id in parameters
                is_field = isinstance(left, ast.Attribute) and left.attr in fields
                if is_parameter or is_field:
                    yield none


def _imports_that_hide_others(source: Source) -> Iterator[Located]:
    """Yield each import under `if TYPE_CHECKING` of a name that Python has imported otherwise."""
    origins: dict[str, str] = {}
    for statement in source.tree.body:
        for alias, origin in _imports(source, statement):
            origins[name_bound_by(alias)] = origin
        if isinstance(statement, ast.If) and is_type_checking(statement):
            for inner in statement.body:
                for alias, origin in _imports(source, inner):
                    if origins.get(name_bound_by(alias), origin) != origin:
                        yield alias


def _imports(source: Source, statement: ast.stmt) -> Iterator[tuple[ast.alias, str]]:
    if isinstance(statement, ast.ImportFrom):
        module = imported_module(source.path, statement)
        for alias in statement.names:
            yield alias, f"{module}.{alias.name}"
