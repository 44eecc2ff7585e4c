"""Choose which text of a diff to use on a target: the main one, or one of its older ones."""

import re
from dataclasses import replace

from patcher.engine.draft import Drafts
from patcher.engine.files import match_diff
from patcher.engine.outcome import Fit
from patcher.engine.roots import place_diffs
from patcher.errors import CannotRun
from patcher.registry.patch import Patch

_FITTING = (Fit.SITES, Fit.RESULT, Fit.GONE)


def fitting_text(patch: Patch, drafts: Drafts, layer: int) -> Patch:
    """Return the patch with the first of its texts that fits, or as it is if none does.

    A text that is labelled with the target's very version comes before the main one. That one may
    fit too, and yet lack a hunk that only the older release needs.
    """
    target = drafts.inventory.target
    texts = [patch, *(with_text(patch, older) for older in patch.older.values())]
    version = label_of_version(target.version(target.package) or "")
    own = [older for label, older in patch.older.items() if f"{label}-".startswith(f"{version}-")]
    texts[:0] = [with_text(patch, older) for older in own]
    return next((text for text in texts if _fits(text, drafts, layer)), patch)


def label_of_version(version: str) -> str:
    """Return a version as it can stand in a file's name."""
    return re.sub(r"[^\w.+-]", "-", version) or "unversioned"


def has_fitting_text(patch: Patch, drafts: Drafts) -> bool:
    """Return whether every hunk of one of a patch's texts fits files that have no blocks."""
    texts = [patch, *(with_text(patch, older) for older in patch.older.values())]
    return any(_fits(text, drafts, 0) for text in texts)


def with_text(patch: Patch, older: Patch) -> Patch:
    """Return a patch with an older text of its diff in the place of the main one."""
    return replace(
        patch,
        path=patch.path if patch.toml else older.path,
        diff_path=older.diff_path,
        diffs=older.diffs,
        outside=older.outside,
        skipped=older.skipped,
        warnings=older.warnings,
    )


def _fits(patch: Patch, drafts: Drafts, layer: int) -> bool:
    try:
        placed = place_diffs(patch, drafts.inventory)
    except CannotRun:
        return False
    fits: set[Fit] = set()
    for diff in placed.diffs:
        draft = drafts[diff.file]
        in_place = list(filter(None, draft.in_place(layer).get(patch.id, ())))
        matches, _ = match_diff(diff, draft, in_place, drafts[diff.origin or diff.file])
        fits.update(match.fit for match in matches)
    return fits.issubset(_FITTING)
