"""Say a change as `find_text` edits of whole lines, each with the fewest lines that are unique."""

import re
from collections.abc import Iterator
from itertools import product

from patcher.authoring.toml_text import Keys
from patcher.authoring.trial import Trial
from patcher.syntax.differences import differences
from patcher.syntax.text import Lines, is_python

_REACHES = (1, 2, 4, 8)
"""How many lines above and below a change its anchor may take in."""
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
"""Bytes that are not UTF-8 are read as surrogates, which TOML cannot hold."""


def text_edits(trial: Trial) -> list[Keys] | None:
    """Return the edits that make the trial's new file of its old one, or None if there are none."""
    can_append = not is_python(trial.old.path)
    return line_edits(trial, trial.old.lines, trial.new.lines, {}, can_append=can_append)


def line_edits(
    trial: Trial, old: Lines, new: Lines, place: Keys, *, can_append: bool = False
) -> list[Keys] | None:
    """Return the edits that turn some lines of the old file into others, or None.

    `place` holds the keys that say where those lines are, such as `scope`.
    """
    for reach in _REACHES:
        edits = []
        for gone, added in _changes(old, new, reach):
            code = "".join(new[added.start : added.stop])
            candidates = list(_candidates(old, gone, code, reach))
            if can_append and gone.start == len(old):
                candidates.insert(0, {"append": code})
            edit = _first_that_fits(trial, place, candidates)
            if edit is None:
                break
            edits.append(edit)
        else:
            return edits
    return None


def _changes(old: Lines, new: Lines, reach: int) -> list[tuple[range, range]]:
    """Return the old and the new rows of each change, joining those whose anchors could overlap."""
    changes: list[tuple[range, range]] = []
    for gone, added in differences(old, new):
        if changes and gone.start - changes[-1][0].stop < 2 * reach:
            gone_above, added_above = changes.pop()
            changes.append(
                (range(gone_above.start, gone.stop), range(added_above.start, added.stop))
            )
        else:
            changes.append((gone, added))
    return changes


def _candidates(old: Lines, gone: range, code: str, reach: int) -> Iterator[Keys]:
    """Yield edits that put code in place of some rows, with ever more lines around them."""
    counts = sorted({0, 1, reach // 2, reach})
    for lines_below, lines_above in sorted(product(counts, counts), key=sum):
        above = "".join(old[max(gone.start - lines_above, 0) : gone.start])
        below = "".join(old[gone.stop : gone.stop + lines_below])
        anchor = above + "".join(old[gone.start : gone.stop]) + below
        if not anchor.strip():
            continue
        if anchor == above:
            yield {"find_text": anchor, "after": code}
        elif anchor == below:
            yield {"find_text": anchor, "before": code}
        else:
            yield {"find_text": anchor, "replace": above + code + below}


def _first_that_fits(trial: Trial, place: Keys, candidates: list[Keys]) -> Keys | None:
    for candidate in candidates:
        keys = {**place, **candidate}
        if not _NOT_UTF8.search("".join(map(str, keys.values()))) and trial.fits(keys):
            return keys
    return None
