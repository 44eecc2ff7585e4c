"""Merge a patch into a target's files for a person to finish, with git's conflict markers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from patcher.drift.homes import Homes, source_of
from patcher.drift.merge import Conflict, merge
from patcher.drift.three_way import LineChange, bare_lines, changes_between, with_changes
from patcher.engine.target import Target
from patcher.syntax.differences import code_differences
from patcher.syntax.text import decode, split_lines

_MARKER = re.compile(r"(<{7}|\|{7}|>{7})( |\r?$)")
"""A line of `=` alone is no marker, since it may underline a heading."""


@dataclass(frozen=True)
class Labels:
    """The names that the markers give the three sides."""

    target: str
    base: str
    patch: str


@dataclass(frozen=True)
class MarkedConflict:
    file: str
    line: int
    """The line of its first marker."""
    reason: str


@dataclass(frozen=True)
class MergedFiles:
    files: Mapping[str, bytes | None]
    """The files to lay over the target. None stands for no file."""
    conflicts: Sequence[MarkedConflict]
    base: str = ""
    """The location of the base, if one was needed."""


@dataclass(frozen=True)
class FileMerge:
    """What the changes that a patch makes to one file of a base come to in a target."""

    carried: Mapping[str, Mapping[LineChange, LineChange]]
    undoing: Mapping[str, Sequence[LineChange]]
    """As in `Merge`, by the target's file."""
    conflicts: Sequence[Conflict]


def merge_file(homes: Homes, changes: Sequence[LineChange]) -> FileMerge:
    """Merge each change into the file that has its code now."""
    carried, undoing = {}, {}
    conflicts = []
    for path, changes_here in homes.by_file(changes).items():
        merged = merge(homes.old, changes_here, homes.source(path))
        carried[path], undoing[path] = merged.carried, merged.undoing
        for conflict in merged.conflicts:
            reason = conflict.reason
            if path != homes.old.path:
                reason = f"upstream moved this code here from {homes.old.path}; {reason}"
            elif homes.is_deleted:
                reason = homes.fate()
            conflicts.append(replace(conflict, reason=reason))
    return FileMerge(carried, undoing, conflicts)


def merge_files(
    base: Target,
    patched: Target,
    target: Target,
    paths: Iterable[str],
    labels: Labels,
    merge_one: Callable[[Homes, Sequence[LineChange]], FileMerge] = merge_file,
) -> MergedFiles:
    """Return the target's files with what merges of a patch, and the rest between markers.

    `patched` is the base with the patch, and `paths` are the files that the patch changes there.
    """
    files: dict[str, bytes | None] = {}
    carried: dict[str, list[tuple[LineChange, LineChange]]] = defaultdict(list)
    conflicts: dict[str, list[Conflict]] = defaultdict(list)
    for path in sorted(paths):
        was, ours, theirs = base.read(path), patched.read(path), target.read(path)
        if ours in (was, theirs):
            continue
        if theirs == was:
            files[path] = ours
        elif was is None or ours is None:
            conflicts[path] += whole_file_conflicts(path, base, patched, target)
        else:
            homes = Homes(path, base, target)
            own = changes_between(bare_lines(homes.old), bare_lines(source_of(patched, path)))
            merged = merge_one(homes, own)
            for home, placed in merged.carried.items():
                carried[home] += placed.items()
            for conflict in merged.conflicts:
                conflicts[conflict.file].append(conflict)

    marked = []
    for path in sorted(carried.keys() | conflicts.keys()):
        source = source_of(target, path)
        blocks = [
            (each.change, _between_markers(each, labels)) for each in _joined(conflicts[path])
        ]
        in_order_of_base = [placed for _, placed in sorted(carried[path] + blocks)]
        lines = with_changes(bare_lines(source), in_order_of_base)
        _, codec = decode(path, target.read(path) or b"")
        files[path] = codec.encode([line + source.newline for line in lines])
        opening = f"<<<<<<< {labels.target}: "
        for number, line in enumerate(lines, 1):
            if line.startswith(opening):
                marked.append(MarkedConflict(path, number, line.removeprefix(opening)))
    return MergedFiles(files, marked, base.location)


def first_marker(text: str) -> int | None:
    """Return the number of the first line that is a conflict marker, if there is one."""
    for number, line in enumerate(split_lines(text), 1):
        if _MARKER.match(line):
            return number
    return None


def whole_file_conflicts(
    path: str, base: Target, patched: Target, target: Target
) -> Iterator[Conflict]:
    """Yield the conflicts of a file that the patch deletes or adds, and that upstream changed."""
    was, ours, theirs = (tuple(bare_lines(source_of(t, path))) for t in (base, patched, target))
    whole = LineChange(0, len(was), ours)
    if patched.read(path) is None:
        reason = "the patch deletes this file, which upstream has changed"
        yield Conflict(path, whole, reason, 0, 0, was, (), theirs)
        return
    for our_rows, their_rows in code_differences(ours, theirs):
        our_lines = ours[our_rows.start : our_rows.stop]
        their_lines = theirs[their_rows.start : their_rows.stop]
        reason = "upstream has added a file of this name too"
        yield Conflict(path, whole, reason, 0, their_rows.start, (), our_lines, their_lines)


def _joined(conflicts: Iterable[Conflict]) -> list[Conflict]:
    """Return a file's conflicts, with those that are about the same lines as one."""
    joined: list[Conflict] = []
    for conflict in sorted(conflicts, key=lambda c: (c.row, c.base_row, len(c.theirs))):
        if joined and _share_lines(joined[-1], conflict):
            conflict = _as_one(joined.pop(), conflict)
        joined.append(conflict)
    return joined


def _share_lines(above: Conflict, below: Conflict) -> bool:
    if below.row < above.row + len(above.theirs):
        return True
    return below.row == above.row and below.base_row < above.base_row + len(above.base)


def _as_one(above: Conflict, below: Conflict) -> Conflict:
    """Return one conflict for two whose lines overlap. It has the changes of both."""
    theirs = above.theirs + below.theirs[above.row + len(above.theirs) - below.row :]
    # Each line of the base that both have counts once. Those at the end of `above` are unchanged.
    repeated = max(above.base_row + len(above.base) - below.base_row, 0)
    base = above.base + below.base[repeated:]
    unchanged_end = max(above.base_row + len(above.base) - below.change.start, 0)
    ours = above.ours[: len(above.ours) - unchanged_end]
    ours += below.ours[min(repeated, below.change.start - below.base_row) :]
    return replace(above, change=below.change, base=base, ours=ours, theirs=theirs)


def _between_markers(conflict: Conflict, labels: Labels) -> LineChange:
    lines = (
        f"<<<<<<< {labels.target}: {conflict.reason}",
        *conflict.theirs,
        f"||||||| {labels.base}",
        *conflict.base,
        "=======",
        *conflict.ours,
        f">>>>>>> {labels.patch}",
    )
    return LineChange(conflict.row, conflict.row + len(conflict.theirs), lines)
