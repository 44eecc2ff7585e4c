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
from patcher.authoring.snapshot import Snapshot, result_of
from patcher.authoring.stack import unchecked_plan
from patcher.authoring.toml_text import toml_table
from patcher.authoring.trial import Trial
from patcher.drift.branches import Branch, branch_at, is_in_same_brackets, is_same_branch
from patcher.drift.homes import Homes, source_of
from patcher.drift.likeness import align
from patcher.drift.markers import FileMerge, merge_file, whole_file_conflicts
from patcher.drift.merge import Conflict, conflict_of, merge
from patcher.drift.overwrites import overwritten
from patcher.drift.scopes import defined
from patcher.drift.search import is_called
from patcher.drift.three_way import LineChange, bare_lines, changes_between, with_changes
from patcher.engine.match import match_shape
from patcher.engine.outcome import Fit
from patcher.engine.plan import Plan
from patcher.engine.target import Target
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.patch import Edit, Patch, Shape
from patcher.registry.textfile import FORMAT
from patcher.syntax.pattern import Pattern
from patcher.syntax.source import Source
from patcher.syntax.text import COMMENT, is_python
from patcher.syntax.tree import SUITES, same

_Statement = ast.stmt | ast.ExceptHandler
_SAME_HUNK = 6
"""Changes with no more rows than this between them are in one hunk."""
_SAME_STATEMENT = 0.6
_MOST_ANCHORED = 8
"""Up to this many changes are given anchors all together, if those of one hunk do not do."""


@dataclass
class CarriedDiff:
    hunks: list[NewHunks] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)


class DiffOnBase:
    """A patch's diff with the base that it fits, which together say what the diff means."""

    def __init__(self, on_base: Plan) -> None:
        """`on_base` is the patch's own plan, on the files as it finds them."""
        patch = on_base.selection.selected[0]
        self.base = on_base.target
        self.path = on_base.as_loaded[patch.id].diff_path or patch.path
        """The file of the text that fits the base, which may be an older one."""
        self.kinds = {diff.file: diff.kind for diff in patch.diffs}
        if patch.edits or patch.files or patch.helpers:
            diff_alone = Patch(patch.id, patch.path, diffs=patch.diffs, root="")
            on_base = unchecked_plan(self.base, diff_alone)
        self.patched = result_of(on_base)

    def is_in(self, files: Mapping[str, bytes | None]) -> bool:
        """Return whether the files of a release have every change that the diff makes."""
        if not self.patched.replaced:
            return False
        release = Snapshot(self.base, {path: files.get(path) for path in self.kinds})
        differing = [path for path in self.kinds if release.read(path) != self.patched.read(path)]
        if not all(self._may_be_in(release, path) for path in differing):
            return False
        for path in differing:
            old, new = source_of(self.base, path), source_of(release, path)
            merged = merge(old, self._changes(path), new)
            if merged.carried or merged.conflicts:
                return False
        return True

    def _may_be_in(self, release: Target, path: str) -> bool:
        """Return whether a file has every line that the diff gives it. That is quick to see."""
        if release.read(path) is None or self.kinds[path] != "change":
            return False
        old, ours, theirs = (
            set(map(str.strip, source_of(side, path).lines))
            for side in (self.base, self.patched, release)
        )
        return ours - old <= theirs

    def carry(self, target: Target, failing: Iterable[str]) -> CarriedDiff:
        """Return the new hunks of the failing files on a target, and any conflicts."""
        carried = CarriedDiff()
        changes: dict[str, list[LineChange]] = defaultdict(list)
        undoing: dict[str, list[LineChange]] = defaultdict(list)
        came_from: dict[str, str] = {}
        failing = list(dict.fromkeys(failing))
        files = [file for file in failing if self.kinds.get(file) == "change"]
        for file in files:  # The list grows where code has moved into another file of the diff.
            # Anchors are slow, and cannot save a diff that has a conflict in another file.
            merge_one = merge_file if carried.conflicts else merge_with_anchors
            merged = merge_one(Homes(file, self.base, target), self._changes(file))
            carried.conflicts += merged.conflicts
            for path in dict.fromkeys([*merged.carried, *merged.undoing]):
                changes[path] += merged.carried.get(path, {}).values()
                undoing[path] += merged.undoing.get(path, ())
                came_from.setdefault(path, file)
                if self.kinds.get(path) == "change":
                    came_from[path] = path
                    if path not in files:
                        files.append(path)
        for file in failing:
            if self.kinds.get(file) in ("add", "delete") and target.read(file) is not None:
                carried.conflicts += whole_file_conflicts(file, self.base, self.patched, target)
        for path, placed in changes.items():
            lines = bare_lines(source_of(target, path))
            # A change that upstream has made stays in the diff, since older releases need it.
            # There it reads as upstream, unless it would share a hunk with one that goes in.
            kept = [undo for undo in undoing[path] if not _is_near(undo, placed)]
            old, new = with_changes(lines, kept), with_changes(lines, placed)
            carried.hunks.append(NewHunks(came_from[path], path, old, new))
        for file in files:
            if not any(hunks.was == file for hunks in carried.hunks):
                carried.hunks.append(NewHunks(file, file, (), ()))
        return carried

    def _changes(self, path: str) -> list[LineChange]:
        old, new = source_of(self.base, path), source_of(self.patched, path)
        return changes_between(bare_lines(old), bare_lines(new))


def merge_with_anchors(homes: Homes, changes: Sequence[LineChange]) -> FileMerge:
    """Merge one file's changes into a target, and let anchors place those that conflict."""
    merged = merge_file(homes, changes)
    best = _with_conflicts_anchored(homes, changes, merged) or merged
    lost = {conflict.change: conflict for conflict in _overwritten(homes, changes, best)}
    if not lost:
        return best
    carried = {
        path: {own: new for own, new in placed.items() if own not in lost}
        for path, placed in merged.carried.items()
    }
    conflicts = {conflict.change: conflict for conflict in merged.conflicts} | lost
    return FileMerge(carried, merged.undoing, list(conflicts.values()))


def _with_conflicts_anchored(
    homes: Homes, changes: Sequence[LineChange], merged: FileMerge
) -> FileMerge | None:
    """Return a merge with no conflicts, if anchors find a place for each one's change."""
    if not merged.conflicts or not is_python(homes.old.path) or homes.is_lost:
        return None
    if any(conflict.may_be_fix for conflict in merged.conflicts):
        return None
    conflicting = [conflict.change for conflict in merged.conflicts]
    placeable = set(conflicting).union(*merged.carried.values())
    wanted = [change for change in changes if change in placeable]
    tries = [_hunks_with(conflicting, wanted)]
    if len(wanted) <= _MOST_ANCHORED:
        tries.append(tuple(wanted))
    for some in dict.fromkeys(tries):
        carried: dict[str, dict[LineChange, LineChange]] = defaultdict(dict)
        for path, placed in _by_anchors(homes, some).items():
            carried[path] = {change: change for change in placed}
        if not carried:
            continue
        for path, by_change in merged.carried.items():
            carried[path] |= {own: new for own, new in by_change.items() if own not in some}
        if not any(_overlap(list(placed.values())) for placed in carried.values()):
            return FileMerge(carried, merged.undoing, ())
    return None


def _overwritten(
    homes: Homes, changes: Sequence[LineChange], merged: FileMerge
) -> Iterator[Conflict]:
    """Yield a conflict for each value that the carried changes set and upstream then drops."""
    for path, placed in merged.carried.items():
        if not placed:
            continue
        new = homes.source(path)
        for code, name in overwritten(_changed(new, list(placed.values()))):
            if code in new.text or (code, name) in overwritten(_changed(homes.old, changes)):
                continue
            own = max(changes, key=lambda change: _shared_characters(change, code))
            reason = f"upstream now sets `{name}` again in the next statement"
            yield conflict_of(homes.old, own, new, reason)


def _by_anchors(homes: Homes, changes: Sequence[LineChange]) -> dict[str, list[LineChange]]:
    """Say some changes as edits, rebase those, and return what they do to the target."""
    old, target = homes.old, homes.target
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
    on_target, on_base = (unchecked_plan(side, patch) for side in (target, homes.base))
    rebased = rebase_anchors(patch, toml, on_target, on_base)
    if not rebased.plan.ok or not _is_all_to_go_in(rebased.plan):
        return {}
    if not all(_keeps_its_statement(edit, old, target) for edit in rebased.patch.edits):
        return {}
    result = result_of(rebased.plan)
    placed = {}
    kept_comments = set()
    for path in result.replaced:
        before, after = homes.source(path), source_of(result, path)
        placed[path] = changes_between(bare_lines(before), bare_lines(after))
        kept_comments |= _comments(after)
    if _comments(new) - _comments(old) - kept_comments:
        return {}
    return placed


def _is_all_to_go_in(made: Plan) -> bool:
    """Return whether each edit has its site. One that seems upstream would be dropped unseen."""
    return all(match.fit is Fit.SITES for match in made.outcomes[0].matches)


def _keeps_its_statement(edit: Edit, old: Source, target: Target) -> bool:
    """Return whether an edit's site on the target is in what its statement has become.

    An anchor may be a small part of a statement, but the diff that it stands for quotes all of it,
    and was written for one branch.
    """
    first = edit.shapes[0]
    for old_row, was in _statements_at(first, old):
        for shape in edit.shapes:
            new = source_of(target, shape.file)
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


def _is_near(change: LineChange, others: Sequence[LineChange]) -> bool:
    """Return whether a change would be in one hunk with any of some others."""
    gaps = (max(other.start - change.stop, change.start - other.stop) for other in others)
    return any(gap <= _SAME_HUNK for gap in gaps)


def _overlap(changes: Sequence[LineChange]) -> bool:
    in_order = sorted(changes, key=lambda change: (change.start, change.stop))
    return any(b.start < a.stop or b.stop == a.start for a, b in pairwise(in_order))


def _comments(source: Source) -> set[str]:
    found = re.finditer(f"{COMMENT}+", source.masked)
    return {source.text[comment.start() : comment.end()].rstrip() for comment in found}
