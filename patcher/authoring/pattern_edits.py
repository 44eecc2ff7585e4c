"""Say a change to a Python file as edits with the smallest scoped patterns that are unique.

Both trees are walked together. Each difference is tried from its smallest form outwards; where
no form is unique (None), the statement that holds it is replaced as a whole.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from patcher.authoring import quoting
from patcher.authoring.alignment import counterparts, has_same_head, narrowing
from patcher.authoring.trial import Keys, Trial
from patcher.syntax.source import Source, parse_python
from patcher.syntax.text import COMMENT
from patcher.syntax.tree import DEFINITIONS, SUITES, same

Edits = list[Keys] | None

_CONTEXTS = ((0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (2, 2))
"""How many statements before and after a change its anchor may take in."""
_TRAILING_COMMENT = re.compile(rf"[ \t]*{COMMENT}+")
_CLAUSE = re.compile(r"elif|else")


@dataclass(frozen=True)
class _Where:
    scope: str = ""
    under: tuple[str, ...] = ()
    owner: Any = None
    """The old block whose body this is."""


def pattern_edits(trial: Trial) -> Edits:
    return _Walk(trial).suite(_Where(), trial.old.tree.body, trial.new.tree.body)


class _Walk:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.old, self.new = trial, trial.old, trial.new

    def choose(self, where: _Where, candidates: Iterable[Keys]) -> Edits:
        """The first candidate that is unique in the scope, if need be under its headers."""
        scope = {"scope": where.scope} if where.scope else {}
        unders = dict.fromkeys([(), where.under[-1:], where.under])
        return self.trial.first_fit(
            {**scope, **({"under": list(under)} if under else {}), **keys}
            for keys in candidates
            for under in unders
        )

    def suite(self, where: _Where, olds: Sequence[Any], news: Sequence[Any]) -> Edits:
        edits, a, c = list[Keys](), 0, 0
        for b, d in (*counterparts(self.old, olds, self.new, news), (len(olds), len(news))):
            inside = self.statement(where, olds[b], news[d]) if b < len(olds) else []
            if inside is None:
                continue
            if (a, c) != (b, d):
                between = self.replacements(olds, range(a, b), news, range(c, d))
                if a == b:
                    between = self.insertions(where, olds, a, self.new_code(news[c:d]))
                if (found := self.choose(where, between)) is None:
                    return None
                edits += found
            edits, a, c = edits + inside, b + 1, d + 1
        return edits

    def statement(self, where: _Where, old: Any, new: Any) -> Edits:
        if quoting.statements(self.old, [old]) == quoting.statements(self.new, [new]):
            return []
        if isinstance(old, DEFINITIONS):
            where = _Where(f"{where.scope}.{old.name}".removeprefix("."))
        parts: list[Edits] = []
        if not has_same_head(old, new):
            # Only a whole statement can bring its new comment along.
            is_bare = self.new_code([new]) == quoting.statements(self.new, [new])
            candidates = self.heads(old, new) if is_bare or hasattr(old, "body") else ()
            parts.append(self.choose(where, candidates))
        for field in SUITES:
            if None not in parts and hasattr(old, field):
                parts.append(self.field(where, old, new, field))
        return None if None in parts else [keys for part in parts for keys in part or ()]

    def field(self, where: _Where, old: Any, new: Any, field: str) -> Edits:
        """The edits in one suite of a block."""
        olds, news = getattr(old, field), getattr(new, field)
        where = replace(where, owner=old if field == "body" else None)
        if field == "body":
            if quoting.has_header(old) and not isinstance(old, DEFINITIONS):
                where = replace(where, under=(*where.under, quoting.header(self.old, old)))
            return self.suite(where, olds, news)
        if same(olds, news):
            return []
        if isinstance(old, ast.If) and (clauses := self.added_clauses(old, new)):
            return self.choose(where, [{"find": quoting.header(self.old, old), "after": clauses}])
        if not (olds and news) or field == "cases":
            return None
        chained = self.old.is_elif(olds[0]), self.new.is_elif(news[0])
        if field != "handlers" and not any(chained):
            return self.suite(where, olds, news)
        if len(olds) != len(news) or chained[0] != chained[1]:
            return None
        parts = [self.statement(where, *pair) for pair in zip(olds, news, strict=True)]
        return None if None in parts else [keys for part in parts for keys in part or ()]

    def added_clauses(self, old: ast.If, new: ast.If) -> str:
        """The `elif` and `else` clauses that the new `if` has in front of the old one's."""
        last: Any = new
        while last.orelse and self.new.is_elif(last.orelse[0]):
            last = last.orelse[0]
            if same(last.orelse, old.orelse):
                end = self.new.end(last.body[-1])
                break
        else:
            if old.orelse:
                return ""
            end = self.new.end(new)
        keyword = _CLAUSE.search(self.new.masked, self.new.end(new.body[-1]))
        assert keyword
        return quoting.quote(self.new, keyword.start(), end)

    def heads(self, old: Any, new: Any) -> Iterator[Keys]:
        """Replacements of ever larger parts of a simple statement, or of a block's header."""
        path = narrowing(old, new)
        old_cuts, new_cuts = quoting.elisions(self.old, self.new, path)
        spans = [
            ((self.old.start(a), self.old.end(a)), (self.new.start(b), self.new.end(b)))
            for a, b in reversed(path)
            if _stands_alone(a, self.old) and _stands_alone(b, self.new)
        ]
        if not same(getattr(old, "decorator_list", []), getattr(new, "decorator_list", [])):
            starts = self.old.top(old), self.new.top(new)
        else:
            starts = self.old.start(old), self.new.start(new)
        if quoting.has_header(old):
            spans += [
                ((starts[0], self.old.header_end(old)), (starts[1], self.new.header_end(new)))
            ]
        else:
            spans += [((starts[0], self.old.end(old)), (starts[1], self.new.end(new)))]
        for cuts in dict.fromkeys([(tuple(old_cuts), tuple(new_cuts)), ((), ())]):
            for old_span, new_span in spans:
                yield {
                    "find": quoting.quote(self.old, *old_span, cuts[0]),
                    "replace": quoting.quote(self.new, *new_span, cuts[1]),
                }

    def insertions(self, where: _Where, olds: Sequence[Any], at: int, code: str) -> Iterator[Keys]:
        anchors: list[tuple[str, str]] = []
        owner = where.owner
        documented = isinstance(owner, DEFINITIONS) and ast.get_docstring(owner) is not None
        if quoting.has_header(owner) and at == documented:
            anchors.append(("after", quoting.header(self.old, owner)))
        if at > 0:
            anchors += [("after", text) for text in quoting.landmarks(self.old, olds[at - 1])]
        if at < len(olds):
            if quoting.has_header(olds[at]):
                anchors.append(("before", quoting.header(self.old, olds[at])))
            anchors += [("before", text) for text in quoting.landmarks(self.old, olds[at])]
        anchors.sort(key=lambda anchor: not quoting.is_short(anchor[1]))
        for length in (2, 3):
            anchors.append(("after", quoting.statements(self.old, olds[:at][-length:])))
            anchors.append(("before", quoting.statements(self.old, olds[at:][:length])))
        return ({"find": find, action: code} for action, find in anchors if find)

    def replacements(
        self, olds: Sequence[Any], left: range, news: Sequence[Any], right: range
    ) -> Iterator[Keys]:
        """The changed statements, with ever more of the unchanged ones around them."""
        for above, below in _CONTEXTS:
            before = olds[: left.start][::-1][:above], news[: right.start][::-1][:above]
            after = olds[left.stop :][:below], news[right.stop :][:below]
            if (len(before[0]), len(after[0])) == (above, below) and same(
                [*before[0], *after[0]], [*before[1], *after[1]]
            ):
                yield {
                    "find": quoting.statements(
                        self.old, olds[left.start - above : left.stop + below]
                    ),
                    "replace": self.new_code(news[right.start - above : right.stop + below]),
                }

    def new_code(self, nodes: Sequence[Any]) -> str:
        """Statements, with the comments above and after them that the old text lacks."""
        if not nodes:
            return ""
        new = self.new
        start, end = new.top(nodes[0]), new.end(nodes[-1])
        first = new.comments_above(new.row(start))
        above = new.lines[first : new.row(start)]
        if any(line.strip() not in self.old.text for line in above):
            start = new.masked.index(COMMENT, new.starts[first])
        comment = _TRAILING_COMMENT.match(new.masked, end)
        if comment and new.text[end : comment.end()] not in self.old.text:
            end = comment.end()
        return quoting.quote(new, start, end)


def _stands_alone(node: Any, source: Source) -> bool:
    """Whether an expression says enough to be an anchor, and parses without its surroundings."""
    if not isinstance(node, ast.expr) or isinstance(node, (ast.Name, ast.Constant)):
        return False
    try:
        return len(parse_python(quoting.statements(source, [node])).body) == 1
    except SyntaxError:
        return False
