"""Carry a diff over to a target: by a three-way merge, and by anchors where that conflicts."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from patcher.authoring.diff_rewrite import NewHunks
from patcher.authoring.pattern_edits import pattern_edits
from patcher.authoring.rebase_anchors import rebase_anchors
from patcher.authoring.snapshot import result_of
from patcher.authoring.stack import Stack
from patcher.authoring.toml_text import toml_table
from patcher.authoring.trial import Trial
from patcher.drift.branches import Branch, branch_at, is_in_same_brackets, is_same_branch
from patcher.drift.likeness import align, overlap
from patcher.drift.merge import Conflict, conflict_of, merge
from patcher.drift.overwrites import overwritten
from patcher.drift.scopes import defined
from patcher.drift.search import is_called
from patcher.drift.three_way import LineChange, bare_lines, changes_between, with_changes
from patcher.engine.inventory import Inventory
from patcher.engine.match import match_shape
from patcher.engine.plan import plan
from patcher.engine.target import Target
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.patch import Edit, Patch, Selection, Shape
from patcher.registry.textfile import FORMAT
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, decode, is_python
from patcher.syntax.tree import SUITES, same

_Statement = ast.stmt | ast.ExceptHandler
_SAME_HUNK = 6
"""Changes with no more rows than this between them are in one hunk."""
_SAME_STATEMENT = 0.6
_SAME_FILE = 0.6
"""A new file that shares this much of its lines with one that is gone is what that became."""


@dataclass
class CarriedDiff:
    hunks: list[NewHunks] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)


class DiffOnBase:
    """A patch's diff with the base that it fits, which together say what the diff means."""

    def __init__(self, patch: Patch, base: Target) -> None:
        """`base` has the files as the patch finds them."""
        self.base = base
        # The diff's new code may need the patch's other parts, so it is planned with no check.
        diff_alone = Patch(patch.id, patch.path, diffs=patch.diffs, root="")
        self.patched = result_of(plan(Inventory(base), Selection((diff_alone,)), lambda _: ()))
        self.kinds = {diff.file: diff.kind for diff in patch.diffs}

    def is_in(self, files: Mapping[str, bytes | None]) -> bool:
        """Return whether the files of a release have every change that the diff makes."""
        if not self.patched.replaced:
            return False
        for path in self.kinds:
            data = files.get(path)
            if data == self.patched.read(path):
                continue
            if data is None or self.kinds[path] != "change":
                return False
            merged = merge(_source(self.base, path), self._changes(path), _decoded(path, data))
            if merged.carried or merged.conflicts:
                return False
        return True

    def carry(self, target: Target, failing: Iterable[str]) -> CarriedDiff:
        """Return the new hunks of the failing files on a target, and any conflicts."""
        carried = CarriedDiff()
        changes: dict[str, list[LineChange]] = defaultdict(list)
        came_from: dict[str, str] = {}
        files = [file for file in dict.fromkeys(failing) if self.kinds.get(file) == "change"]
        for file in files:  # The list grows where code has moved into another file of the diff.
            for path, placed in self._carry_file(file, target, carried).items():
                carried.conflicts += self._overwrites(file, placed, _source(target, path))
                changes[path] += placed
                came_from.setdefault(path, file)
                if self.kinds.get(path) == "change":
                    came_from[path] = path
                    if path not in files:
                        files.append(path)
        for path, placed in changes.items():
            old = bare_lines(_source(target, path))
            carried.hunks.append(NewHunks(came_from[path], path, old, with_changes(old, placed)))
        for file in files:
            if not any(hunks.was == file for hunks in carried.hunks):
                carried.hunks.append(NewHunks(file, file, (), ()))
        return carried

    def _changes(self, path: str) -> list[LineChange]:
        old, new = _source(self.base, path), _source(self.patched, path)
        return changes_between(bare_lines(old), bare_lines(new))

    def _carry_file(
        self, file: str, target: Target, carried: CarriedDiff
    ) -> dict[str, list[LineChange]]:
        """Return one file's changes on the target's rows, by the file that each belongs in now."""
        old = _source(self.base, file)
        new = _source(target, self._heir_of(old, target))
        changes = self._changes(file)
        merged = merge(old, changes, new)
        if merged.carried and not merged.conflicts:
            return {new.path: list(merged.carried.values())}
        if not merged.conflicts:
            # Upstream has all of it. With the target's context, the hunks then read as upstream.
            lines = bare_lines(new)
            if merged.undoing:
                undone = with_changes(lines, merged.undoing)
                carried.hunks.append(NewHunks(file, new.path, undone, lines))
            return {}

        conflicting = [conflict.change for conflict in merged.conflicts]
        wanted = [change for change in changes if change in conflicting or change in merged.carried]
        if is_python(file) and not any(conflict.may_be_fix for conflict in merged.conflicts):
            for some in dict.fromkeys([_hunks_with(conflicting, wanted), tuple(wanted)]):
                placed = self._by_anchors(old, some, target)
                if placed:
                    placed[new.path] += [merged.carried[c] for c in wanted if c not in some]
                    if not any(map(_overlap, placed.values())):
                        return {path: found for path, found in placed.items() if found}
        carried.conflicts += merged.conflicts
        return {}

    def _overwrites(
        self, file: str, placed: Sequence[LineChange], new: Source
    ) -> Iterator[Conflict]:
        """Yield a conflict for each value that the carried changes set and upstream then drops."""
        for code, name in overwritten(_changed(new, placed)):
            if code in new.text or (code, name) in overwritten(_source(self.patched, file)):
                continue
            changes = self._changes(file)
            own = max(changes, key=lambda change: _shared_characters(change, code))
            reason = f"upstream now sets `{name}` again in the next statement"
            yield conflict_of(_source(self.base, file), own, new, reason)

    def _heir_of(self, old: Source, target: Target) -> str:
        """Return the path that a file has in the target, where upstream may have renamed it."""
        if target.read(old.path) is not None or not is_python(old.path):
            return old.path
        package = old.path.partition("/")[0]
        lines = set(map(str.strip, old.lines))
        heirs = []
        for path in filter(is_python, set(target.files(package)) - set(self.base.files(package))):
            if overlap(lines, set(map(str.strip, _source(target, path).lines))) >= _SAME_FILE:
                heirs.append(path)
        if len(heirs) == 1:
            return heirs[0]
        return old.path

    def _by_anchors(
        self, old: Source, changes: Sequence[LineChange], target: Target
    ) -> dict[str, list[LineChange]]:
        """Say some changes as edits, rebase those, and return what they do to the target."""
        new = _changed(old, changes)
        try:
            edits = pattern_edits(Trial(old, new, needs_evidence=False))
        except SyntaxError:  # The changes are whole only with those of another hunk.
            return {}
        if not edits:
            return {}
        toml = toml_table("", {"format": FORMAT})
        for keys in edits:
            toml += toml_table("[[edit]]", {"file": old.path, **keys})
        patch = parse_patch(toml, Path("anchors", PATCH_FILE), package=target.package, files={})
        stack = Stack(patch)
        rebased = rebase_anchors(stack, toml, stack.plan(target), stack.plan(self.base))
        if not rebased.plan.ok:
            return {}
        for edit in rebased.stack.patch.edits:
            if not _keeps_its_statement(edit, old, target):
                return {}
        result = result_of(rebased.plan)
        placed: dict[str, list[LineChange]] = defaultdict(list)
        kept_comments = set()
        for path in result.replaced:
            before, after = _source(target, path), _source(result, path)
            placed[path] = changes_between(bare_lines(before), bare_lines(after))
            kept_comments |= _comments(after)
        if _comments(new) - _comments(old) - kept_comments:
            return {}
        return placed


def _keeps_its_statement(edit: Edit, old: Source, target: Target) -> bool:
    """Return whether an edit's site on the target is in what its statement has become.

    An anchor may be a small part of a statement, but the diff that it stands for quotes all of it,
    and was written for one branch.
    """
    first = edit.shapes[0]
    for old_row, was in _statements_at(first, old):
        for shape in edit.shapes:
            new = _source(target, shape.file)
            for new_row, now in _statements_at(shape, new):
                if is_called(first, old) != is_called(shape, new):
                    return False
                old_branch, new_branch = _branch_of(was, old), _branch_of(now, new)
                if not is_same_branch(old_branch, new_branch):
                    return False
                if not is_in_same_brackets(old_branch, old_row, new_branch, new_row):
                    return False
                aligned = align(was, now, SUITES)
                if not aligned.differences:
                    continue
                if aligned.likeness < _SAME_STATEMENT:
                    return False
                for scope in defined(old, first.scope):
                    if any(same(now, node) for node in ast.walk(scope)):
                        return False
    return True


def _branch_of(statement: _Statement, source: Source) -> Branch:
    return branch_at(source, statement.lineno - 1, statement.col_offset)


def _statements_at(shape: Shape, source: Source) -> Iterator[tuple[int, _Statement]]:
    """Yield the last row and the innermost statement of each site of a pattern."""
    if not isinstance(shape.anchor, Pattern):
        return
    for site in match_shape("", shape, source).sites:
        assert site.place
        for place in site.place.upwards():
            if isinstance(place.node, _Statement):
                yield source.row(site.end - 1), place.node
                break


def _source(target: Target, path: str) -> Source:
    return _decoded(path, target.read(path) or b"")


def _decoded(path: str, data: bytes) -> Source:
    lines, _ = decode(path, data)
    return Source(path, lines)


def _changed(source: Source, changes: Sequence[LineChange]) -> Source:
    return Source(source.path, [f"{line}\n" for line in with_changes(bare_lines(source), changes)])


def _shared_characters(change: LineChange, code: str) -> int:
    """Return how much of some code is written in a change's new lines."""
    return sum(len(line) for line in map(str.strip, change.lines) if line in code)


def _hunks_with(
    some: Sequence[LineChange], changes: Sequence[LineChange]
) -> tuple[LineChange, ...]:
    """Return the changes that are in one hunk with any of `some`."""
    hunks: list[list[LineChange]] = []
    for change in changes:
        if not hunks or change.start - hunks[-1][-1].stop > _SAME_HUNK:
            hunks.append([])
        hunks[-1].append(change)
    found = []
    for hunk in hunks:
        if any(change in some for change in hunk):
            found += hunk
    return tuple(found)


def _overlap(changes: Sequence[LineChange]) -> bool:
    in_order = sorted(changes, key=lambda change: (change.start, change.stop))
    return any(b.start < a.stop or b.stop == a.start for a, b in pairwise(in_order))


def _comments(source: Source) -> set[str]:
    found = re.finditer(f"{COMMENT}+", source.masked)
    return {source.text[comment.start() : comment.end()].rstrip() for comment in found}
