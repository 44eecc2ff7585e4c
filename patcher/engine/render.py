"""Write the new code for a site, with libcst. This is the one module that imports it.

libcst gets the new code and the captured expressions, never the file: it is slow on a large one,
and does not give every source back byte for byte.
"""

import ast
from typing import Any

import libcst as cst

from patcher.syntax.brackets import depths, needs_parentheses
from patcher.syntax.pattern import SPREAD, Pattern, hole_name
from patcher.syntax.sites import Site
from patcher.syntax.source import Source
from patcher.syntax.spreads import paste_spreads
from patcher.syntax.text import mask, reindent, with_newlines

_ITEMS = (cst.Arg, cst.Element, cst.DictElement, cst.Param, cst.ImportAlias, cst.Expr)


def statements(code: Pattern, source: Source, site: Site, returns: ast.expr | None = None) -> str:
    """Return statements, a clause or a header, unindented. `returns` is an annotation to keep."""
    filler = _Filler(code, source, site, returns)
    text = filler.fill(code.lead_in + code.code + code.lead_out).code.removeprefix(code.lead_in)
    if code.lead_out:
        text = text.rpartition("\n")[0]
    return filler.finish(text)


def expression(code: Pattern, source: Source, site: Site) -> str:
    """Return an expression to stand where the site's does, in parentheses if it needs them."""
    filler = _Filler(code, source, site, None)
    module = filler.fill(code.code)
    line = cst.ensure_type(module.body[0], cst.SimpleStatementLine)
    new = cst.ensure_type(line.body[0], cst.Expr).value

    assert site.place and site.place.parent
    node = site.captures.get(hole_name(code.expression) or "", code.expression)
    around = source.masked[: site.start].rstrip()[-1:] + source.masked[site.end :].lstrip()[:1]
    is_enclosed = around == "()" and not isinstance(node, (ast.Tuple, ast.GeneratorExp))
    is_needed = needs_parentheses(node, site.place.parent.node, site.place.field)
    # A generator that is a call's one argument takes the call's parentheses into its site.
    takes_them_away = isinstance(site.place.node, ast.GeneratorExp)
    if takes_them_away or (is_needed and not is_enclosed):
        new = _parenthesised(new)
    return filler.finish(module.code_for_node(new))


def _parenthesised(node: cst.BaseExpression) -> cst.BaseExpression:
    if node.lpar:
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


class _Filler(cst.CSTTransformer):
    """Puts captured expressions in their holes, and drops the spreads that captured nothing."""

    def __init__(self, code: Pattern, source: Source, site: Site, returns: ast.expr | None) -> None:
        super().__init__()
        self.source = source
        self.returns = returns
        self.captures = site.captures
        self.indent = source.indent(site.start) if source.lines else ""
        self.holes_in_parentheses: set[str] = set()
        for statement in code.nodes:
            for parent in ast.walk(statement):
                self._note_holes_under(parent)

    def _note_holes_under(self, parent: ast.AST) -> None:
        for field, value in ast.iter_fields(parent):
            for child in value if isinstance(value, list) else [value]:
                hole = isinstance(child, ast.Name) and hole_name(child)
                if hole and needs_parentheses(self.captures[hole], parent, field):
                    self.holes_in_parentheses.add(hole)

    def fill(self, code: str) -> cst.Module:
        try:
            module = cst.parse_module(code)
            if SPREAD in code or self.captures:
                module = module.visit(self)
            if self.returns:
                annotation = cst.Annotation(self.captured(self.returns))
                first = module.body[0].with_changes(returns=annotation)
                module = module.with_changes(body=[first, *module.body[1:]])
        except (cst.ParserSyntaxError, cst.CSTValidationError, AttributeError) as error:
            raise SyntaxError(f"libcst cannot build it: {str(error).splitlines()[0]}") from None
        return module.with_changes(default_indent="\t" if "\t" in self.indent else "    ")

    def finish(self, code: str) -> str:
        return paste_spreads(code, self.source, self.captures, self.indent).rstrip("\n")

    def captured(self, node: ast.expr) -> cst.BaseExpression:
        if isinstance(node, ast.Name):
            return cst.Name(node.id)
        text = with_newlines(self.source.text[self.source.start(node) : self.source.end(node)])
        wrapped = cst.parse_expression(f"({reindent(text, self.indent, '')})")
        if _breaks_line(text):
            return wrapped
        return wrapped.with_changes(lpar=wrapped.lpar[1:], rpar=wrapped.rpar[:-1])

    def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> Any:
        node = updated_node
        if isinstance(node, cst.Name) and (hole := hole_name(node.value)):
            new = self.captured(self.captures[hole])
            if node.lpar or hole in self.holes_in_parentheses:
                return _parenthesised(new)
            return new
        if isinstance(node, _ITEMS) and self.captures.get(_spread_of(node)) == []:
            return cst.RemoveFromParent()
        if isinstance(node, cst.SimpleStatementSuite) and node.body and _spread_of(node.body[0]):
            # `def f(): $$$BODY` needs lines of its own.
            return cst.IndentedBlock([cst.SimpleStatementLine(node.body)])
        return _without_last_comma(original_node, node)


def _spread_of(item: cst.CSTNode) -> str:
    """Return the spread that an argument, entry, parameter or statement stands for, or ""."""
    names = (getattr(item, field, None) for field in ("keyword", "key", "name", "value"))
    name = next(filter(None, names), None)
    if isinstance(name, cst.Name) and name.value.startswith(SPREAD):
        return name.value
    return ""


def _without_last_comma(old: cst.CSTNode, new: cst.CSTNode) -> cst.CSTNode:
    """Remove the comma that a dropped item leaves at the end. An import cannot end in one."""
    for field in ("args", "elements", "params", "names", "bases"):
        items = getattr(new, field, None)
        if isinstance(items, (list, tuple)) and 0 < len(items) < len(getattr(old, field)):
            last = items[-1].with_changes(comma=cst.MaybeSentinel.DEFAULT)
            return new.with_changes(**{field: [*items[:-1], last]})
    return new


def _breaks_line(text: str) -> bool:
    """Say whether an expression has a line break that only parentheses around it allowed."""
    masked = mask(text)
    return ("\n", 0) in zip(masked, depths(masked), strict=True)
