"""Seeded diffs of several hunks that drift by the next release, and a judge of where they land.

The judge compares statements of syntax trees, and so shares nothing with the merge of lines.
"""

import ast
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from difflib import SequenceMatcher, unified_diff
from functools import cached_property, lru_cache

from bench.samples import is_drawn
from patcher.engine.target import Target

HUNKS = (2, 3, 4)
_APART = 8
"""Rows between two edits, so that each has a hunk of its own."""
_DRAWS = 5
"""Tries for a diff that drifts, in a file that is parsed anyway."""
_ALIKE = 0.7
_SUITES = ("body", "handlers", "orelse", "finalbody", "cases")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PROBE = re.compile(r"print\('probe (\d+)'.*")
_WRAPPED = re.compile(r"(.*?)\['probe (\d+)', (.*)\]\[-1\]")


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the header of a compound one."""

    scope: str
    inside: tuple[str, ...]
    """The kinds of the compound statements around it in its scope."""
    node: ast.AST

    @cached_property
    def code(self) -> str:
        head = copy(self.node)
        for field in set(_SUITES).intersection(head._fields):
            setattr(head, field, [])
        return ast.unparse(head).strip()


@dataclass(frozen=True)
class Edit:
    kind: str
    """`insert` puts a call after a statement, `wrap` changes its value, `delete` removes it."""
    index: int
    """The statement's index in `statements` of the file."""


@dataclass(frozen=True)
class Sample:
    file: str
    edits: tuple[Edit, ...]
    old: str
    patched: str

    @property
    def diff(self) -> str:
        sides = self.old.splitlines(keepends=True), self.patched.splitlines(keepends=True)
        return "".join(unified_diff(*sides, f"a/{self.file}", f"b/{self.file}"))


@lru_cache(maxsize=64)
def statements(text: str) -> list[Statement]:
    return list(_flatten(ast.parse(text), "", ()))


def _flatten(parent: ast.AST, scope: str, inside: tuple[str, ...]) -> Iterator[Statement]:
    for field in _SUITES:
        for node in getattr(parent, field, ()):
            here = inside
            if not isinstance(parent, (ast.Module, *_DEFINITIONS)):
                here = (*inside, f"{type(parent).__name__}.{field}")
            yield Statement(scope, here, node)
            if isinstance(node, _DEFINITIONS):
                yield from _flatten(node, f"{scope}.{node.name}".lstrip("."), ())
            else:
                yield from _flatten(node, scope, here)


def text_of(target: Target, path: str) -> str:
    return (target.read(path) or b"").decode()


def drifting(old: Target, new: Target, seed: int, rng: random.Random) -> Iterator[Sample]:
    """Yield diffs on the old release that the new one lacks some hunk's lines for, without end."""
    paths = []
    for path in old.files("vllm"):
        if path.endswith(".py") and is_drawn(path, seed) and old.read(path) != new.read(path):
            paths.append(path)
    while True:
        path = rng.choice(paths)
        for _ in range(_DRAWS):
            sample = _draw(path, text_of(old, path), rng)
            if sample and not _fits(sample.diff, text_of(new, path)):
                yield sample
                break


def _fits(diff: str, text: str) -> bool:
    for hunk in re.split(r"^@@.*\n", diff, flags=re.M)[1:]:
        lines = [line[1:] for line in hunk.splitlines(keepends=True) if line[0] != "+"]
        if "\n" + "".join(lines) not in text:
            return False
    return True


def _draw(path: str, text: str, rng: random.Random) -> Sample | None:
    listed = statements(text)
    lines = text.splitlines(keepends=True)
    functions = set()
    choices = []
    for index, statement in enumerate(listed):
        if isinstance(statement.node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            functions.add(f"{statement.scope}.{statement.node.name}".lstrip("."))
        elif statement.scope in functions:
            choices += [Edit(kind, index) for kind in _kinds(listed, index, lines)]
    count = rng.choice(HUNKS)
    if len(choices) < count:
        return None
    edits = sorted(rng.sample(choices, count), key=lambda edit: edit.index)
    limit = len(lines) + _APART
    for number, edit in reversed(list(enumerate(edits))):
        node = listed[edit.index].node
        if node.end_lineno + _APART > limit:
            return None
        limit = node.lineno
        rows = slice(node.lineno - 1, node.end_lineno)
        lines[rows] = [_edited(edit.kind, number, node, lines[rows])]
    return Sample(path, tuple(edits), text, "".join(lines))


def _kinds(listed: list[Statement], index: int, lines: list[str]) -> list[str]:
    """Return the edits that can be made to a statement."""
    statement = listed[index]
    node = statement.node
    if not isinstance(node, (ast.Assign, ast.Return, ast.Expr)) or node.value is None:
        return []
    own = lines[node.lineno - 1 : node.end_lineno]
    if own[0][: node.col_offset].strip() or not "".join(own).isascii():
        return []
    if isinstance(node, ast.Expr):
        if not isinstance(node.value, ast.Call):
            return []
        before = listed[index - 1]
        if (before.scope, before.inside) == (statement.scope, statement.inside):
            return ["insert", "delete"]
        return ["insert"]
    kinds = []
    if not isinstance(node.value, (ast.Tuple, ast.Yield)):
        kinds.append("wrap")
    if isinstance(node, ast.Assign):
        kinds.append("insert")
    return kinds


def _edited(kind: str, number: int, node: ast.AST, lines: list[str]) -> str:
    text = "".join(lines)
    if kind == "delete":
        return ""
    if kind == "insert":
        reads = ""
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            reads = f", {node.targets[0].id}"
        return f'{text}{" " * node.col_offset}print("probe {number}"{reads})\n'
    value = node.value
    start = len("".join(lines[: value.lineno - node.lineno])) + value.col_offset
    end = len("".join(lines[: value.end_lineno - node.lineno])) + value.end_col_offset
    return f'{text[:start]}["probe {number}", {text[start:end]}][-1]{text[end:]}'


def only_context_changed(sample: Sample, text: str) -> bool:
    """Return whether each edited statement is in a file's new text, in its place and unchanged."""
    olds, news = statements(sample.old), statements(text)
    old_lines, new_lines = sample.old.split("\n"), text.split("\n")
    for edit in sample.edits:
        old = olds[edit.index]
        heir = _heirs(olds, old.scope, news, old.scope).get(edit.index)
        if heir is None or news[heir].inside != old.inside:
            return False
        was, now = old.node, news[heir].node
        if old_lines[was.lineno - 1 : was.end_lineno] != new_lines[now.lineno - 1 : now.end_lineno]:
            return False
    return True


def _heirs(olds: list[Statement], scope: str, news: list[Statement], now: str) -> dict[int, int]:
    """Pair the statements that a function had and has equally often, in their order."""
    had, has = defaultdict(list), defaultdict(list)
    for listed, name, indexes in ((olds, scope, had), (news, now, has)):
        for index, statement in enumerate(listed):
            if statement.scope == name:
                indexes[statement.code].append(index)
    heirs = {}
    for code, indexes in had.items():
        if len(indexes) == len(has[code]):
            heirs.update(zip(indexes, has[code], strict=True))
    return heirs


@dataclass(frozen=True)
class _Landing:
    """Where an edit was made in the new release. An insertion has the index that it follows."""

    file: str
    index: int
    scope: str
    inside: tuple[str, ...]


def fault_of(sample: Sample, old: Target, new: Target, result: Mapping[str, str]) -> str:
    """Return what is wrong with the files that carrying a diff gave, if anything."""
    landings: dict[int, _Landing] = {}
    deletions: list[_Landing] = []
    for file, text in result.items():
        try:
            fault = _read_edits(file, text_of(new, file), text, landings, deletions)
        except SyntaxError:
            return f"{file} does not parse"
        if fault:
            return fault
    for number, edit in enumerate(sample.edits):
        if edit.kind == "delete":
            found = [at for at in deletions if _is_its_place(sample, edit, at, old, new)]
            if found:
                deletions.remove(found[0])
            elif _is_still_there(sample, edit, new):
                return f"edit {number} is lost"
        elif number not in landings:
            return f"edit {number} is lost"
        elif not _is_its_place(sample, edit, landings[number], old, new):
            return f"edit {number} is astray in {landings[number].scope}"
    if deletions:
        return f"another statement of {deletions[0].scope} is deleted"
    return ""


def _read_edits(
    file: str, before: str, after: str, landings: dict[int, _Landing], deletions: list[_Landing]
) -> str:
    """Collect the edits that a file has got. Return any other difference as a fault."""
    news = statements(before)
    plain = []
    marks = []
    for statement in statements(after):
        code = statement.code
        if probe := _PROBE.fullmatch(code):
            marks.append((int(probe[1]), len(plain) - 1, statement))
            continue
        if wrapped := _WRAPPED.fullmatch(code):
            marks.append((int(wrapped[2]), len(plain), statement))
            code = ast.unparse(ast.parse(wrapped[1] + wrapped[3]))
        plain.append((statement.scope, statement.inside, code))
    keys = [(statement.scope, statement.inside, statement.code) for statement in news]
    kept = []
    for tag, start, stop, _, _ in SequenceMatcher(None, keys, plain, autojunk=False).get_opcodes():
        if tag == "equal":
            kept += range(start, stop)
        elif tag == "delete":
            deletions += [_Landing(file, at, *keys[at][:2]) for at in range(start, stop)]
        else:
            return f"upstream's code in {file} is changed"
    for number, at, statement in marks:
        if number in landings:
            return f"edit {number} is made twice"
        landings[number] = _Landing(file, kept[at], statement.scope, statement.inside)
    return ""


def _is_still_there(sample: Sample, edit: Edit, new: Target) -> bool:
    olds = statements(sample.old)
    scope = olds[edit.index].scope
    return edit.index in _heirs(olds, scope, statements(text_of(new, sample.file)), scope)


def _is_its_place(sample: Sample, edit: Edit, at: _Landing, old: Target, new: Target) -> bool:
    """Return whether an edit is at its statement or, if that changed, where that was."""
    olds, news = statements(sample.old), statements(text_of(new, at.file))
    own = olds[edit.index]
    if (at.file, at.scope) != (sample.file, own.scope):
        # It may go to another function only with code that has left its own and is new there.
        there = [s.code for s in statements(text_of(old, at.file)) if s.scope == at.scope]
        if _is_still_there(sample, edit, new) or news[at.index].code in there:
            return False
    heirs = _heirs(olds, own.scope, news, at.scope)
    above = [new_at for old_at, new_at in sorted(heirs.items()) if old_at < edit.index]
    below = [new_at for old_at, new_at in sorted(heirs.items()) if old_at > edit.index]
    if edit.index in heirs:
        heir = heirs[edit.index]
        if at.index == heir and at.inside == news[heir].inside:
            return True
        # Lines between two statements belong to the second as much as to the first.
        is_before_next = heirs.get(edit.index + 1) == at.index + 1 and heir <= at.index
        return edit.kind == "insert" and is_before_next and at.inside == own.inside
    if edit.kind != "insert" and at.index in heirs.values():
        return False
    if at.index == _likest(own, news, at.scope, heirs):
        return True
    if not heirs and at.scope != own.scope:
        return False
    return all(index <= at.index for index in above[-1:]) and all(at.index < i for i in below[:1])


def _likest(own: Statement, news: list[Statement], scope: str, heirs: dict[int, int]) -> int | None:
    """Return the index of the new statement that a changed one has plainly become, if any."""
    scores = {}
    for index, statement in enumerate(news):
        if statement.scope == scope and index not in heirs.values():
            scores[index] = SequenceMatcher(None, own.code, statement.code, autojunk=False).ratio()
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < _ALIKE:
        return None
    return best
