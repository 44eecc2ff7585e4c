"""Write the new code for a site, with libcst. The one module that imports it.

libcst gets the new code and the captured expressions, never the file: it is slow on a large one,
and does not give every source back byte for byte.
"""

import ast
from typing import Any

import libcst as cst

from patcher.engine.edits.precedence import needs_parentheses
from patcher.engine.edits.runs import paste_runs
from patcher.syntax.match import Site
from patcher.syntax.pattern import RUN, Pattern
from patcher.syntax.source import Source
from patcher.syntax.text import mask, reindent, with_newlines
from patcher.syntax.tree import hole_name

_ITEMS = (cst.Arg, cst.Element, cst.DictElement, cst.Param, cst.ImportAlias, cst.Expr)


def statements(code: Pattern, source: Source, site: Site, returns: ast.expr | None = None) -> str:
    """Statements, a clause or a header, not indented. `returns` is an annotation to keep."""
    filler = _Filler(code, source, site, returns)
    module = filler.fill(code.lead_in + code.code + code.lead_out)
    text = module.code.removeprefix(code.lead_in)
    return filler.finish(text.rpartition("\n")[0] if code.lead_out else text)


def expression(code: Pattern, source: Source, site: Site) -> str:
    """An expression to stand where the site's does, in parentheses if it needs them."""
    filler = _Filler(code, source, site, None)
    module = filler.fill(code.code)
    line = cst.ensure_type(module.body[0], cst.SimpleStatementLine)
    new = cst.ensure_type(line.body[0], cst.Expr).value

    assert site.place and site.place.parent and site.captures is not None
    meaning = site.captures.get(hole_name(code.expression) or "", code.expression)
    outside = source.masked[: site.start].rstrip()[-1:] + source.masked[site.end :].lstrip()[:1]
    # A generator that is a call's one argument owns the call's parentheses.
    owned = isinstance(site.nodes[0], ast.GeneratorExp)
    enclosed = outside == "()" and not isinstance(meaning, (ast.Tuple, ast.GeneratorExp))
    needed = needs_parentheses(meaning, site.place.parent.node, site.place.field)
    if owned or (needed and not enclosed):
        new = _parenthesised(new)
    return filler.finish(module.code_for_node(new))


def _parenthesised(node: cst.BaseExpression) -> cst.BaseExpression:
    return node if node.lpar else node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


class _Filler(cst.CSTTransformer):
    """Puts captured expressions in their holes, and drops the runs that captured nothing."""

    def __init__(self, code: Pattern, source: Source, site: Site, returns: ast.expr | None) -> None:
        super().__init__()
        self.source, self.returns = source, returns
        self.captures = site.captures or {}
        self.indent = source.indent(site.start) if source.lines else ""
        self.bare_would_misbind = {
            hole
            for top in code.nodes
            for parent in ast.walk(top)
            for field, value in ast.iter_fields(parent)
            for child in (value if isinstance(value, list) else [value])
            if isinstance(child, ast.Name) and (hole := hole_name(child))
            if needs_parentheses(self.captures[hole], parent, field)
        }

    def fill(self, code: str) -> cst.Module:
        try:
            module = cst.parse_module(code)
            if RUN in code or self.captures:
                module = module.visit(self)
            if self.returns:
                annotation = cst.Annotation(self.captured(self.returns))
                first = module.body[0].with_changes(returns=annotation)
                module = module.with_changes(body=[first, *module.body[1:]])
        except (cst.ParserSyntaxError, cst.CSTValidationError, AttributeError) as error:
            raise SyntaxError(f"libcst cannot build it: {str(error).splitlines()[0]}") from None
        return module.with_changes(default_indent="\t" if "\t" in self.indent else "    ")

    def finish(self, code: str) -> str:
        return paste_runs(code, self.source, self.captures, self.indent).rstrip("\n")

    def captured(self, node: ast.expr) -> cst.BaseExpression:
        if isinstance(node, ast.Name):
            return cst.Name(node.id)
        text = with_newlines(self.source.text[self.source.start(node) : self.source.end(node)])
        wrapped = cst.parse_expression(f"({reindent(text, self.indent, '')})")
        if _breaks_line(text):
            return wrapped
        return wrapped.with_changes(lpar=wrapped.lpar[1:], rpar=wrapped.rpar[:-1])

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        if isinstance(node, cst.Name) and (hole := hole_name(node.value)):
            new = self.captured(self.captures[hole])
            needed = node.lpar or hole in self.bare_would_misbind
            return _parenthesised(new) if needed else new
        if isinstance(node, _ITEMS) and self.captures.get(_run_of(node)) == []:
            return cst.RemoveFromParent()
        if isinstance(node, cst.SimpleStatementSuite) and node.body and _run_of(node.body[0]):
            # `def f(): $$$BODY` needs lines of its own.
            return cst.IndentedBlock([cst.SimpleStatementLine(node.body)])
        return _without_last_comma(original_node, node)


def _run_of(item: Any) -> str:
    """The run whose placeholder an argument, entry, parameter or statement is, else ""."""
    names = (getattr(item, field, None) for field in ("keyword", "key", "name", "value"))
    name = next(filter(None, names), None)
    return name.value if isinstance(name, cst.Name) and name.value.startswith(RUN) else ""


def _without_last_comma(old: Any, new: Any) -> Any:
    """Dropping a list's last item leaves a comma behind, which an import cannot end in."""
    for field in ("args", "elements", "params", "names", "bases"):
        items = getattr(new, field, None)
        if isinstance(items, (list, tuple)) and 0 < len(items) < len(getattr(old, field)):
            last = items[-1].with_changes(comma=cst.MaybeSentinel.DEFAULT)
            return new.with_changes(**{field: [*items[:-1], last]})
    return new


def _breaks_line(text: str) -> bool:
    """Whether an expression has a line break that only parentheses around it allowed."""
    depth = 0
    for character in mask(text):
        depth += (character in "([{") - (character in ")]}")
        if character == "\n" and depth == 0:
            return True
    return False
