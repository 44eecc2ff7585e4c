"""Brackets: how deep in them a character lies, and when an expression needs parentheses."""

import ast
from collections.abc import Iterator
from itertools import accumulate

_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

# How tightly each kind of expression binds, as in the table of Python's reference.
_LOOSEST, _LAMBDA, _COMPARISON, _ATOM = 0, 1, 6, 20
_STRENGTH: dict[type, int] = {
    **dict.fromkeys((ast.Tuple, ast.GeneratorExp, ast.NamedExpr), _LOOSEST),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _LOOSEST),
    ast.Lambda: _LAMBDA,
    ast.IfExp: 2,
    ast.Or: 3,
    ast.And: 4,
    ast.Not: 5,
    ast.Compare: _COMPARISON,
    ast.BitOr: 7,
    ast.BitXor: 8,
    ast.BitAnd: 9,
    **dict.fromkeys((ast.LShift, ast.RShift), 10),
    **dict.fromkeys((ast.Add, ast.Sub), 11),
    **dict.fromkeys((ast.Mult, ast.MatMult, ast.Div, ast.FloorDiv, ast.Mod), 12),
    **dict.fromkeys((ast.UAdd, ast.USub, ast.Invert), 13),
    ast.Pow: 14,
    ast.Await: 15,
}


def depths(masked: str) -> Iterator[int]:
    """Yield for each character of masked code how many brackets are open after it."""
    return accumulate(_DEPTH_CHANGE.get(character, 0) for character in masked)


def needs_parentheses(child: ast.AST, parent: ast.AST, field: str) -> bool:
    """Say whether `child` needs parentheses to be `field` of `parent`. In doubt, it does."""
    strength = _strength(child)
    if isinstance(child, ast.Tuple) and isinstance(parent, (ast.Assign, ast.Return, ast.Subscript)):
        return isinstance(parent, ast.Subscript) and field == "value"
    if isinstance(parent, (ast.Attribute, ast.Subscript, ast.Call)) and field in ("value", "func"):
        is_int = isinstance(child, ast.Constant) and isinstance(child.value, int)
        return strength < _ATOM or is_int
    if isinstance(parent, ast.BinOp):
        # `a - b - c` groups to the left by itself, and `a ** b ** c` to the right.
        grouping_side = "right" if isinstance(parent.op, ast.Pow) else "left"
        if field == grouping_side:
            return strength < _strength(parent)
        return strength <= _strength(parent)
    if isinstance(parent, (ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Await)):
        return strength <= _strength(parent)
    if isinstance(parent, (ast.Starred, ast.Dict, ast.comprehension, ast.FormattedValue)):
        return strength <= _COMPARISON
    return strength < _LAMBDA


def _strength(node: ast.AST) -> int:
    if isinstance(node, (ast.BoolOp, ast.BinOp, ast.UnaryOp)):
        node = node.op
    return _STRENGTH.get(type(node), _ATOM)
