"""A diff that ends inside a new line may have lost the rest of that line, and of the fix."""

from collections.abc import Iterator

from patcher.engine.outcome import Kind, Problem
from patcher.engine.plan import Plan

_ADVICE = "If the line is whole, end the diff with a line break."


def cut_diffs(plan: Plan) -> Iterator[Problem]:
    """Doubt each such diff. Where git's `index` line states the result, matching has settled it."""
    for patch in plan.selection.selected:
        for part in patch.diffs:
            if part.ending == "mid-line" and not part.blobs[1]:
                message = f"the diff ends inside a new line of {part.file}, and may be cut short"
                last_line = part.hunks[-1].lines[-1][1]
                yield Problem(patch.id, Kind.DOUBT, message, (f"+{last_line}", _ADVICE), part=part)
