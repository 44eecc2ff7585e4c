"""Show a patch in a target where no base is known, and so nothing that misses can be merged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from patcher.authoring.old_patch import text_of
from patcher.authoring.snapshot import drafted
from patcher.drift.homes import source_of
from patcher.drift.markers import MarkedConflict, MergedFiles
from patcher.engine.outcome import Kind, Match
from patcher.engine.plan import Plan
from patcher.registry.patch import EditShape, FileDiff, Hunk, WholeFile
from patcher.syntax.differences import exact_differences, shared
from patcher.syntax.pattern import Pattern
from patcher.syntax.sites import find_scope
from patcher.syntax.source import Source
from patcher.syntax.text import decode, is_python, split_lines, without_ends

_SLACK = 10
"""By how many lines upstream may have stretched the code of a hunk, at either end."""


@dataclass(frozen=True)
class _Miss:
    """A part of a patch that does not fit, and the rows that look most like its place."""

    rows: range
    old: Sequence[str]
    new: Sequence[str]
    reason: str


def rough_merge(planned: Plan, label: str) -> MergedFiles:
    """Return the files with each part that fits, and each other part between conflict markers.

    `planned` has the patch alone, and `label` names its target.
    """
    outcome = planned.outcomes[0]
    start = drafted(planned)
    by_file = defaultdict(list)
    for problem in outcome.problems:
        if problem.kind is Kind.MISS and problem.match:
            by_file[problem.match.file].append(problem.match)
    files = dict(start.replaced)
    conflicts = []
    for path, matches in sorted(by_file.items()):
        source = source_of(start, path)
        old_lines = without_ends(source.lines)
        misses = [miss for match in matches for miss in _misses(match, source)]
        lines: list[str] = []
        row = 0
        for miss in sorted(misses, key=lambda miss: miss.rows.start):
            first, stop = max(miss.rows.start, row), max(miss.rows.stop, row)
            above, (theirs, old, new), below = _trimmed(old_lines[first:stop], miss.old, miss.new)
            lines += [*old_lines[row:first], *above]
            reason = miss.reason
            if start.read(path) is None:
                reason = "upstream has no such file"
            conflicts.append(MarkedConflict(path, len(lines) + 1, reason))
            lines += [f"<<<<<<< {label}: {reason}", *theirs, "||||||| what the patch expects", *old]
            lines += ["=======", *new, f">>>>>>> {outcome.id}", *below]
            row = stop
        lines += old_lines[row:]
        _, codec = decode(path, start.read(path) or b"")
        files[path] = codec.encode([line + source.newline for line in lines])
    return MergedFiles(files, conflicts)


def _misses(match: Match, source: Source) -> Iterator[_Miss]:
    part = match.part
    everything = range(len(source.lines))
    if isinstance(part, WholeFile):
        content, _ = decode(part.file, part.content)
        yield _Miss(everything, (), without_ends(content), "the patch replaces another file")
    elif isinstance(part, FileDiff) and part.kind == "change":
        for hunk in [match.hunk] if match.hunk else part.hunks:
            rows = _likeliest_rows(hunk, without_ends(source.lines))
            yield _Miss(rows, hunk.old, hunk.new, "this hunk does not fit; its place is a guess")
    elif isinstance(part, FileDiff):
        old = [line for hunk in part.hunks for line in hunk.old]
        new = [line for hunk in part.hunks for line in hunk.new]
        yield _Miss(everything, old, new, match.message or f"the patch cannot {part.kind} this")
    else:
        yield _missed_edit(match, source)


def _missed_edit(match: Match, source: Source) -> _Miss:
    """Return an edit as it is written, to stand above its scope."""
    row = 0
    if match.scope and is_python(source.path) and source.parses:
        for place in find_scope(source, match.scope)[:1]:
            row = source.rows(place.node).start
    old: list[str] = []
    new: list[str] = []
    if isinstance(shape := match.shape, EditShape):
        if isinstance(shape.anchor, Pattern | str):
            old = without_ends(split_lines(text_of(shape.anchor)))
        code = without_ends(split_lines(text_of(shape.code)))
        imports = [pattern.text for pattern in shape.imports]
        new = imports + {"before": code + old, "after": old + code}.get(shape.action, code)
    reason = f"`{match.edit}` does not fit in {match.scope or 'this file'}; make it by hand"
    return _Miss(range(row, row), old, new, reason)


def _likeliest_rows(hunk: Hunk, lines: Sequence[str]) -> range:
    """Return the rows that share the most with a hunk's old lines. A rare line counts most."""
    rows_of = defaultdict(list)
    for row, line in enumerate(lines):
        if line.strip():
            rows_of[line].append(row)
    votes: dict[int, float] = defaultdict(float)
    for index, line in enumerate(hunk.old):
        for row in rows_of.get(line, ()):
            votes[row - index] += 1 / len(rows_of[line])
    if not votes:
        row = min(hunk.row, len(lines))
        return range(row, row)
    best = max(votes, key=lambda row: (votes[row], -abs(row - hunk.row)))
    start = max(best - _SLACK, 0)
    window = lines[start : best + len(hunk.old) + _SLACK]
    common = []
    for old_rows, rows in shared(exact_differences(hunk.old, window), len(hunk.old)):
        if "".join(window[rows.start : rows.stop]).strip():
            common.append((old_rows, rows))
    if not common:
        return range(start, start)
    (first_old, first), (last_old, last) = common[0], common[-1]
    stop = start + last.stop + len(hunk.old) - last_old.stop
    return range(max(start + first.start - first_old.start, 0), min(stop, len(lines)))


def _trimmed(
    *sides: Sequence[str],
) -> tuple[Sequence[str], list[Sequence[str]], Sequence[str]]:
    """Return the lines with which all sides start, the rest of each, and those that end all."""
    above = _shared_start(sides)
    rests = [side[len(above) :] for side in sides]
    below = _shared_start([rest[::-1] for rest in rests])[::-1]
    return above, [rest[: len(rest) - len(below)] for rest in rests], below


def _shared_start(sides: Sequence[Sequence[str]]) -> list[str]:
    alike = takewhile(lambda lines: len(set(lines)) == 1, zip(*sides, strict=False))
    return [lines[0] for lines in alike]
