"""Tell whether two sources differ only as a formatter or an import sorter would make them."""

import ast
import re
from itertools import groupby

from patcher.syntax.brackets import depths
from patcher.syntax.source import Source, parse_python
from patcher.syntax.text import COMMENT, is_python
from patcher.syntax.tree import SUITES

_COMMENT = re.compile(f"{COMMENT}+")


def is_same_program(one: Source, other: Source) -> bool:
    """Say whether two Python sources have the same code and the same comments."""
    try:
        return is_python(one.path) and _essence(one) == _essence(other)
    except (SyntaxError, RecursionError):
        return False


def statements_and_comments(source: Source) -> int:
    """Count a source's logical lines and comments, which no formatter makes more."""
    if not is_python(source.path):
        return len(source.lines)
    code = source.masked.replace(COMMENT, "").replace("\\\n", "")
    outside = "".join(char for char, depth in zip(code, depths(code), strict=True) if depth <= 0)
    return sum(bool(line.strip()) for line in re.split("[\n;]", outside)) + len(_comments(source))


def _essence(source: Source) -> tuple[str, list[str]]:
    tree = parse_python(source.text)  # a tree of its own, since it is changed here
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None  # the `u` of `u"text"`
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
            node.value.value = " ".join(str(node.value.value).split())
        for field in SUITES:
            if isinstance(suite := getattr(node, field, None), list):
                setattr(node, field, _with_imports_sorted(suite))
    return ast.dump(tree), sorted(_comments(source))


def _comments(source: Source) -> list[str]:
    spans = (found.span() for found in _COMMENT.finditer(source.masked))
    return [source.text[start:end].strip("# \t") for start, end in spans]


def _with_imports_sorted(suite: list[ast.stmt]) -> list[ast.stmt]:
    """Return a suite in which each stretch of imports is a sorted list of what it imports."""
    result: list[ast.stmt] = []
    for is_import, stretch in groupby(suite, lambda n: isinstance(n, (ast.Import, ast.ImportFrom))):
        if is_import:
            result.append(ast.Global(sorted({text for n in stretch for text in single_imports(n)})))
        else:
            result += stretch
    return result


def single_imports(node: ast.stmt) -> list[str]:
    """Return an import statement as one statement for each name that it imports."""
    if isinstance(node, ast.Import):
        return [f"import {ast.unparse(alias)}" for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        return [f"from {module} import {ast.unparse(alias)}" for alias in node.names]
    return []
