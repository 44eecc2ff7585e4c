"""Say a change to a Python file as edits with the smallest scoped patterns that are unique.

The old tree and the new are walked together. Each difference is tried from its smallest form
outwards. Where no form is unique, the statement that holds it is replaced as a whole.
"""

import ast
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from patcher.authoring import quoting
from patcher.authoring.quoting import Statement
from patcher.authoring.text_edits import line_edits
from patcher.authoring.toml_text import Keys, Value
from patcher.authoring.trial import Trial
from patcher.authoring.wanted import comments_in
from patcher.syntax.differences import exact_differences, shared
from patcher.syntax.source import Source, parse_python
from patcher.syntax.text import COMMENT, split_lines
from patcher.syntax.tree import DEFINITIONS, SUITES, same

Suite = Sequence[Statement]

_CONTEXTS = ((0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (2, 2))
"""How many statements before and after a change its anchor may take in."""
_LONG_STRING = 4
"""From this many lines on, a string is changed line by line, and not quoted as a whole."""
_TRAILING_COMMENT = re.compile(rf"[ \t]*{COMMENT}+")
_CLAUSE = re.compile(r"elif|else")


class _NotUnique(Exception):
    """No pattern says this change, so something that holds it has to be replaced."""


@dataclass(frozen=True)
class _Where:
    """Where the walk is in the old tree."""

    scope: str = ""
    under: tuple[str, ...] = ()
    owner: Statement | None = None
    """The compound statement whose body this is."""
    takes_append: bool = False
    """Whether this is the body of a module or a class.

    A function's end is no safe place, since upstream may add a `return` above it.
    """


def pattern_edits(trial: Trial) -> list[Keys] | None:
    """Return the edits that make the trial's new file of its old one, or None if there are none."""
    try:
        where = _Where(takes_append=True)
        return _Walk(trial).suite(where, trial.old.tree.body, trial.new.tree.body)
    except _NotUnique:
        return None


class _Walk:
    """The methods that return edits raise _NotUnique where they find none."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.old = trial.old
        self.new = trial.new
        self.new_comments = set(comments_in(self.new) - comments_in(self.old))

    def choose(self, where: _Where, candidates: Iterable[Keys]) -> Keys:
        """Return the first candidate that is unique in the scope, if need be under its headers."""
        for candidate in candidates:
            for under in dict.fromkeys([(), where.under[-1:], where.under]):
                keys: dict[str, Value] = {}
                if where.scope:
                    keys["scope"] = where.scope
                if under:
                    keys["under"] = list(under)
                keys.update(candidate)
                if self.trial.fits(keys):
                    return keys
        raise _NotUnique

    def suite(self, where: _Where, olds: Suite, news: Suite) -> list[Keys]:
        """Return a suite's edits: statement by statement or, failing that, for all that differ."""
        try:
            return self.by_statement(where, olds, news)
        except _NotUnique:
            above = _number_alike(olds, news)
            below = _number_alike(olds[above:][::-1], news[above:][::-1])
            gone, added = range(above, len(olds) - below), range(above, len(news) - below)
            return self.gap(where, olds, gone, news, added)

    def by_statement(self, where: _Where, olds: Suite, news: Suite) -> list[Keys]:
        """Return the edits inside the statements that stay, and those of the gaps between them."""
        edits = []
        old_start = new_start = 0
        for old_at, new_at in _counterparts(self.old, olds, self.new, news):
            try:
                inside = self.statement(where, olds[old_at], news[new_at])
            except _NotUnique:  # The statement becomes part of the next gap.
                continue
            edits += self.gap(where, olds, range(old_start, old_at), news, range(new_start, new_at))
            edits += inside
            old_start, new_start = old_at + 1, new_at + 1
        gone, added = range(old_start, len(olds)), range(new_start, len(news))
        return edits + self.gap(where, olds, gone, news, added)

    def gap(self, where: _Where, olds: Suite, gone: range, news: Suite, added: range) -> list[Keys]:
        """Return the edit that puts the added statements in place of those that are gone."""
        if gone:
            return [self.choose(where, self.replacements(olds, gone, news, added))]
        if added:
            code = self.new_code(news[added.start : added.stop])
            return [self.choose(where, self.insertions(where, olds, gone.start, code))]
        return []

    def statement(self, where: _Where, old: Statement, new: Statement) -> list[Keys]:
        """Return the edits inside one statement."""
        quoted = quoting.statements(self.new, [new])
        if quoting.statements(self.old, [old]) == quoted:
            return []
        if isinstance(old, DEFINITIONS):
            where = _Where(f"{where.scope}.{old.name}".removeprefix("."))
        edits = self.inside_long_string(where, old, new)
        if not edits and _differing_parts(old, new):
            if not hasattr(old, "body") and self.new_code([new]) != quoted:
                raise _NotUnique  # Only a whole statement can bring its new comment along.
            edits.append(self.choose(where, self.part_replacements(old, new)))
        for field in SUITES:
            if hasattr(old, field):
                edits += self.field(where, old, new, field)
        return edits

    def inside_long_string(self, where: _Where, old: Statement, new: Statement) -> list[Keys]:
        """Return exact-text edits if all of a statement's change is inside one long string."""
        was, now = _path_to_change(old, new)[-1]
        strings = (ast.Constant, ast.JoinedStr)
        if not (isinstance(was, strings) and isinstance(now, strings)):
            return []
        if len(self.old.rows(was)) < _LONG_STRING:
            return []
        old_lines = split_lines(self.old.text[self.old.start(was) : self.old.end(was)])
        new_lines = split_lines(self.new.text[self.new.start(now) : self.new.end(now)])
        place = {}
        if where.scope:
            place["scope"] = where.scope
        return line_edits(self.trial, old_lines, new_lines, place) or []

    def field(self, where: _Where, old: Statement, new: Statement, field: str) -> list[Keys]:
        """Return the edits in one suite of a compound statement, such as its `orelse`."""
        olds, news = getattr(old, field), getattr(new, field)
        if field == "body":
            under = where.under
            if quoting.has_header(old) and not isinstance(old, DEFINITIONS):
                under = (*under, quoting.header(self.old, old))
            inside = _Where(where.scope, under, old, takes_append=isinstance(old, ast.ClassDef))
            return self.suite(inside, olds, news)
        if same(olds, news):
            return []
        where = replace(where, owner=None)
        if isinstance(old, ast.If) and isinstance(new, ast.If):
            clauses = self.added_clauses(old, new)
            if clauses:
                keys = {"find": quoting.header(self.old, old), "after": clauses}
                return [self.choose(where, [keys])]
        if not (olds and news) or field == "cases":
            raise _NotUnique
        was_elif, is_elif = self.old.is_elif(olds[0]), self.new.is_elif(news[0])
        if field != "handlers" and not was_elif and not is_elif:
            return self.suite(where, olds, news)
        if len(olds) != len(news) or was_elif != is_elif:
            raise _NotUnique
        edits = []
        for old_clause, new_clause in zip(olds, news, strict=True):
            edits += self.statement(where, old_clause, new_clause)
        return edits

    def added_clauses(self, old: ast.If, new: ast.If) -> str:
        """Quote the `elif` and `else` clauses that the new `if` has in front of the old one's."""
        for last in self.new.elifs(new):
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

    def part_replacements(self, old: Statement, new: Statement) -> Iterator[Keys]:
        """Yield replacements of ever larger parts of a simple statement or of a header."""
        path = _path_to_change(old, new)
        spans = []
        for old_part, new_part in reversed(path):
            old_span, new_span = _anchor_span(self.old, old_part), _anchor_span(self.new, new_part)
            if old_span and new_span:
                spans.append((old_span, new_span))
        decorated = not same(getattr(old, "decorator_list", []), getattr(new, "decorator_list", []))
        spans.append((_head(self.old, old, decorated), _head(self.new, new, decorated)))

        attempts = [quoting.elisions(self.old, self.new, path)]
        if any(attempts[0]):
            attempts.append(([], []))
        for old_cuts, new_cuts in attempts:
            for old_span, new_span in spans:
                yield {
                    "find": quoting.quote(self.old, *old_span, old_cuts),
                    "replace": quoting.quote(self.new, *new_span, new_cuts),
                }

    def insertions(self, where: _Where, olds: Suite, at: int, code: str) -> Iterator[Keys]:
        """Yield edits that put code in front of `olds[at]`, those with short anchors first."""
        if where.takes_append and at == len(olds):
            yield {"append": code}
        anchors = []
        owner = where.owner
        first = 0
        if isinstance(owner, DEFINITIONS) and ast.get_docstring(owner) is not None:
            first = 1
        if owner and quoting.has_header(owner) and at == first:
            anchors.append(("after", quoting.header(self.old, owner)))
        if at > 0:
            for find in quoting.landmarks(self.old, olds[at - 1]):
                anchors.append(("after", find))
        if at < len(olds):
            if quoting.has_header(olds[at]):
                anchors.append(("before", quoting.header(self.old, olds[at])))
            for find in quoting.landmarks(self.old, olds[at]):
                anchors.append(("before", find))
        anchors.sort(key=lambda anchor: quoting.bulk(anchor[1]))
        for length in (2, 3):
            anchors.append(("after", quoting.statements(self.old, olds[:at][-length:])))
            anchors.append(("before", quoting.statements(self.old, olds[at:][:length])))
        for action, find in anchors:
            if find:
                yield {"find": find, action: code}

    def replacements(self, olds: Suite, gone: range, news: Suite, added: range) -> Iterator[Keys]:
        """Yield replacements of some statements, with ever more unchanged ones around them."""
        candidates = []
        for above, below in _CONTEXTS:
            if above > min(gone.start, added.start):
                continue
            if below > min(len(olds) - gone.stop, len(news) - added.stop):
                continue
            found = olds[gone.start - above : gone.stop + below]
            code = news[added.start - above : added.stop + below]
            is_same_above = same(found[:above], code[:above])
            is_same_below = same(found[len(found) - below :], code[len(code) - below :])
            if is_same_above and is_same_below:
                candidates.append((quoting.statements(self.old, found), code))
        candidates.sort(key=lambda candidate: candidate[0].count("\n"))
        for find, code in candidates:
            yield {"find": find, "replace": self.new_code(code)}

    def new_code(self, nodes: Suite) -> str:
        """Quote new statements, with the comments above and after them that are new too."""
        if not nodes:
            return ""
        new = self.new
        start, end = new.top(nodes[0]), new.end(nodes[-1])
        for row in range(new.comments_above(new.row(start)), new.row(start)):
            if new.lines[row].strip() in self.new_comments:  # The old ones above it stay in place.
                start = new.masked.index(COMMENT, new.starts[row])
                break
        comment = _TRAILING_COMMENT.match(new.masked, end)
        if comment and new.text[end : comment.end()].strip() in self.new_comments:
            end = comment.end()
        return quoting.quote(new, start, end)


def _number_alike(olds: Suite, news: Suite) -> int:
    """Return with how many equal statements two suites start."""
    return len(list(takewhile(bool, map(same, olds, news))))


def _head(source: Source, node: Statement, with_decorators: bool) -> tuple[int, int]:
    """Return the start and the end of a simple statement, or of a compound one's header."""
    start = source.start(node)
    if with_decorators:
        start = source.top(node)
    if quoting.has_header(node):
        return start, quoting.header_end(source, node)
    return start, source.end(node)


def _anchor_span(source: Source, node: ast.AST) -> tuple[int, int] | None:
    """Return the span of an expression that says enough to be an anchor, and parses alone."""
    if not isinstance(node, ast.expr) or isinstance(node, (ast.Name, ast.Constant)):
        return None
    try:
        alone = parse_python(quoting.statements(source, [node]))
    except SyntaxError:
        return None
    if len(alone.body) != 1:
        return None
    return source.start(node), source.end(node)


def _counterparts(old: Source, olds: Suite, new: Source, news: Suite) -> list[tuple[int, int]]:
    """Return the old and the new index of each statement that is in both suites, even if changed.

    Statements are paired by their spelling, what is left by its subject, and the rest by kind.
    """

    def pair(
        left: range, right: range, ways: Sequence[Callable[[Source, Statement], Hashable]]
    ) -> Iterator[tuple[int, int]]:
        if not (left and right):
            return
        if not ways:
            if [_kind(olds[at]) for at in left] == [_kind(news[at]) for at in right]:
                yield from zip(left, right, strict=True)
            return
        old_keys = [ways[0](old, olds[at]) for at in left]
        new_keys = [ways[0](new, news[at]) for at in right]
        unequal = exact_differences(old_keys, new_keys)
        for old_rows, new_rows in shared(unequal, len(left)):
            yield from zip(_part(left, old_rows), _part(right, new_rows), strict=True)
        for old_rows, new_rows in unequal:
            yield from pair(_part(left, old_rows), _part(right, new_rows), ways[1:])

    return sorted(pair(range(len(olds)), range(len(news)), (_spelling, _subject)))


def _part(whole: range, indexes: range) -> range:
    return whole[indexes.start : indexes.stop]


def _kind(node: ast.AST) -> Hashable:
    return type(node).__name__, getattr(node, "name", None)


def _spelling(source: Source, node: Statement) -> Hashable:
    if isinstance(node, DEFINITIONS):
        return _kind(node)
    return "".join(source.text[source.start(node) : source.end(node)].split())


def _subject(_: Source, node: ast.AST) -> Hashable:
    """Return a statement's kind, and what it assigns, calls, tests or imports from."""
    inner = node
    if isinstance(node, ast.Expr):
        inner = node.value
    for field in ("targets", "target", "func", "test", "items"):
        subject = getattr(inner, field, [])
        if isinstance(subject, ast.AST):
            subject = [subject]
        if subject:
            return _kind(node), *map(ast.dump, subject)
    return _kind(node), getattr(node, "module", None)


def _path_to_change(old: ast.AST, new: ast.AST) -> list[tuple[ast.AST, ast.AST]]:
    """Return the pairs of nodes that hold all of a difference, from the statements inwards."""
    path = [(old, new)]
    while type(old) is type(new) and not isinstance(old, ast.JoinedStr):
        differing = _differing_parts(old, new)
        if len(differing) != 1:
            break
        old_part, new_part = differing[0]
        if not (isinstance(old_part, ast.AST) and isinstance(new_part, ast.AST)):
            break
        old, new = old_part, new_part
        path.append((old, new))
    return path


def _differing_parts(old: ast.AST, new: ast.AST) -> list[tuple[object, object]]:
    """Return the children of two nodes that differ, leaving out the statements inside them."""
    parts: list[tuple[object, object]] = []
    for field in old._fields:
        if field in SUITES and isinstance(old, (ast.stmt, ast.ExceptHandler)):
            continue
        was, now = getattr(old, field, None), getattr(new, field, None)
        if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
            parts += zip(was, now, strict=True)
        else:
            parts.append((was, now))
    return [pair for pair in parts if not same(*pair)]
