"""Work out what a diff does to each installed file, over all of its commits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from patcher import MAIN_PACKAGE
from patcher.errors import CannotRun
from patcher.registry.diff_paths import DiffPaths, is_excluded, is_left_out
from patcher.registry.diff_text import Section, parse_sections
from patcher.registry.patch import FileDiff, Hunk
from patcher.registry.textfile import read_text
from patcher.syntax.text import is_python, with_newlines

_SUBJECT = re.compile(r"^Subject: (?:\[.*?\] *)?(.*(?:\n[ \t].*)*)", re.M)


@dataclass(frozen=True)
class Diff:
    files: tuple[FileDiff, ...] = ()
    skipped: tuple[str, ...] = ()
    """The paths that are not installed, or are excluded."""
    subject: str = ""


def read_diff(path: Path, exclude: Sequence[str] = (), package: str = MAIN_PACKAGE) -> Diff:
    """Read a diff from a file."""
    return parse_diff(read_text(path), path, exclude, package)


def parse_diff(text: str, path: Path, exclude: Sequence[str], package: str) -> Diff:
    """Return the diff that `text` holds. `path` names it in errors."""
    # A line has two CRs where the diff of a CRLF file was itself saved with CRLF.
    text = with_newlines(text.replace("\r\r\n", "\n"))
    sections = parse_sections(text, path)
    paths = DiffPaths([section.names for section in sections if not section.is_move], package)

    by_file: dict[str, list[FileDiff]] = {}
    skipped = []
    for section in sections:
        old, new = map(paths.installed, section.names)
        if "delete" in section.flags:
            new = old
        try:
            parts = _parts(section, old, new, exclude)
        except ValueError as error:
            raise CannotRun(f"{path}:{section.line}: {error}.") from None
        if all(part.file != new for part in parts):
            skipped.append(new)
        for part in parts:
            by_file.setdefault(part.file, []).append(part)

    try:
        files = tuple(filter(None, map(_squash, by_file.values())))
    except ValueError as error:
        raise CannotRun(f"{path}: {error}. Use the pull request's .diff instead.") from None
    if not files:
        why = "it is no unified diff"
        if skipped:
            why = f"it only touches {', '.join(skipped[:3])}"
        raise CannotRun(f"{path} changes no installed file: {why}. Make it with `git diff`.")
    return Diff(files, tuple(dict.fromkeys(skipped)), _subject(text))


def _subject(text: str) -> str:
    """Return the subject of the first commit, if the diff has one."""
    subject = _SUBJECT.search(text.partition("\n--- ")[0])
    if subject:
        return " ".join(subject[1].split())
    return ""


def _parts(section: Section, old: str, new: str, exclude: Sequence[str]) -> list[FileDiff]:
    """Return what a section does to installed files. Raise ValueError if it cannot be done."""
    flags = section.flags
    dropped = []
    if "rename" in flags and not is_left_out(old, exclude):
        dropped.append(FileDiff(old, "drop"))
    if is_excluded(new, exclude):
        return []
    if is_left_out(new, exclude):
        return dropped
    if "no text" in flags:
        raise ValueError(
            f"the diff names {new} but does not hold its text. Make it with `diff -ruN`, "
            "or name the file in `exclude`"
        )
    if "link" in flags:
        raise ValueError(f"{new} is a symlink or a submodule. Name it in `exclude`")

    hunks = tuple(hunk for hunk in section.hunks if hunk.old != hunk.new)
    change = FileDiff(new, "change", hunks, "", section.blobs)
    if "add" in flags:
        return [replace(change, kind="add", final_newline="no final newline" not in flags)]
    if "delete" in flags:
        return [replace(change, kind="delete")]
    if section.is_move:
        if is_left_out(old, ()):
            raise ValueError(f"{new} comes from {old}, which is not installed. Use --no-renames")
        return [replace(change, kind="copy", origin=old), *dropped]
    if hunks:
        return [change]
    if not section.hunks and "mode" not in flags:
        raise ValueError(f"no hunk follows the header of {new}. The diff may have been cut short")
    if section.hunks and not is_python(new):
        raise ValueError(
            f"the diff changes only line ends in {new}, and a patched file keeps its own. "
            "Name it in `exclude`"
        )
    return []


@dataclass(eq=False)
class _Line:
    """A line of a file that several commits change. Its text is None until a hunk shows it."""

    text: str | None = None
    sign: str = " "


def _squash(parts: list[FileDiff]) -> FileDiff | None:
    """Return one diff with the effect of a file's commits, or None if they cancel out."""
    first, last = parts[0], parts[-1]
    if len(parts) == 1:
        return first
    kinds = [part.kind for part in parts]
    if set(kinds[1:]) - {"change", "delete"} or set(kinds[:-1]) - {"change", "add"}:
        raise ValueError(f"{first.file} is renamed or added again between its commits")
    lines: list[_Line] = []
    for part in parts:
        for hunk in reversed(part.hunks):
            _record(hunk, lines, part.file)
    hunks = _hunks_of(lines)
    if (first.kind, last.kind) == ("add", "delete") or (first.kind == "change" and not hunks):
        return None
    kind = first.kind
    if kind == "change":
        kind = last.kind
    return replace(last, kind=kind, hunks=hunks, blobs=(first.blobs[0], last.blobs[1]))


def _record(hunk: Hunk, lines: list[_Line], file: str) -> None:
    """Mark in `lines` what a hunk shows, adds and removes."""
    present = [index for index, line in enumerate(lines) if line.sign != "-"]
    while len(present) <= hunk.row + len(hunk.old):
        present.append(len(lines))
        lines.append(_Line())
    index = present[hunk.row]
    for sign, text in hunk.lines:
        while lines[index].sign == "-":
            index += 1
        line = lines[index]
        if sign == "+":
            lines.insert(index, _Line(text, "+"))
        elif line.text not in (None, text):
            raise ValueError(f"the commits that change {file} do not follow one another")
        elif sign == "-" and line.sign == "+":
            del lines[index]
            continue
        else:
            line.text = text
            if sign == "-":
                line.sign = "-"
        index += 1


def _hunks_of(lines: list[_Line]) -> tuple[Hunk, ...]:
    """Return a hunk for each stretch of known lines that holds a change."""
    hunks = []
    row = 0
    for is_known, stretch in groupby(lines, key=lambda line: line.text is not None):
        hunk = Hunk(row, tuple((line.sign, line.text or "") for line in stretch))
        if is_known and hunk.old != hunk.new:
            hunks.append(hunk)
        row += len(hunk.old)
    return tuple(hunks)
