"""Parse a pattern: Python with holes (`$X`), runs (`$$$X`) and parameters (`$size`)."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Literal

from patcher.syntax.text import indentation, mask, split_lines, with_newlines

# Holes become names with these prefixes, so that Python's own parsers can read a pattern.
HOLE, RUN, PARAMETER = "__hole__", "__run__", "__parameter__"
ANONYMOUS = "_"
MAX_DEPTH = 100

Value = bool | int | float | str
Kind = Literal["expression", "statements", "header", "clause"]

_DOLLAR = re.compile(
    r"(?<![\w$])(?:\$\$\$([A-Z][A-Z0-9_]*|)|\$([A-Z][A-Z0-9_]*|_)|\$([a-z]\w*))(?!\w)"
)
_KEYWORD = re.compile(r"^(?:async\s+)?(if|elif|else|for|while|with|def|class|except)\b", re.M)
# A bare name is not valid after a keyword argument or in a dict; one of these spellings is.
RUN_SUFFIXES = ("", "=0", ": 0")
_LEAD_IN = {"elif": "if 0: pass\n", "else": "if 0: pass\n", "except": "try: pass\n"}


class BadPattern(ValueError):
    """Text that is not a pattern; the message says why."""


@dataclass(frozen=True, eq=False)
class Pattern:
    text: str
    """As written, without its common indentation."""
    kind: Kind
    keyword: str
    """What opens a header or a clause; else empty."""
    lead_in: str
    code: str
    """`lead_in + code + lead_out` is valid Python, with names in place of the holes."""
    lead_out: str
    nodes: tuple[ast.AST, ...]
    """The statements, the one statement or handler of a header, or the `orelse` of a clause."""
    holes: frozenset[str]
    """As written: `$X`, `$$$Y`, `$_`."""
    parameters: frozenset[str]

    @property
    def expression(self) -> ast.expr:
        statement = self.nodes[0]
        assert isinstance(statement, ast.Expr)
        return statement.value

    @cached_property
    def word(self) -> str:
        """The longest name in the first statement, to skip code that cannot match it."""
        spelled = (
            getattr(node, field, None)
            for node in ast.walk(self.nodes[0])
            for field in ("id", "attr", "arg", "name")
        )
        names = (name for name in spelled if isinstance(name, str) and name.isidentifier())
        return max((n for n in names if not n.startswith((HOLE, RUN))), key=len, default="")

    def bind(self, values: Mapping[str, Value]) -> "Pattern":
        """The pattern with each parameter as a literal."""
        if not self.parameters:
            return self
        text = self.text
        for found in reversed(list(_DOLLAR.finditer(mask(text)))):
            if found[3]:
                literal, rest = repr(values[found[3]]), text[found.end() :]
                if literal.startswith("-") or rest.startswith("."):
                    literal = f"({literal})"
                text = text[: found.start()] + literal + rest
        return parse_pattern(text)


def parse_python(code: str) -> ast.Module:
    """`ast.parse`, silent about old escapes, and with SyntaxError as its only failure."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(with_newlines(code))
    except (RecursionError, MemoryError):
        raise SyntaxError("nested too deeply") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None


def parse_pattern(text: str) -> Pattern:
    text = _dedent(with_newlines(text))
    masked = mask(text)
    dollars = list(_DOLLAR.finditer(masked))
    bare = re.sub(r"#+", "", masked).strip()
    opening = _KEYWORD.search(bare) if bare.startswith("@") else _KEYWORD.match(bare)
    keyword, is_header = opening[1] if opening else "", bare.endswith(":")
    lead_in = _LEAD_IN.get(keyword, "")
    lead_out = "\n pass" if is_header else ""

    errors = []
    for code in islice(_spellings(text, dollars), 3**6):
        try:
            nodes: list[ast.AST] = list(parse_python(lead_in + code + lead_out).body)
            break
        except SyntaxError as error:
            errors.append(error)
    else:
        line = max(1, (errors[0].lineno or 1) - lead_in.count("\n"))
        raise BadPattern(f"not valid Python at its line {line}: {errors[0].msg}")

    if lead_in and len(nodes) == 1:
        nodes = getattr(nodes[0], "handlers" if keyword == "except" else "orelse")
    elif lead_in:
        raise BadPattern(f"nothing may follow the `{keyword}` clause")
    kind = _kind(nodes, keyword, is_header)
    _check_tree(nodes)
    return Pattern(
        text=text,
        kind=kind,
        keyword=keyword if kind in ("header", "clause") else "",
        lead_in=lead_in,
        code=code,
        lead_out=lead_out,
        nodes=tuple(nodes),
        holes=frozenset(found[0] for found in dollars if not found[3]),
        parameters=frozenset(found[3] for found in dollars if found[3]),
    )


def run_name(node: object) -> str | None:
    """The name of the run that a node of a pattern stands for, if it stands for one."""
    if isinstance(node, ast.Expr):
        node = node.value
    name = getattr(node, "id", None) or getattr(node, "arg", None)
    if isinstance(node, ast.alias):
        name = node.name
    return name if isinstance(name, str) and name.startswith(RUN) else None


def _dedent(text: str) -> str:
    """Not `textwrap.dedent`: a string inside the code may be indented less than the code."""
    lines = split_lines(text.rstrip())
    while lines and not lines[0].strip():
        lines.pop(0)
    pad = next((indentation(line) for line in lines if line.strip()[:1] not in ("", "#")), "")
    return "".join(line.removeprefix(pad) for line in lines)


def _spellings(text: str, dollars: list[re.Match[str]]) -> Iterator[str]:
    """The text with names for its holes, in each way that its runs could be spelled."""
    pieces: list[tuple[str, ...]] = []
    cursor = 0
    for found in dollars:
        before, (run, hole, parameter) = text[cursor : found.start()], found.groups()
        if run is None:
            pieces.append((before + (HOLE + hole if hole else PARAMETER + parameter),))
        else:
            pieces.append(tuple(before + RUN + (run or ANONYMOUS) + s for s in RUN_SUFFIXES))
        cursor = found.end()
    return ("".join(choice) + text[cursor:] for choice in product(*pieces))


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
    if len(nodes) == 1 and isinstance(nodes[0], ast.Expr) and not run_name(nodes[0]):
        return "expression"
    return "statements"


def _check_tree(nodes: list[ast.AST]) -> None:
    """Refuse what the engine could not match: too deep a tree, or a run that is in no list."""
    holders = (ast.Expr, ast.Call, ast.ClassDef, ast.List, ast.Tuple, ast.Set, ast.Dict)
    stack = [(node, 1) for node in nodes]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise BadPattern(f"nested more than {MAX_DEPTH} deep")
        for child in ast.iter_child_nodes(node):
            listed = isinstance(node, holders) and child is not getattr(node, "func", None)
            if isinstance(child, ast.Name) and run_name(child) and not listed:
                raise BadPattern(
                    "`$$$` stands among arguments, parameters, bases, entries or statements; "
                    "for one expression write `$X`, and for a tuple `($$$X,)`"
                )
            stack.append((child, depth + 1))
