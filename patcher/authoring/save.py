"""Work out what `patcher save` writes, and prove that the patch then gives the folder's code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.authoring.bases import Bump
from patcher.authoring.edit import misses
from patcher.authoring.edit_folder import EditFolder
from patcher.authoring.groundwork import Groundwork, groundwork, is_stuck, restacked
from patcher.authoring.new_patch import notes_on_edits, plan_as_author, with_summary
from patcher.authoring.old_diff import OldDiff
from patcher.authoring.old_patch import old_diff, old_patch
from patcher.authoring.patch_folder import CannotBeMade, make_folder
from patcher.authoring.pins import Kept, Pin, bases_of_followers, obsolete_texts, older_texts
from patcher.authoring.saving import answer_changes, changes_in
from patcher.authoring.snapshot import Snapshot, drafted
from patcher.authoring.stack import Stacked
from patcher.authoring.toml_text import toml_table
from patcher.authoring.wanted import (
    ChangedFile,
    Wanted,
    comments_in,
    lost_comments,
    means_the_same,
    problems_of,
    quick_plan,
    source_of,
)
from patcher.authoring.writer import FileChange, text_change
from patcher.checks import checked_plan
from patcher.drift.markers import first_marker
from patcher.engine.outcome import Outcome, State
from patcher.engine.plan import Plan
from patcher.engine.questions import answer_to
from patcher.engine.target import Target, TargetDoubt
from patcher.errors import CannotRun, PatchFailed
from patcher.registry.answers import folder_for_answers
from patcher.registry.discovery import Registry
from patcher.registry.folder import SERIES_FILE
from patcher.registry.load import PATCH_FILE, parse_patch
from patcher.registry.older_texts import with_older_text
from patcher.registry.patch import Answer, Patch, Selection
from patcher.registry.paths import is_target_path
from patcher.registry.textfile import FORMAT, read_bytes, read_text
from patcher.syntax.source import unparsable
from patcher.syntax.text import is_python, without_ends


@dataclass(frozen=True)
class NewText:
    """A patch as it will load, and the changes of the user's files that make it so."""

    patch: Patch
    changes: Sequence[FileChange] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Saved:
    """What saving a folder comes to. Nothing of it has been written."""

    ok: bool
    changes: Sequence[FileChange]
    notes: Sequence[str]
    answers: Sequence[Answer]
    """The answers to the doubts about the new text, on the code that its author has worked on."""
    plan: Plan
    """The plan of the new text among those of the other patches that are not stuck."""
    outcome: Outcome
    failing: Sequence[Outcome]
    """The other patches that still fail."""
    frees_others: bool = False
    """Whether one of those misses and rests on this one, so that `rebase` may now mend it."""


@dataclass(frozen=True)
class Work:
    """A person's work in a folder, and the patch that is to hold it."""

    folder: EditFolder
    old: Patch | None
    ground: Groundwork
    own_patches: Path
    """Where a new patch goes, or the user's copy of a built-in one."""
    base: Target | None
    """What the patch was merged from, if it was."""
    changes: Sequence[ChangedFile] = ()

    @property
    def id(self) -> str:
        return self.folder.record.id


class _WithDoubts(Snapshot):
    """A target without its patches, about which `check` would have the same doubts."""

    def doubts(self) -> Sequence[TargetDoubt]:
        return self.under.doubts()


def read_work(work: Work) -> Work:
    """Return the work with its changed files. Refuse a folder that is not ready to be saved."""
    changes = []
    faults: list[str] = []
    for path, new in sorted(work.folder.contents.items()):
        old = work.ground.below.read(path)
        # Whoever takes upstream's side of a file that is gone is left with an empty one.
        if old is None and path in work.folder.record.conflicted and not (new or b"").strip():
            continue
        changed = ChangedFile(path, old, new)
        if old != new and not _has_same_lines(changed):
            changes.append(changed)
            faults += _faults(changed, work.folder)
    if faults:
        lines = "".join(f"  {fault}\n" for fault in faults)
        raise PatchFailed(
            f"{work.id} cannot be saved yet:\n{lines}Nothing was written. Mend it, and save again."
        )
    return replace(work, changes=changes)


def to_save(
    work: Work,
    others: Sequence[Patch],
    registry: Registry,
    pins: Sequence[Pin],
    *,
    as_diff: bool,
    type_check: bool,
    anyway: bool,
) -> Saved:
    """Return the changes that save a folder, once they are checked among the other patches.

    With `anyway`, an objection that a person could accept is left for `check` to fail on.
    """
    if not work.changes:
        raise _nothing_to_save(work)
    made = _new_text(work, as_diff)
    patches = restacked(made.patch, others)
    patches, stuck = _without_stuck(patches, work.id, work.ground.bare)
    selection = Selection(tuple(patches), type_check=type_check)
    target = _WithDoubts(work.ground.bare.under, work.ground.bare.replaced)
    if made.changes:
        planned, answers = plan_as_author(target, selection, work.id)
    else:  # Nobody has worked on the code, so nobody has answered a doubt.
        planned, answers = checked_plan(target, selection), []
    outcome = planned.by_id[work.id]
    failing = [*stuck, *(each for each in planned.outcomes if each.fails and each is not outcome)]
    if _is_refused(outcome, planned) and not (anyway and outcome.can_be_accepted):
        return Saved(False, (), (), (), planned, outcome, failing)

    changes, notes = list(made.changes), list(made.notes)
    if work.old and made.changes:
        kept = _kept_for_others(work, work.old, made.patch, others, pins)
        changes, notes = (
            [*kept.changes, *changes],
            [*notes, *(f"{work.id}: {n}" for n in kept.notes)],
        )
        # A patch that is skipped today may still have to be merged.
        if all(option != "--skip" for option, _ in work.folder.record.arguments):
            changes += obsolete_texts([*others, made.patch], pins, Bump(work.ground.bare))
    answers_folder = folder_for_answers(made.patch, registry.folders, work.own_patches)
    changes += answer_changes(answers_folder, answers)
    followers = {other.id for other in others if work.id in other.follows}
    frees_others = any(misses(each) and each.id in followers for each in failing)
    return Saved(True, changes, notes, answers, planned, outcome, failing, frees_others)


def _kept_for_others(
    work: Work, old: Patch, new: Patch, others: Sequence[Patch], pins: Sequence[Pin]
) -> Kept:
    """Return the older texts that other pins need, and the patches that still wait to be merged.

    A change of a patch that fitted is meant for every pin. Its mending is for this target alone.
    """
    before = work.ground.plan_of(old).outcomes[0]
    # New hunks cannot hold what this target has already, and another pin may lack.
    is_mended = misses(before) or (bool(old.diff_path) and before.is_upstream_in_part)
    base = work.base
    bases = []
    if misses(before):
        pins = [*pins, *bases_of_followers(new, others, old, Bump(work.ground.bare, base))]
    if base:
        bases = [Pin.on(Stacked(base, [*others, old]), "its base", may_break=True)]
    if old.diff_path:
        pins, bases = [*pins, *bases], []
    try:
        kept = older_texts(old, new, pins, same_code=is_mended)
    except PatchFailed as error:
        raise PatchFailed(
            f"{old.id} cannot be saved: {error}. Nothing was written. Change only what does not "
            f"fit, give the other edits a variant in {old.path}, or give each pin its own patch."
        ) from None
    try:  # No text is kept for the base of a `patch.toml`, but its author is told.
        older_texts(old, new, bases)
    except PatchFailed as error:
        return Kept(kept.changes, [*kept.notes, str(error)])
    return kept


def _nothing_to_save(work: Work) -> CannotRun:
    message = f"{work.folder.path} holds no change for {work.id} to make, so nothing was written."
    if work.old is None:
        return CannotRun(f"{message} Edit its files first.")
    return CannotRun(
        f"{message} If this code has the fix, say so with `patcher accept {work.id} --upstream`. "
        f"If no pin needs the patch, delete {work.old.path}."
    )


def _new_text(work: Work, as_diff: bool) -> NewText:
    """Return the patch that gives the folder's code, in the form that it has."""
    if work.old is None:
        made = _new_diff(work) if as_diff else _as_toml(work, None)
    else:
        planned = work.ground.plan_of(work.old)
        if as_diff and work.old.toml and not work.old.diff_path:
            raise CannotRun(
                f"{work.id} is a {PATCH_FILE}, and stays one. --diff is for a new patch."
            )
        if not work.folder.edited and not misses(planned.outcomes[0]):
            return NewText(work.old)
        made = _as_toml(work, planned) if work.old.toml else _changed_diff(work, work.old, planned)
        made = replace(
            made, patch=replace(made.patch, answers=work.old.answers, series=work.old.series)
        )
    return replace(made, notes=[*made.notes, *_check_result(work, made.patch)])


def _without_stuck(
    patches: list[Patch], patch_id: str, target: Target
) -> tuple[list[Patch], list[Outcome]]:
    """Return the patches less those others that are stuck, and the outcomes of those."""
    left_out: dict[str, Outcome] = {}
    while True:
        planned = quick_plan(target, patches)
        stuck = [each for each in planned.outcomes if each.id != patch_id and is_stuck(each)]
        # A conflict may be one with a patch that has drifted, and so may go with that.
        drifted = [each for each in stuck if each.state is not State.CONFLICT]
        if not drifted and (not stuck or planned.by_id[patch_id].state is State.CONFLICT):
            return patches, list(left_out.values())
        left_out |= {each.id: each for each in drifted or stuck}
        patches = [patch for patch in patches if patch.id not in left_out]


def _is_refused(outcome: Outcome, planned: Plan) -> bool:
    """Return whether a patch fails for more than doubts, and objections that were accepted once."""
    assert outcome.patch
    once_answered = {answer.doubt for answer in outcome.patch.answers}
    for problem in outcome.problems:
        if problem.kind.is_doubt:
            continue
        if not problem.can_be_accepted or answer_to(problem, planned).doubt not in once_answered:
            return True
    return False


def _has_same_lines(changed: ChangedFile) -> bool:
    if changed.old is None or changed.new is None:
        return False
    old, new = (source_of(changed.path, data).lines for data in (changed.old, changed.new))
    return without_ends(old) == without_ends(new)


def _faults(changed: ChangedFile, folder: EditFolder) -> Iterator[str]:
    """Yield what keeps a file out of any patch."""
    path = changed.path
    if not is_target_path(path):
        yield f"{path!r} is no name for a file of a patch"
    elif b"\0" in (changed.new or b""):
        yield f"{path} is not text, so no patch can hold it"
    elif changed.new is not None:
        old, new = source_of(path, changed.old or b""), source_of(path, changed.new)
        # A marker that upstream's own file has, in a docstring say, is none of ours.
        own_lines = set(old.lines)
        news = ["\n" if line in own_lines else line for line in new.lines]
        line = first_marker("".join(news))
        if line is None and path in folder.record.conflicted and "=======\n" in news:
            line = news.index("=======\n") + 1
        if line:
            yield f"{path}:{line}: a conflict marker is left"
        elif is_python(path):
            try:
                _ = new.tree
            except SyntaxError as error:
                yield unparsable(new, error)


def _changed_diff(work: Work, old: Patch, planned: Plan) -> NewText:
    path = planned.as_loaded[old.id].diff_path or old.path
    diff = old_diff(planned, old.id, path)
    text = diff.giving(work.changes)
    if text == diff.text:
        return NewText(old)
    package = work.ground.bare.package
    if path == old.diff_path:
        loaded = parse_patch(text, path, package=package)
        patch = replace(loaded, follows=old.follows, older=old.older)
    else:
        patch = with_older_text(old, path.stem.partition("@")[2], text, path, package)
    return NewText(patch, [text_change(path, diff.text, text)])


def _new_diff(work: Work) -> NewText:
    """Return a bare diff or, if only a `patch.toml` can say what it follows, a folder."""
    package = work.ground.bare.package
    path = work.own_patches / f"{work.id}.diff"
    text = OldDiff(path).giving(work.changes)
    follows = work.ground.changing([changed.path for changed in work.changes])
    patch = parse_patch(text, path, package=package)
    changes = [FileChange(path, None, text.encode())]
    series = work.own_patches / SERIES_FILE
    if series.is_file():
        listed = read_text(series)
        changes.append(
            text_change(series, listed, "\n".join([*listed.splitlines(), path.name, ""]))
        )
        earlier = next((each.series for each in work.ground.patches if each.series), ())
        patch = replace(patch, series=(*earlier, patch.id))
    together = quick_plan(work.ground.bare, restacked(patch, work.ground.patches))
    if not is_stuck(together.by_id[work.id]) or not follows:
        return NewText(patch, changes)

    folder = work.own_patches / work.id
    toml = toml_table("", {"format": FORMAT, "diff": path.name, "follows": follows})
    files = {path.name: text.encode(), PATCH_FILE: toml.encode()}
    patch = parse_patch(toml, folder / PATCH_FILE, package=package, files=files)
    note = f"It builds on {', '.join(follows)}, so it has a {PATCH_FILE} that says so."
    return NewText(patch, changes_in(folder, files), notes=[note])


def _as_toml(work: Work, planned: Plan | None) -> NewText:
    """Return a new `patch.toml` or, given the plan of the old one, that one changed."""
    old = None
    if planned:
        old = old_patch(planned, work.id)
        old = replace(old, was_shown=True, earlier=_earlier(work) if old.stuck else None)
    changes, notes = [], []
    for changed in work.changes:
        is_held = old and changed.path in old.patch.paths
        if not is_held and _differs_in_layout_alone(changed):
            notes.append(f"Left out, since only its layout differs: {changed.path}")
        else:
            changes.append(changed)
    follows = work.ground.changing([changed.path for changed in changes])
    wanted = Wanted(work.ground.below, changes, {}, follows=follows)
    if not changes:
        raise CannotRun(f"Only layout differs in {work.folder.path}, so there is nothing to save.")
    if old is None:
        wanted = with_summary(wanted, work.id)
    made = make_folder(work.id, wanted, old, keep_comments=True)

    folder = work.own_patches / work.id
    if old and not old.patch.built_in:
        folder = old.patch.path.parent
        file_changes = changes_in(folder, made.files, old)
    elif old:
        if folder.exists():
            raise CannotRun(f"{folder} is in the way of your copy of {work.id}. Move it away.")
        file_changes = changes_in(folder, {**_unnamed_files(old.patch, old.files), **made.files})
        notes.append(f"{work.id} is built in, so this is your copy, which replaces it.")
    else:
        file_changes = changes_in(folder, made.files)
        notes.append(f"Fill in its README.md, and the summary in its {PATCH_FILE}.")
    patch = replace(made.patch, path=folder / PATCH_FILE)
    return NewText(patch, file_changes, [*notes_on_edits(old, made.forms), *notes])


def _earlier(work: Work) -> Target | None:
    """Return the base, with those of the patches under this one that fit it."""
    return work.base and groundwork(work.base, work.ground.patches).below


def _unnamed_files(patch: Patch, named: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the files beside a `patch.toml` that no key names, such as its README and its test."""
    paths = filter(Path.is_file, patch.path.parent.iterdir())
    return {path.name: read_bytes(path) for path in paths if path.name not in named}


def _differs_in_layout_alone(changed: ChangedFile) -> bool:
    if changed.old is None or changed.new is None:
        return False
    old, new = source_of(changed.path, changed.old), source_of(changed.path, changed.new)
    return means_the_same(old, new) and comments_in(old) == comments_in(new)


def _check_result(work: Work, patch: Patch) -> list[str]:
    """Refuse a patch that does not give the folder's code. Return a note on each lost comment."""
    planned = work.ground.plan_of(patch)
    if misses(planned.outcomes[0]) or planned.outcomes[0].state is State.CONFLICT:
        raise CannotBeMade(work.id, problems_of(planned))
    result = drafted(planned)
    wanted = {changed.path: changed.new for changed in work.changes}
    wrong, notes = [], []
    for path in sorted({*wanted, *result.replaced}):
        typed, given = wanted.get(path, work.ground.below.read(path)), result.read(path)
        if typed == given or _has_same_lines(ChangedFile(path, given, typed)):
            continue
        ours, theirs = source_of(path, given or b""), source_of(path, typed or b"")
        if None in (typed, given) or not means_the_same(ours, theirs):
            wrong.append(f"{path}: the patch would not give your version of it")
        elif lost := lost_comments(theirs, ours):
            notes.append(f"{path}: the comment `{min(lost)}` is not in the patch.")
    if wrong:
        raise CannotBeMade(work.id, wrong, f"Make this change in {patch.path}.")
    return notes
