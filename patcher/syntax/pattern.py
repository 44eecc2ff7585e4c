"""Parse a pattern: Python with holes (`$X`), spreads (`$$$X`) and parameters (`$size`).

A hole stands for one expression or name, and a spread for any number of items of a list.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

from patcher.syntax.source import parse_python
from patcher.syntax.text import indentation, mask, split_lines, with_newlines

# Each `$…` becomes a name with one of these prefixes, so that Python's parsers can read a pattern.
HOLE, SPREAD, PARAMETER = "__hole__", "__spread__", "__parameter__"
ANONYMOUS = "_"
MAX_DEPTH = 100

Value = bool | int | float | str
"""The value of a parameter."""
Kind = Literal["expression", "statements", "header", "clause"]

_DOLLAR = re.compile(
    r"(?<![\w$])(?:\$\$\$(?P<spread>[A-Z][A-Z0-9_]*|)|\$(?P<hole>[A-Z][A-Z0-9_]*|_)"
    r"|\$(?P<parameter>[a-z]\w*))(?!\w)"
)
_KEYWORD = re.compile(r"^(?:async\s+)?(if|elif|else|for|while|with|def|class|except)\b", re.M)
# A bare name is not valid after a keyword argument or in a dict; one of these spellings is.
_SPREAD_SUFFIXES = ("", "=0", ": 0")
_MOST_SPELLINGS = 3**6
_MOST_CHARACTERS_TRIED = 2**21
_LEAD_IN = {"elif": "if 0: pass\n", "else": "if 0: pass\n", "except": "try: pass\n"}
_LIST_HOLDERS = (ast.Expr, ast.Call, ast.ClassDef, ast.List, ast.Tuple, ast.Set, ast.Dict)


class BadPattern(ValueError):
    """The text is not a pattern. The message says why."""


class NotPython(BadPattern):
    """The text is not a pattern because it does not parse."""


@dataclass(frozen=True, eq=False)
class Pattern:
    text: str
    """The pattern as it was written, without its common indentation."""
    kind: Kind
    keyword: str
    """The keyword that opens a header or a clause. It is empty for the other kinds."""
    lead_in: str
    code: str
    """The text with a name for each `$…`. `lead_in + code + lead_out` is valid Python."""
    lead_out: str
    nodes: tuple[ast.AST, ...]
    """The statements; or the one statement or handler of a header; or a clause's `orelse`."""
    holes: frozenset[str]
    """The holes and spreads as they were written: `$X`, `$$$Y`, `$_`."""
    parameters: frozenset[str]

    @property
    def expression(self) -> ast.expr:
        statement = self.nodes[0]
        assert isinstance(statement, ast.Expr)
        return statement.value

    @cached_property
    def words(self) -> list[str]:
        """The names in the first statement, longest first. Code that lacks one cannot match."""
        names = set()
        for node in ast.walk(self.nodes[0]):
            for field in ("id", "attr", "arg", "name"):
                name = getattr(node, field, None) or ""
                if name.isidentifier() and not name.startswith((HOLE, SPREAD)):
                    names.add(name)
        return sorted(names, key=len, reverse=True)

    @cached_property
    def repeated(self) -> list[str]:
        """The names of the holes and spreads that stand in it more than once."""
        names = re.findall(rf"(?:{HOLE}|{SPREAD})[A-Z]\w*", self.code)
        return sorted({name for name in names if names.count(name) > 1})

    def bind(self, values: Mapping[str, Value]) -> "Pattern":
        """Return the pattern with each parameter as a literal."""
        if not self.parameters:
            return self
        text = self.text
        for found in reversed(list(_DOLLAR.finditer(mask(text)))):
            if found["parameter"]:
                literal = repr(values[found["parameter"]])
                rest = text[found.end() :]
                if literal.startswith("-") or rest.startswith("."):
                    literal = f"({literal})"
                text = text[: found.start()] + literal + rest
        return parse_pattern(text)


def parse_pattern(text: str) -> Pattern:
    text = _dedent(with_newlines(text))
    masked = mask(text)
    dollars = list(_DOLLAR.finditer(masked))
    uncommented = masked.replace("#", "").strip()
    keyword = _opening_keyword(uncommented)
    is_header = uncommented.endswith(":")
    lead_in = _LEAD_IN.get(keyword, "")
    lead_out = "\n pass" if is_header else ""

    code, nodes = _parse_first(_spellings(text, dollars), lead_in, lead_out)
    if lead_in and len(nodes) > 1:
        raise BadPattern(f"nothing may follow the `{keyword}` clause")
    if lead_in:
        nodes = getattr(nodes[0], "handlers" if keyword == "except" else "orelse")
    kind = _kind(nodes, keyword, is_header)
    _check_tree(nodes)
    if kind not in ("header", "clause"):
        keyword = ""
    holes = frozenset(found[0] for found in dollars if not found["parameter"])
    parameters = frozenset(found["parameter"] for found in dollars if found["parameter"])
    return Pattern(text, kind, keyword, lead_in, code, lead_out, tuple(nodes), holes, parameters)


def spread_name(node: object) -> str | None:
    """Return the name of the spread that a node of a pattern stands for, or None."""
    if isinstance(node, ast.Expr):
        node = node.value
    name = getattr(node, "id", None) or getattr(node, "arg", None)
    if isinstance(node, ast.alias):
        name = node.name
    if isinstance(name, str) and name.startswith(SPREAD):
        return name
    return None


def hole_name(node: object) -> str | None:
    """Return the name of the hole that an expression or an identifier stands for, or None."""
    if isinstance(node, ast.Name):
        node = node.id
    if isinstance(node, str) and node.startswith(HOLE):
        return node
    return None


def _dedent(text: str) -> str:
    # Not `textwrap.dedent`: a string inside the code may be indented less than the code.
    lines = split_lines(text.rstrip())
    while lines and not lines[0].strip():
        lines.pop(0)
    for first in lines:
        if first.strip() and not first.lstrip().startswith("#"):
            return "".join(line.removeprefix(indentation(first)) for line in lines)
    return "".join(lines)


def _opening_keyword(code: str) -> str:
    """Return the keyword that the code starts with, below any decorators, or ""."""
    found = _KEYWORD.search(code)
    if found and (found.start() == 0 or code.startswith("@")):
        return found[1]
    return ""


def _spellings(text: str, dollars: list[re.Match[str]]) -> Iterator[str]:
    """Yield the text with a name for each `$…`, in each way that its spreads could be spelled."""
    pieces = []
    cursor = 0
    for found in dollars:
        pieces.append([text[cursor : found.start()]])
        if found["hole"]:
            pieces.append([HOLE + found["hole"]])
        elif found["parameter"]:
            pieces.append([PARAMETER + found["parameter"]])
        else:
            name = SPREAD + (found["spread"] or ANONYMOUS)
            pieces.append([name + suffix for suffix in _SPREAD_SUFFIXES])
        cursor = found.end()
    for choice in product(*pieces):
        yield "".join(choice) + text[cursor:]


def _parse_first(
    spellings: Iterator[str], lead_in: str, lead_out: str
) -> tuple[str, list[ast.AST]]:
    """Return the first spelling that is valid Python, and its statements."""
    errors: list[SyntaxError] = []
    advice = ""
    for code in spellings:
        tries = len(errors)
        if tries == _MOST_SPELLINGS or tries * len(code) > _MOST_CHARACTERS_TRIED:
            advice = "; or it has too many `$$$` to tell what each stands among, so split it"
            break
        try:
            return code, list(parse_python(lead_in + code + lead_out).body)
        except SyntaxError as error:
            errors.append(error)
    line = max(1, (errors[0].lineno or 1) - lead_in.count("\n"))
    raise NotPython(f"not valid Python at its line {line}: {errors[0].msg}{advice}")


def _kind(nodes: list[ast.AST], keyword: str, is_header: bool) -> Kind:
    if is_header:
        body = getattr(nodes[0], "body", ())
        if keyword in ("", "else") or len(nodes) > 1 or len(body) != 1:
            raise BadPattern(
                "a header stands alone: one if, elif, for, while, with, def, class or except"
            )
        return "header"
    if keyword == "except":
        raise BadPattern("an `except` clause needs its `try`, or write the header alone")
    if keyword in ("elif", "else"):
        return "clause"
    if len(nodes) == 1 and isinstance(nodes[0], ast.Expr) and not spread_name(nodes[0]):
        return "expression"
    return "statements"


def _check_tree(nodes: list[ast.AST]) -> None:
    """Refuse what could never be matched: too deep a tree, or a spread that is in no list."""
    stack = [(node, 1) for node in nodes]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise BadPattern(f"nested more than {MAX_DEPTH} deep")
        for child in ast.iter_child_nodes(node):
            is_listed = isinstance(node, _LIST_HOLDERS) and child is not getattr(node, "func", None)
            if isinstance(child, ast.Name) and spread_name(child) and not is_listed:
                raise BadPattern(
                    "`$$$` stands among arguments, parameters, bases, entries or statements; "
                    "for one expression write `$X`, and for a tuple `($$$X,)`"
                )
            stack.append((child, depth + 1))
