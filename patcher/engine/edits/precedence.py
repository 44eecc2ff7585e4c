"""Whether an expression needs parentheses in the place of another."""

import ast

_LOOSEST, _TEST, _ATOM = 0, 1, 20
_OPERATORS: dict[type, int] = {
    ast.Or: 3,
    ast.And: 4,
    ast.Not: 5,
    ast.BitOr: 7,
    ast.BitXor: 8,
    ast.BitAnd: 9,
    ast.LShift: 10,
    ast.RShift: 10,
    ast.Add: 11,
    ast.Sub: 11,
    **dict.fromkeys((ast.Mult, ast.MatMult, ast.Div, ast.FloorDiv, ast.Mod), 12),
    **dict.fromkeys((ast.UAdd, ast.USub, ast.Invert), 13),
    ast.Pow: 14,
}
_NODES: dict[type, int] = {
    **dict.fromkeys(
        (ast.Tuple, ast.GeneratorExp, ast.NamedExpr, ast.Yield, ast.YieldFrom), _LOOSEST
    ),
    ast.Lambda: _TEST,
    ast.IfExp: 2,
    ast.Compare: 6,
    ast.Await: 15,
}


def needs_parentheses(child: ast.AST, parent: ast.AST, field: str) -> bool:
    """For `child`, written without any, as `field` of `parent`. In doubt, yes."""
    strength = _strength(child)
    if isinstance(child, ast.Tuple) and isinstance(parent, (ast.Assign, ast.Return, ast.Subscript)):
        return isinstance(parent, ast.Subscript) and field == "value"
    if isinstance(parent, (ast.Attribute, ast.Subscript, ast.Call)) and field in ("value", "func"):
        is_int = isinstance(child, ast.Constant) and isinstance(child.value, int)
        return strength < _ATOM or is_int
    if isinstance(parent, ast.BinOp):
        groups_this_way = (field == "left") != isinstance(parent.op, ast.Pow)
        return strength < _strength(parent) + (not groups_this_way)
    if isinstance(parent, (ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Await)):
        return strength <= _strength(parent)
    if isinstance(parent, (ast.Starred, ast.Dict, ast.comprehension, ast.FormattedValue)):
        return strength <= _NODES[ast.Compare]
    return strength < _TEST


def _strength(node: ast.AST) -> int:
    if isinstance(node, (ast.BoolOp, ast.BinOp, ast.UnaryOp)):
        return _OPERATORS[type(node.op)]
    return _NODES.get(type(node), _ATOM)
