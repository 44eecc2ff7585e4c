"""Turn a site and its new code into changes."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from patcher.engine.change import Change, Intent, rank_of
from patcher.engine.match import DEFINITIONS, Place, Site
from patcher.engine.runs import comments_above
from patcher.engine.source import Source
from patcher.engine.tree import Node, fill, same, view
from patcher.registry.lexical import reindent, with_newlines
from patcher.registry.patch import Action
from patcher.registry.pattern import Pattern

_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*#*(\r\n?|\n)")


@dataclass(frozen=True, eq=False)
class Gap:
    """The point before statement `index` of a suite."""

    owner: Place
    field: str
    index: int

    @property
    def suite(self) -> list[Any]:
        return list(getattr(self.owner.node, self.field))


@dataclass(frozen=True, eq=False)
class Splice:
    """New code at one site."""

    edit: str
    source: Source
    anchor: Pattern
    site: Site
    action: Action
    code: Pattern

    def changes(self, pin: int | None = None) -> list[Change]:
        """`pin` is the row of the block that an insertion has already, which then stays there."""
        if self.code.kind == "clause":
            return [self._add_clause()]
        if self.action != "replace":
            return list(self.insert(self._gap(), pin))
        if self.code.kind == "header":
            return [self._replace_header()]
        if self.anchor.kind == "expression" and not is_whole_statement(self.site):
            return [self._replace_expression()]
        return list(self._replace_statements())

    def is_inserted(self) -> bool:
        """Whether the code to insert stands at the site already."""
        if self.code.kind == "clause":
            host = self._clause_host().node
            found = [host] if self.action == "before" else host.orelse
            return _starts_with(found, self._meaning)
        gap, length = self._gap(), len(self._meaning)
        at_top = self.action == "after"
        start = gap.index if at_top else max(0, gap.index - length)
        return same(self._meaning, gap.suite[start : gap.index + length * at_top])

    @property
    def _meaning(self) -> list[Any]:
        return list(fill(self.code.nodes, self.site.captures or {}))

    @property
    def _place(self) -> Place:
        assert self.site.place
        return self.site.place

    def _change(
        self,
        start: int,
        end: int,
        text: Callable[[], str],
        intent: Intent,
        indent: str | None = None,
    ) -> Change:
        """`indent` is given for whole lines that go between two others."""
        return Change(
            self.edit,
            start,
            end,
            lambda: with_newlines(text(), self.source.newline),
            structural=True,
            intent=intent,
            recipe=f"{self.action} {self.code.text}",
            rank=None if indent is None else rank_of([indent + self.code.text]),
        )

    def _statements(self, indent: str, returns: ast.expr | None = None) -> str:
        from patcher.engine import render

        return reindent(render.statements(self.code, self.source, self.site, returns), "", indent)

    def _replace_expression(self) -> Change:
        def text() -> str:
            from patcher.engine import render

            code = render.expression(self.code, self.source, self.site)
            return reindent(code, "", self.source.indent(self.site.start))

        intent = Intent(self._place, lambda _: view(view(self._meaning[0]).parts["value"]))
        return self._change(self.site.start, self.site.end, text, intent)

    def _replace_header(self) -> Change:
        def becomes(old: Node) -> Node:
            suites = {name: old.parts[name] for name in ("body", "orelse") if name in old.parts}
            return self._with_unsaid(view(self._meaning[0])).having(**suites)

        indent = self.source.indent(self.site.start)
        return self._change(
            self.site.start,
            self.site.end,
            lambda: self._statements(indent, self._kept_returns()),
            Intent(self._place, becomes),
        )

    def _kept_returns(self) -> ast.expr | None:
        """The site's `->`, where neither the anchor nor the new definition spells one."""
        spelled = [getattr(p.nodes[0], "returns", True) for p in (self.anchor, self.code)]
        return None if any(spelled) or not self._redefines() else self.site.nodes[0].returns

    def _redefines(self) -> bool:
        """Whether one definition is replaced by its successor, which keeps what was left unsaid."""
        old, new = self.anchor.nodes, self.code.nodes
        return (
            len(old) == 1
            and isinstance(old[0], DEFINITIONS)
            and bool(new)
            and isinstance(new[0], DEFINITIONS)
            and (len(new) == 1 or new[0].name == old[0].name)
        )

    def _with_unsaid(self, new: Node) -> Node:
        if not self._redefines():
            return new
        if not getattr(self.anchor.nodes[0], "decorator_list", None):
            kept = self.site.nodes[0].decorator_list
            new = new.having(decorator_list=[*kept, *new.parts["decorator_list"]])
        returns = self._kept_returns()
        return new.having(returns=returns) if returns else new

    def _replace_statements(self) -> Iterator[Change]:
        source, site = self.source, self.site
        gap, count = _gap_before(source, self._place), len(site.nodes)
        meaning, indent = self._meaning, _indent_of(source, gap)
        start, end = source.top(gap.suite[gap.index]), source.end(gap.suite[gap.index + count - 1])
        filler = ""
        if self._redefines():
            meaning[0], start = self._with_unsaid(view(meaning[0])), site.start
        elif meaning and start < site.start and isinstance(site.nodes[0], DEFINITIONS):
            raise SyntaxError("it would lose the site's decorators; spell them in `find`")
        elif not meaning and count == len(gap.suite) and gap.owner.parent:
            meaning, filler = [Node("Pass", {})], f"\n{indent}pass" if self.code.text else "pass"
        rest = _REST_OF_LINE.match(source.masked, end)
        if not (self.code.text or filler) and source.opens_line(start) and rest:
            start, end = source.starts[source.row(start)], rest.end()

        def text() -> str:
            returns = self._kept_returns() if self._redefines() else None
            return (self._statements(indent, returns) if self.code.text else "") + filler

        yield from self._line_breaks(gap, gap.index + count)
        yield self._change(start, end, text, _in_suite(gap, count, meaning))

    def _gap(self) -> Gap:
        if self.action == "after" and self.anchor.kind == "header":
            node = self._place.node
            documented = isinstance(node, DEFINITIONS) and ast.get_docstring(node) is not None
            return Gap(self._place, "body", int(documented))
        gap = _gap_before(self.source, self._place)
        offset = len(self.site.nodes) if self.action == "after" else 0
        return Gap(gap.owner, gap.field, gap.index + offset)

    def insert(self, gap: Gap, pin: int | None, either_side: bool = False) -> Iterator[Change]:
        source, suite, indent = self.source, gap.suite, _indent_of(self.source, gap)
        breaks = list(self._line_breaks(gap, gap.index))
        yield from breaks
        if breaks and gap.index < len(suite):
            start = source.top(suite[gap.index])
            intent = _in_suite(gap, 0, self._meaning)
            yield self._change(
                start, start, lambda: f"{self._statements(indent)}\n{indent}", intent
            )
            return
        if gap.index and (self.action == "after" or gap.index == len(suite)):
            row = suite[gap.index - 1].end_lineno
        elif suite:
            row = source.row(source.top(suite[gap.index]))
            # Comments stay with their statement, but a file's own head stays on top.
            row = comments_above(source, row) or row
        else:
            row = len(source.lines)
        if pin is not None and (either_side or (pin > row) == (self.action == "after")):
            gap, row = _pinned(source, gap, pin) or (gap, row)
        yield self._lines_at(row, indent, _in_suite(gap, 0, self._meaning))

    def _lines_at(self, row: int, indent: str, intent: Intent) -> Change:
        # A new definition gets the blank line that a person would have typed.
        spaced = isinstance(self.code.nodes[0], DEFINITIONS)
        above, below = (
            "\n" * (spaced and self.action == "after"),
            "\n" * (spaced and self.action == "before"),
        )
        start = self.source.starts[row]
        return self._change(
            start,
            start,
            lambda: f"{above}{indent}{self._statements(indent)}\n{below}",
            intent,
            indent,
        )

    def _line_breaks(self, gap: Gap, stop: int) -> Iterator[Change]:
        """Give lines of their own to statements that share one, by `;` or with their header."""
        source, suite = self.source, gap.suite
        inline = bool(suite) and not source.opens_line(source.top(suite[0]))
        text = source.newline + _indent_of(source, gap)
        for index in range(len(suite)) if inline else {gap.index, stop} - {len(suite)}:
            start = source.top(suite[index])
            if not source.opens_line(start):
                separator = source.masked.rindex(";" if index else ":", 0, start)
                yield Change(
                    self.edit, separator + (not index), start, lambda: text, structural=True
                )

    def _clause_host(self) -> Place:
        """The `if` or `elif` that the new clause follows."""
        assert self._place.parent
        return self._place if self.action == "after" else self._place.parent

    def _add_clause(self) -> Change:
        host = self._clause_host()
        intent = Intent(
            host, lambda old: old.having(orelse=_with_tail(self._meaning, old.parts["orelse"]))
        )
        indent = self.source.indent(self.source.start(host.node))
        return self._lines_at(host.node.body[-1].end_lineno, indent, intent)


def is_whole_statement(site: Site) -> bool:
    return bool(site.place and site.place.parent and isinstance(site.place.parent.node, ast.Expr))


def _gap_before(source: Source, place: Place) -> Gap:
    """Before the statement that holds a place. An `elif` is part of its `if`."""
    holder = next(
        step
        for step in place.upwards()
        if isinstance(step.node, ast.stmt) and not source.is_elif(step.node)
    )
    assert holder.parent
    suite = getattr(holder.parent.node, holder.field)
    return Gap(holder.parent, holder.field, suite.index(holder.node))


def _indent_of(source: Source, gap: Gap) -> str:
    if not gap.owner.parent:
        return ""
    start = source.top(gap.suite[0])
    if source.opens_line(start):
        return source.indent(start)
    owner = getattr(gap.owner.node, "pattern", gap.owner.node)  # a `case` has no position
    outer = source.indent(source.start(owner))
    return outer + ("\t" if "\t" in outer else "    ")


def _pinned(source: Source, gap: Gap, row: int) -> tuple[Gap, int] | None:
    """The gap of the same suite that `row` lies in, if it lies in one."""
    suite = gap.suite
    index = sum(statement.end_lineno <= row for statement in suite)
    if index:
        between = (source.starts[suite[index - 1].end_lineno], source.starts[row])
    else:
        between = (source.starts[row], source.top(suite[0]) if suite else source.starts[row])
    if between[0] > between[1] or source.masked[slice(*between)].strip(" \t\r\n#"):
        return None
    return Gap(gap.owner, gap.field, index), row


def _in_suite(gap: Gap, count: int, nodes: Sequence[Any]) -> Intent:
    def becomes(owner: Node) -> Node:
        suite = owner.parts[gap.field]
        return owner.having(
            **{gap.field: [*suite[: gap.index], *nodes, *suite[gap.index + count :]]}
        )

    return Intent(gap.owner, becomes)


def _chain_link(clauses: Sequence[Any]) -> Node | None:
    """The `elif` that an `orelse` consists of, if it does."""
    return view(clauses[0]) if len(clauses) == 1 and view(clauses[0]).kind == "If" else None


def _with_tail(clauses: list[Any], tail: list[Any]) -> list[Any]:
    """New `elif` clauses, followed by those that were there."""
    if link := _chain_link(clauses):
        return [link.having(orelse=_with_tail(link.parts["orelse"], tail))]
    return clauses + tail


def _starts_with(found: list[Any], clauses: list[Any]) -> bool:
    one, other = _chain_link(found), _chain_link(clauses)
    if not (one and other):
        return not clauses or same(found, clauses)
    return same(one.having(orelse=[]), other.having(orelse=[])) and _starts_with(
        one.parts["orelse"], other.parts["orelse"]
    )
