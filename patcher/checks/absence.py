"""Absence proves nothing: a patch that passes because something is missing is in doubt."""

from collections.abc import Iterator

from patcher.checks.evidence import labelled, text_of
from patcher.checks.modules import Modules
from patcher.engine.outcome import Fit, Goal, Kind, Match, Outcome, Problem, State
from patcher.engine.plan import Plan
from patcher.engine.touched import code_of, version_of
from patcher.registry.patch import FileDiff
from patcher.syntax.text import is_python


def passes_on_absence(plan: Plan) -> Iterator[Problem]:
    for outcome in plan.outcomes:
        if outcome.goal is not Goal.APPLY or outcome.problems:
            continue
        yield from _compiled_files(plan, outcome)
        if outcome.skip_reason is State.UNAFFECTED:
            continue
        for match in outcome.matches:
            yield from _merely_absent(plan, outcome, match)
        for match in outcome.passed_over:
            yield _missed_elsewhere(plan, outcome, match)


def _merely_absent(plan: Plan, outcome: Outcome, match: Match) -> Iterator[Problem]:
    """Doubt a part that passes only because another is upstream, or by a file's name alone."""
    diff = match.part if isinstance(match.part, FileDiff) else None
    lines: tuple[str, ...] = (f"{match.file}, in {match.scope}" if match.scope else match.file,)
    if diff and diff.kind == "copy" and match.fit is Fit.RESULT and not diff.hunks:
        if plan.inventory.baseline(diff.origin) is None:
            message = f"nothing shows that {diff.file} is the file that was {diff.origin}"
            yield Problem(outcome.id, Kind.MERGED, message, (), diff)
    elif diff and diff.kind == "delete" and match.fit is Fit.GONE:
        message = f"{diff.file}, which it deletes, is absent, but its code may have moved"
        yield Problem(outcome.id, Kind.MERGED, message, (), diff)
    elif match.shape and match.fit is Fit.GONE:
        message = f"the anchor of `{match.edit}` is absent, but nothing shows that it was fixed"
        lines += labelled("anchor", text_of(match.shape.anchor))
        yield Problem(outcome.id, Kind.MERGED, message, lines, match.part)


def _missed_elsewhere(plan: Plan, outcome: Outcome, match: Match) -> Problem:
    """Doubt an edit with several places, of which a second one is there and lacks its anchor."""
    assert match.shape
    place = f"{match.scope} of {match.file}" if match.scope else match.file
    message = f"`{match.edit}` passes in one place, but misses in {place}"
    lines = (
        *labelled("anchor", text_of(match.shape.anchor)),
        "If Python runs that code, the fault may be there.",
    )
    about = code_of(match, plan.matched_source(outcome.id, match.file), plan)
    return Problem(outcome.id, Kind.DOUBT, message, lines, match.part, about=about)


def _compiled_files(plan: Plan, outcome: Outcome) -> Iterator[Problem]:
    """Doubt a patch of which a file is missing as a source, and is there in a compiled form."""
    for path in sorted(filter(is_python, outcome.patch.paths if outcome.patch else ())):
        if plan.drafts[path].lines is not None or plan.inventory.baseline(path) is not None:
            continue
        compiled = Modules(plan).extension_of(path.removesuffix(".py"))
        if not compiled and plan.target.read(f"{path}c") is not None:
            compiled = f"{path}c"
        if compiled:
            message = f"{path} is there only as {compiled}, which cannot be read for the fault"
            about = version_of(path, plan)
            yield Problem(outcome.id, Kind.DOUBT, message, file=path, about=about)
