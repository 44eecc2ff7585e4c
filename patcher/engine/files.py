"""Match the parts of a patch that have no anchor, whole files and diffs, and make their changes."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from patcher.blocks.block import Block
from patcher.engine.change import Change, change_rows
from patcher.engine.draft import Draft
from patcher.engine.hunks import (
    Spot,
    at_stated_rows,
    fit_but_for_spaces,
    fit_outside_heading,
    pieces,
    place_hunks,
    results_at_stated_rows,
)
from patcher.engine.outcome import Fit, Match
from patcher.registry.patch import FileDiff, Hunk, WholeFile
from patcher.syntax.differences import uncut_differences
from patcher.syntax.source import Source
from patcher.syntax.text import Codec, Lines, decode, without_ends

Matched = tuple[list[Match], list[Change]]
DIFF = "diff"
"""The name that a diff's blocks have in the place of an edit's."""
_TYPE_IGNORE = re.compile(r"\s*# ?type: ?ignore.*")


def match_file(name: str, whole: WholeFile, draft: Draft, in_place: Sequence[Block]) -> Matched:
    """Match a file to add or to overlay. `in_place` are the patch's blocks that are on it."""
    lines, codec = decode(whole.file, whole.content)
    source = draft.source()
    if source is None:
        draft.codec = codec
    if whole.base is None:
        return _add(name, draft, lines, in_place)
    if source is None:
        return [Match(name, whole.file, Fit.NO_FILE)], []
    old, new = without_ends(source.lines), without_ends(lines)
    if old == new:
        return [Match(name, whole.file, Fit.RESULT, (0,))], []
    data = draft.codec.encode(source.lines)
    sha256 = hashlib.sha256(data).hexdigest()
    if whole.base not in (sha256, hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()):
        message = f"the overlay was made for another {whole.file}: this one's sha256 is {sha256}"
        return [Match(name, whole.file, Fit.MISS, (0,), message=message)], []
    changes = []
    for old_rows, new_rows in uncut_differences(old, new):
        changes.append(change_rows(name, source, old_rows, new[new_rows.start : new_rows.stop]))
    return [Match(name, whole.file, Fit.SITES, (0,), found=1, quoted=range(len(old)))], changes


def match_diff(diff: FileDiff, draft: Draft, in_place: Sequence[Block], origin: Draft) -> Matched:
    """Match one file's part of a diff. `origin` is the file that a copy starts from."""
    if draft.lines is None:
        draft.codec = Codec(final_newline=diff.final_newline)
    is_absent = draft.lines is None or any(block.whole == "added" for block in in_place)
    if diff.kind == "add" or (diff.creates_file and is_absent):
        lines = []
        for hunk in diff.hunks:
            lines += hunk.new
        if diff.ending == "mid-line" and not in_place and _belies_hash(diff, lines, draft):
            return _cut_short(diff)
        return _add(DIFF, draft, [line + "\n" for line in lines], in_place)
    if diff.kind in ("delete", "drop"):
        return _delete(diff, draft.source())
    if diff.kind == "copy":
        return _copy(diff, draft, in_place, origin)
    if not in_place and _lacks_its_end(diff, draft):
        return _cut_short(diff)
    return _change(diff, draft)


def _lacks_its_end(diff: FileDiff, draft: Draft) -> bool:
    """Return whether the last part of a diff, on its very base, misses the stated result."""
    if diff.ending == "closed" or draft.lines is None or not diff.hunks:
        return False
    lines = list(without_ends(draft.lines))
    last = diff.hunks[-1]
    if diff.ending == "open" and last.row + len(last.old) >= len(lines):
        return False  # No hunk can have followed.
    is_base = _has_hash(draft.codec.encode(draft.lines), diff.blobs[0])
    if not (is_base and at_stated_rows(diff.hunks, lines)):
        return False
    for hunk in reversed(diff.hunks):
        lines[hunk.row : hunk.row + len(hunk.old)] = hunk.new
    return _belies_hash(diff, lines, draft)


def _belies_hash(diff: FileDiff, result: Lines, draft: Draft) -> bool:
    """Return whether git's hash of the new file is of other lines, however they end."""
    if not diff.blobs[1]:
        return False
    added = {text for hunk in diff.hunks for sign, text in hunk.lines if sign == "+"}
    # The type check advises a comment, which is typed into the diff after it was made.
    as_made = [_TYPE_IGNORE.sub("", line) if line in added else line for line in result]
    forms = []
    for lines in (result, as_made):
        forms.append(draft.codec.encode([line + "\n" for line in lines]))
        for end in ("\n", "\r\n"):
            text = end.join(lines)
            forms += [form.encode("utf-8", "surrogateescape") for form in (text, text + end)]
    return not any(_has_hash(form, diff.blobs[1]) for form in forms)


def _has_hash(data: bytes, abbreviated: str) -> bool:
    """Return whether git would give a file this hash, in either of its object formats."""
    blob = b"blob %d\0%b" % (len(data), data)
    sha1 = hashlib.sha1(blob, usedforsecurity=False).hexdigest()
    if not abbreviated:
        return False
    return sha1.startswith(abbreviated) or hashlib.sha256(blob).hexdigest().startswith(abbreviated)


def _cut_short(diff: FileDiff) -> Matched:
    message = (
        f"the diff does not give the {diff.file} that its `index` line states, so it seems cut "
        "short. Get it again or, if it was edited on purpose, delete that line"
    )
    return [Match(DIFF, diff.file, Fit.MISS, message=message)], []


def _add(name: str, draft: Draft, lines: Lines, in_place: Sequence[Block]) -> Matched:
    # Others may have added lines around the block that is the file.
    rows = [block.row for block in in_place if block.whole == "added"]
    if draft.lines is None or rows:
        start = len("".join((draft.lines or ())[: min(rows, default=0)]))
        change = Change(name, start, start, lambda: "".join(lines), whole="added")
        return [Match(name, draft.path, Fit.SITES, (0,), found=1)], [change]
    if without_ends(draft.lines) == without_ends(lines):
        return [Match(name, draft.path, Fit.RESULT, (0,))], []
    message = f"{draft.path} is there already, with other content"
    return [Match(name, draft.path, Fit.MISS, (0,), found=1, message=message)], []


def _delete(diff: FileDiff, source: Source | None) -> Matched:
    if source is None:
        return [Match(DIFF, diff.file, Fit.GONE)], []
    expected = []
    for hunk in diff.hunks:
        expected += hunk.old
    if diff.kind == "delete" and without_ends(source.lines) != expected:
        message = f"{diff.file} is not the file that the diff deletes"
        return [Match(DIFF, diff.file, Fit.MISS, (0,), message=message)], []
    change = Change(DIFF, 0, len(source.text), lambda: "", whole="deleted")
    return [Match(DIFF, diff.file, Fit.SITES, (0,), found=1)], [change]


def _copy(diff: FileDiff, draft: Draft, in_place: Sequence[Block], origin: Draft) -> Matched:
    source = origin.source()
    if source is None:
        # Upstream has made the move, if the new file holds the result of every hunk.
        matches, _ = _change(diff, draft)
        if all(match.is_upstream for match in matches):
            return [Match(DIFF, diff.file, Fit.RESULT, (0,))], []
        return [Match(DIFF, diff.origin, Fit.NO_FILE)], []
    matches, changes = _change(diff, origin)
    if misses := [match for match in matches if match.fit is Fit.MISS]:
        return misses, []
    lines = list(source.lines)
    for change in reversed(changes):
        lines[source.row(change.start) : source.row(change.end)] = [change.text()]
    copied, _ = decode(diff.file, "".join(lines).encode("utf-8", "surrogateescape"))
    return _add(DIFF, draft, copied, in_place)


def _change(diff: FileDiff, draft: Draft) -> Matched:
    source = draft.source()
    if source is None:
        return [Match(DIFF, diff.file, Fit.NO_FILE)], []
    data = draft.codec.encode(source.lines)
    is_old_file, is_new_file = (_has_hash(data, known) for known in diff.blobs)
    lines = without_ends(source.lines)
    # The hash alone could be that of an older text of the diff.
    if is_new_file and diff.hunks and results_at_stated_rows(diff.hunks, lines):
        return [Match(DIFF, source.path, Fit.RESULT, (diff.hunks[0].row,))], []

    placed = at_stated_rows(diff.hunks, lines) if is_old_file else []
    placed = placed or place_hunks(diff.hunks, lines)
    matches, changes = [], []
    for number, (hunk, spots) in enumerate(zip(diff.hunks, placed, strict=True), 1):
        match = _match_hunk(number, hunk, spots, source.path, lines)
        if is_old_file:  # the diff was made from this very file
            match = replace(match, quoted=range(len(lines)))
        matches.append(match)
        if match.fit is Fit.SITES:
            for rows, new_lines in pieces(hunk, spots[0].row):
                changes.append(change_rows(DIFF, source, rows, new_lines))
    return matches, changes


def _match_hunk(number: int, hunk: Hunk, spots: list[Spot], path: str, lines: Lines) -> Match:
    rows = tuple(spot.row for spot in spots)
    miss = Match(f"hunk-{number}", path, Fit.MISS, rows, found=len(spots), hunk=hunk)
    if len(spots) == 1:
        miss = replace(miss, covered=range(spots[0].first, spots[0].last))
    if len(spots) == 1 and spots[0].merged:
        return replace(miss, fit=Fit.RESULT, found=0)
    if len(spots) == 1:
        return replace(miss, fit=Fit.SITES, quoted=range(rows[0], rows[0] + len(hunk.old)))
    if not spots and (row := fit_but_for_spaces(hunk, lines)) is not None:
        message = f"hunk {number} differs from {path}:{row + 1} in tabs or spaces alone"
        return replace(miss, message=message)
    if not spots and (row := fit_outside_heading(hunk, lines)) is not None:
        message = (
            f"hunk {number} does not fit in `{hunk.heading}`, which its `@@` line names; "
            f"{path}:{row + 1} is like it, but lies elsewhere"
        )
        return replace(miss, message=message)
    if not spots and hunk.missing:
        message = (
            f"hunk {number} has fewer lines than its header counts, and does not fit if the rest "
            "are blank. The diff seems cut short: get it again"
        )
        return replace(miss, message=message)
    if not spots and not hunk.old:
        message = f"hunk {number} has no context to show its place. Make the diff with `diff -u`"
        return replace(miss, message=message)
    return miss
