"""The code that a patch changes or, where it does not fit, that it was meant to change."""

from collections import Counter
from collections.abc import Iterator

from patcher.engine.hunks import pieces
from patcher.engine.outcome import Fit, Match, Outcome, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import Subject, code_at, fact, whole_file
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
    if match.lacks_scope:
        # The code has gone elsewhere, and nothing tells where. So the answer is for this build.
        version = plan.target.version(plan.inventory.package_of(match.file))
        return whole_file(source) + fact("the version", version)
    rows = _rows_of(match, source)
    if rows is None:
        return whole_file(source)
    return code_at(source, rows)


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
