"""Which statements run, as far as the text of a file settles it."""

import ast
from collections.abc import Iterator, Sequence

from patcher.syntax.bindings import is_type_checking
from patcher.syntax.tree import SUITES

_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_ON_LINUX = {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux"}


def constant_truth(test: ast.expr) -> bool | None:
    """Return what a test gives on every machine, or None if that depends."""
    return _truth(test, {})


def branch_taken(node: ast.If) -> Sequence[ast.stmt] | None:
    """Return the branch of an `if` that runs on Linux, or None if that depends."""
    truth = _truth(node.test, _ON_LINUX)
    if is_type_checking(node) or truth is False:
        return node.orelse
    if truth:
        return node.body
    return None


def always_leaves(statement: ast.stmt) -> bool:
    """Say whether the statement below this one can never be reached from it."""
    if isinstance(statement, ast.If):
        truth = constant_truth(statement.test)
        body_leaves = truth is False or any(map(always_leaves, statement.body))
        return body_leaves and (truth is True or any(map(always_leaves, statement.orelse)))
    if isinstance(statement, ast.With):  # it may swallow an exception, but not a `return`
        return any(isinstance(inner, ast.Return) for inner in statement.body)
    return isinstance(statement, _EXITS)


def suites_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """Yield each list of statements that lies right under a node, or under one of its clauses."""
    for field in SUITES:
        suite = getattr(node, field, [])
        if field in ("handlers", "cases"):
            yield from (clause.body for clause in suite)
        elif suite:
            yield suite


def _truth(test: ast.expr, known: dict[str, str]) -> bool | None:
    if isinstance(test, ast.Constant):
        return bool(test.value)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        operand = _truth(test.operand, known)
        return None if operand is None else not operand
    if isinstance(test, ast.BoolOp):
        values = {_truth(value, known) for value in test.values}
        decisive = isinstance(test.op, ast.Or)
        if decisive in values:
            return decisive
        return None if None in values else not decisive
    if known:
        return _truth_of_comparison(test, known)
    return None


def _truth_of_comparison(test: ast.expr, known: dict[str, str]) -> bool | None:
    match test:
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [ast.Constant(value)]):
            if actual := known.get(ast.unparse(left)):
                return (actual == value) == isinstance(operator, ast.Eq)
        case ast.Call(ast.Attribute(subject, "startswith"), [ast.Constant(str(prefix))]):
            if actual := known.get(ast.unparse(subject)):
                return actual.startswith(prefix)
    return None
