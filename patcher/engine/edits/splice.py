"""New code at one site: what it means as a tree, and how it reads as text."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from patcher.engine.edits.change import Change, Intent
from patcher.registry.patch import Action
from patcher.syntax.match import Place, Site
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source
from patcher.syntax.text import reindent, with_newlines
from patcher.syntax.tree import fill


@dataclass(frozen=True, eq=False)
class Splice:
    edit: str
    source: Source
    anchor: Pattern
    site: Site
    action: Action
    code: Pattern

    @property
    def place(self) -> Place:
        assert self.site.place
        return self.site.place

    def meaning(self) -> list[Any]:
        return list(fill(self.code.nodes, self.site.captures or {}))

    def as_statements(self, indent: str, returns: ast.expr | None = None) -> str:
        """All lines but the first are indented. `returns` is an annotation to keep."""
        from patcher.engine.edits import render

        return reindent(render.statements(self.code, self.source, self.site, returns), "", indent)

    def as_expression(self) -> str:
        from patcher.engine.edits import render

        text = render.expression(self.code, self.source, self.site)
        return reindent(text, "", self.source.indent(self.site.start))

    def change(self, start: int, end: int, text: Callable[[], str], intent: Intent) -> Change:
        return Change(
            self.edit,
            start,
            end,
            lambda: with_newlines(text(), self.source.newline),
            structural=True,
            intent=intent,
            recipe=f"{self.action} {self.code.text}",
        )
