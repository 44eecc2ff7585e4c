"""Look at a file for the parts of a patch that have no anchor: whole files, and diffs."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from patcher.blocks.block import Block, differences
from patcher.blocks.codec import decode
from patcher.engine.edits.change import Change, of_lines
from patcher.engine.sites.finding import Finding, Fit
from patcher.engine.sites.hunks import as_stated, fit_but_for_spaces, locate, pieces
from patcher.registry.patch import FileDiff, WholeFile
from patcher.syntax.source import Lines, Source

Surveyed = tuple[list[Finding], list[Change]]
DIFF = "diff"


def survey_file(
    edit: str, whole: WholeFile, source: Source | None, data: bytes, ours: Sequence[Block]
) -> Surveyed:
    """`data` is the source as bytes, and `ours` the patch's blocks that are on it already."""
    lines, _ = decode(whole.file, whole.content)
    finding = Finding(edit, whole.file, Fit.SITES, (0,), found=1)
    if whole.base is None:
        return _add(finding, lines, source, ours)
    if source is None:
        return [Finding(edit, whole.file, Fit.NO_FILE)], []
    old, new = _bare(source.lines), _bare(lines)
    if old == new:
        return [replace(finding, fit=Fit.RESULT, found=0)], []
    sums = [hashlib.sha256(form).hexdigest() for form in (data, data.replace(b"\r\n", b"\n"))]
    if whole.base not in sums:
        message = f"the overlay was made for another {whole.file}: this one's sha256 is {sums[0]}"
        return [replace(finding, fit=Fit.MISS, found=0, message=message)], []
    return [finding], [
        of_lines(edit, source, a, b, new[c:d]) for a, b, c, d in differences(old, new)
    ]


def survey_diff(
    diff: FileDiff, source: Source | None, data: bytes, ours: Sequence[Block], origin: Source | None
) -> Surveyed:
    """`origin` is the file that a copy starts from."""
    finding = Finding(DIFF, diff.file, Fit.SITES, (0,), found=1)
    if diff.kind == "add":
        return _add(finding, [line + "\n" for h in diff.hunks for line in h.new], source, ours)
    if diff.kind in ("delete", "drop"):
        return _delete(finding, diff, source)
    if diff.kind == "copy":
        return _copy(finding, diff, source, data, ours, origin)
    if source is None:
        return [Finding(DIFF, diff.file, Fit.NO_FILE)], []
    return _change(diff, source, data)


def _bare(lines: Lines) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]


def _add(finding: Finding, lines: Lines, source: Source | None, ours: Sequence[Block]) -> Surveyed:
    # Others may have added lines around the block that is the file.
    row = next((block.row for block in ours if block.whole == "added"), None)
    if source is None or row is not None:
        start = source.starts[row or 0] if source else 0
        return [finding], [
            Change(finding.edit, start, start, lambda: "".join(lines), whole="added")
        ]
    if _bare(source.lines) == _bare(lines):
        return [replace(finding, fit=Fit.RESULT, found=0)], []
    message = f"{finding.file} is there already, with other content"
    return [replace(finding, fit=Fit.MISS, message=message)], []


def _delete(finding: Finding, diff: FileDiff, source: Source | None) -> Surveyed:
    if source is None:
        return [replace(finding, fit=Fit.GONE, rows=(), found=0)], []
    expected = [line for hunk in diff.hunks for line in hunk.old]
    if diff.kind == "delete" and _bare(source.lines) != expected:
        message = f"{diff.file} is not the file that the diff deletes"
        return [replace(finding, fit=Fit.MISS, found=0, message=message)], []
    return [finding], [Change(DIFF, 0, len(source.text), lambda: "", whole="deleted")]


def _copy(
    finding: Finding,
    diff: FileDiff,
    source: Source | None,
    data: bytes,
    ours: Sequence[Block],
    origin: Source | None,
) -> Surveyed:
    if origin is None:
        # Upstream has made the move, if the new file holds the result of every hunk.
        findings = _change(diff, source, data)[0] if source else []
        if source and all(found.is_upstream for found in findings):
            return [replace(finding, fit=Fit.RESULT, found=0)], []
        return [Finding(DIFF, diff.origin, Fit.NO_FILE)], []
    findings, changes = _change(diff, origin, origin.text.encode("utf-8", "surrogateescape"))
    if failed := [found for found in findings if found.fit is Fit.MISS]:
        return failed, []
    lines = list(origin.lines)
    for change in reversed(changes):
        lines[origin.row(change.start) : origin.row(change.end)] = [change.text()]
    text = "".join(lines).encode("utf-8", "surrogateescape")
    return _add(finding, decode(diff.file, text)[0], source, ours)


def _change(diff: FileDiff, source: Source, data: bytes) -> Surveyed:
    blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
    is_old, is_new = (bool(known) and blob.startswith(known) for known in diff.blobs)
    lines = _bare(source.lines)
    if is_new and diff.hunks and _holds_results(diff, lines):
        return [Finding(DIFF, source.path, Fit.RESULT, (diff.hunks[0].row,))], []

    findings, changes = [], []
    located = as_stated(diff.hunks, lines) if is_old else []
    if not (located and all(located)):
        located = locate(diff.hunks, lines)
    for number, (hunk, spots) in enumerate(zip(diff.hunks, located, strict=True), 1):
        rows = tuple(spot.row for spot in spots)
        fit = Fit.MISS if len(spots) != 1 else Fit.RESULT if spots[0].merged else Fit.SITES
        found = 0 if fit is Fit.RESULT else len(spots)
        finding = Finding(f"hunk-{number}", source.path, fit, rows, found=found, hunk=hunk)
        if not spots and (row := fit_but_for_spaces(hunk, lines)) is not None:
            message = f"hunk {number} differs from {source.path}:{row + 1} in tabs or spaces alone"
            finding = replace(finding, message=message)
        findings.append(finding)
        if fit is Fit.SITES:
            changes += [of_lines(DIFF, source, *piece) for piece in pieces(hunk, rows[0])]
    return findings, changes


def _holds_results(diff: FileDiff, lines: list[str]) -> bool:
    """Whether each hunk's result is at its stated row. The hash alone could be of an older diff."""
    shift = 0
    for hunk in diff.hunks:
        if lines[hunk.row + shift : hunk.row + shift + len(hunk.new)] != hunk.new:
            return False
        shift += len(hunk.new) - len(hunk.old)
    return True
