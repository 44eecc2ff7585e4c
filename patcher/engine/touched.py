"""The code that a patch changes or, where it does not fit, that it was meant to change."""

from collections import Counter
from collections.abc import Iterator

from patcher.engine.hunks import pieces
from patcher.engine.outcome import Fit, Match, Outcome, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import (
    Subject,
    code_at,
    code_named_at,
    fact,
    is_in_function,
    whole_file,
)
from patcher.registry.patch import Hunk
from patcher.syntax.sites import find_scope
from patcher.syntax.source import Source


def touched_code(
    plan: Plan, outcome: Outcome, problem: Problem | None = None
) -> tuple[Subject, ...]:
    """Return the definitions that a patch touches, or only those in a problem's part or file."""
    matches = outcome.matches
    if problem and problem.part:
        matches = [match for match in matches if match.part is problem.part] or matches
    if problem and problem.file:
        matches = [match for match in matches if match.file == problem.file] or matches
    subjects: list[Subject] = []
    for path in sorted({match.file for match in matches}):
        source = plan.matched_source(outcome.id, path)
        for match in matches:
            if match.file == path:
                subjects += code_of(match, source, plan)
    return tuple(subjects)


def code_of(match: Match, source: Source, plan: Plan) -> tuple[Subject, ...]:
    """Return the definitions that one part touches, in the source that it was matched on."""
    if match.lacks_scope or (match.fit is Fit.GONE and not match.shape):
        # The code has gone elsewhere, and nothing tells where. So the answer is for this build.
        return whole_file(source) + version_of(match.file, plan)
    rows = _rows_of(match, source)
    if rows is None:
        return whole_file(source)
    return code_at(source, rows)


def code_with_the_fix(plan: Plan, outcome: Outcome) -> tuple[Subject, ...]:
    """Return the code in which upstream's own fix may lie, where a part of a patch misses.

    Beside what the part was meant to change, that is whatever this code uses in its file. Outside
    a function nothing bounds it, so there it is the whole file.
    """
    subjects: list[Subject] = []
    for match in outcome.matches:
        if match.fit in (Fit.MISS, Fit.GONE):
            source = plan.matched_source(outcome.id, match.file)
            rows = _rows_of(match, source) or []
            if any(is_in_function(source, row) for row in rows):
                subjects += code_named_at(source, rows)
            else:
                subjects += whole_file(source)
    return tuple(subjects)


def version_of(path: str, plan: Plan) -> tuple[Subject, ...]:
    """Return the subject of an answer that holds only for this version of a file's package."""
    return fact("the version", plan.target.version(plan.inventory.package_of(path)))


def _rows_of(match: Match, source: Source) -> list[int] | None:
    """Return the rows that a part is about, or None if it is about all of its file."""
    fits = match.fit in (Fit.SITES, Fit.RESULT)
    if match.hunk and match.fit is Fit.SITES:
        return list(_changed_rows(match.hunk, match.rows[0]))
    if match.hunk and fits:
        return list(match.covered or range(match.rows[0], match.rows[0] + len(match.hunk.new)))
    if match.hunk:
        return list(_between_its_context(match.hunk, source))
    if match.shape and fits:
        return list(match.covered or match.rows)
    if match.scope and match.fit is not Fit.UNREADABLE:
        return [row for scope in find_scope(source, match.scope) for row in source.rows(scope.node)]
    return None


def _changed_rows(hunk: Hunk, row: int) -> Iterator[int]:
    for rows, _ in pieces(hunk, row):
        yield from rows or range(rows.start - 1, rows.start)


def _between_its_context(hunk: Hunk, source: Source) -> range:
    """Return the rows where a hunk that does not fit belongs, by the context that is still there.

    Only a line that the file has once says where it is. Without one, a side reaches to the end.
    """
    lines = [line.strip() for line in source.lines]
    times = Counter(lines)
    changed = [index for index, (sign, _) in enumerate(hunk.lines) if sign != " "]
    texts = [text.strip() for _, text in hunk.lines]
    above = [lines.index(text) for text in texts[: changed[0]] if times[text] == 1 and text]
    below = [lines.index(text) for text in texts[changed[-1] + 1 :] if times[text] == 1 and text]
    return range(max(above, default=0), min(below, default=len(lines))) or range(len(lines))
