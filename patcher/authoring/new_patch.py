"""Make a patch from edited files, and prove that it passes the checks and reproduces them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from patcher.authoring.forms import Form
from patcher.authoring.old_patch import OldPatch
from patcher.authoring.patch_folder import CannotBeMade, make_folder
from patcher.authoring.snapshot import result_of
from patcher.authoring.wanted import Wanted, lost_comments, problems_of, source_of, standing_alone
from patcher.checks import checked_plan
from patcher.checks.stale_caches import stale_caches
from patcher.engine.outcome import Outcome, State
from patcher.engine.plan import Plan
from patcher.engine.questions import answers_for
from patcher.engine.target import Target
from patcher.registry.answers import answered
from patcher.registry.patch import Answer, Patch, Selection

_WHY = "The patch was written on this code."


@dataclass(frozen=True)
class NewPatch:
    patch: Patch
    files: Mapping[str, bytes]
    """The patch's own files, by their paths in its folder."""
    ways: Mapping[str, str]
    """How the patch changes each file of the target: `patterns`, `text`, `overlay` and so on."""
    on_base: Outcome
    on_edited: State
    answers: Sequence[Answer] = ()
    """The answers that it needs on the code that it was made from."""
    lost_comments: Sequence[str] = ()
    """The files where the patch lacks a comment of the edit."""
    dropped_edits: Sequence[str] = ()
    """For an update, the names of the earlier edits that are gone or made anew."""
    notes: Sequence[str] = ()


def with_summary(wanted: Wanted, patch_id: str) -> Wanted:
    """Give a change that has no summary one that is made from the patch's ID."""
    return replace(wanted, summary=wanted.summary or re.sub("[-_]", " ", patch_id).capitalize())


def make_patch(
    patch_id: str,
    wanted: Wanted,
    old: OldPatch | None = None,
    *,
    keep_comments: bool = False,
    type_check: bool = True,
) -> NewPatch:
    """Return the patch that makes the wanted change. Raise PatchFailed for files that none can.

    `old` is the patch's earlier text, of which all stays that still holds.
    """
    try:
        made = make_folder(
            patch_id, wanted, old, keep_comments=keep_comments, type_check=type_check
        )
        patch = answered(made.patch, old.patch.answers if old else ())
        on_base, answers = plan_as_author(
            wanted.base, Selection((standing_alone(patch),)), patch_id
        )
        if not on_base.ok:
            raise CannotBeMade(patch_id, problems_of(on_base))
        lost = _check_result(patch_id, result_of(on_base), wanted, made.forms)
    except CannotBeMade as error:
        advice = "Mend the edit, or leave a file out with `--exclude PATH`."
        raise CannotBeMade(patch_id, error.problems, advice) from None
    on_edited = made.on_edited
    if on_edited is State.UNSURE:  # A deleted file, say, is no proof that the change was made.
        alone = Selection((standing_alone(patch),), type_check=False)
        planned, more = plan_as_author(wanted.edited, alone, patch_id)
        on_edited, answers = planned.outcomes[0].state, list(dict.fromkeys(answers + more))
    return NewPatch(
        answered(patch, answers),
        made.files,
        {path: form.way for path, form in made.forms.items()},
        own_outcome(on_base),
        on_edited,
        answers,
        lost,
        changed_edits(old, made.forms),
        list(notes_on_edits(old, made.forms)),
    )


def plan_as_author(
    target: Target, selection: Selection, patch_id: str
) -> tuple[Plan, list[Answer]]:
    """Plan a selection, and answer the doubts about a patch that was just written on this code."""
    answers: list[Answer] = []
    while True:
        patches = tuple(answered(patch, answers) for patch in selection.selected)
        planned = checked_plan(target, replace(selection, selected=patches))
        new = [each for each in answers_for(planned, _WHY, [patch_id]) if each not in answers]
        if not new:
            return planned, answers
        answers += new


def changed_edits(old: OldPatch | None, forms: Mapping[str, Form]) -> list[str]:
    """Return the names of the earlier edits that are gone or made anew."""
    if old is None:
        return []
    changed: Collection[object] = {*old.dropped_edits(forms), *old.stuck_edits}
    return [edit.name for edit in old.patch.edits if edit in changed]


def notes_on_edits(old: OldPatch | None, forms: Mapping[str, Form]) -> Iterator[str]:
    """Yield what the author should know of the earlier edits that do not stay as they were."""
    if old is None:
        return
    if dropped := old.dropped_edits(forms):
        yield f"These edits were made anew or taken out: {', '.join(e.name for e in dropped)}"
    for edit in dropped:
        if old.table_of(edit).variant:
            yield f"`{edit.name}` has variants for other releases, and those lack your change."
    if stuck := old.stuck_edits:
        yield f"These edits did not fit, and are mended: {', '.join(edit.name for edit in stuck)}"


def own_outcome(alone: Plan) -> Outcome:
    """Return the outcome of a patch that was planned alone, without the warning that it is."""
    outcome = alone.outcomes[0]
    of_selection = set(stale_caches(alone))
    own = [warning for warning in outcome.warnings if warning not in of_selection]
    return replace(outcome, _warnings=own)


def _check_result(
    patch_id: str, result: Target, wanted: Wanted, forms: Mapping[str, Form]
) -> list[str]:
    """Refuse a patch whose result is not the wanted code. Return the files that lost a comment."""
    wrong = []
    lost = []
    for changed in wanted.changes:
        path = changed.path
        data = result.read(path)
        got = source_of(path, data or b"")
        if (data is None) != (changed.new is None) or got.text != forms[path].text:
            wrong.append(f"{path}: the patch would not give your version of it")
        elif lost_comments(source_of(path, changed.new or b""), got):
            lost.append(path)
    if wrong:
        raise CannotBeMade(patch_id, wrong)
    return lost
