"""Put new hunks into the text of a diff, and keep its header, its prose and its other files."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from patcher.engine.phrases import count
from patcher.errors import CannotRun
from patcher.registry.diff_text import parse_sections
from patcher.registry.patch import Hunk
from patcher.syntax.differences import UnifiedHunk, unified_hunks
from patcher.syntax.text import with_newlines

_CONTEXTS = (3, 5, 8, 16, 64)
_HEADING = re.compile(r"[A-Za-z_$].{0,79}")
"""What git shows after a hunk's `@@`: the last line above it that starts like a definition."""
_INDEX = re.compile(r"^index ([0-9a-f]+)\.\.[0-9a-f]+", re.M)
_DIFFSTAT = re.compile(r"^(?: \S.* \| +(?:\d+|Bin).*\n)+ \d+ files? changed.*\n", re.M)
_APPLIED = re.compile(r"^Applied-Upstream:[ \t]*", re.M | re.I)
_END_OF_MESSAGE = re.compile(r"^(---|diff |Index: )", re.M)
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_WIDEST_BAR = 40


@dataclass(frozen=True)
class NewHunks:
    """What takes the place of the hunks of one file. Paths are the installed ones."""

    was: str
    file: str
    """The file that the hunks are for. It is another than `was` where code has moved."""
    old: Sequence[str]
    new: Sequence[str]
    """All of the file before and after, without line ends."""


@dataclass(frozen=True)
class _Note:
    """What someone has written between two hunks, and the changed lines of the one below."""

    text: str
    about: frozenset[str]


@dataclass(frozen=True)
class _Piece:
    """One file's part of a diff, and the prose that stands above it."""

    prose: str
    name: str
    head: str
    hunks: str
    notes: tuple[_Note, ...] = ()


def with_new_hunks(text: str, path: Path, files: Sequence[str], new: Sequence[NewHunks]) -> str:
    """Return a diff with new hunks for some files. `files` are all that it changes."""
    pieces, tail = _pieces(text, path)
    names = [piece.name for piece in pieces]
    for file in dict.fromkeys(hunks.was for hunks in new):
        name = _name_in_diff(file, names, files)
        # A file that several commits change gets all of its hunks in the first of them.
        first, *later = [at for at, piece in enumerate(pieces) if piece.name == name]
        old = pieces[first]
        notes = [note for at in (first, *later) for note in pieces[at].notes]
        for at in later:
            pieces[at] = _prose(pieces[at].prose)
        made = _rewritten(old, [hunks for hunks in new if hunks.was == file], notes)
        pieces[first : first + 1] = [_prose(old.prose), *made]
    new_text = _joined(pieces) + tail
    if _NOT_UTF8.search(new_text):
        raise CannotRun("the lines around a hunk are not UTF-8, so a diff cannot quote them")
    return _as_saved(new_text, text)


def with_applied_upstream(text: str, path: Path, version: str) -> str:
    """Return a diff whose header says, as DEP-3 spells it, which release has merged it."""
    (first, *rest), tail = _pieces(text, path)
    header = first.prose
    if _APPLIED.search(header):
        header = _APPLIED.sub(f"Applied-Upstream: {version}, ", header, count=1)
    else:
        end = len(header)
        if found := _END_OF_MESSAGE.search(header):
            end = found.start()
        header = f"{header[:end]}Applied-Upstream: {version}\n{header[end:]}"
    pieces = [replace(first, prose=header), *rest]
    return _as_saved("".join(p.prose + p.head + p.hunks for p in pieces) + tail, text)


def _as_saved(new: str, old: str) -> str:
    if old.partition("\n")[0].endswith("\r"):
        return with_newlines(new, "\r\n")
    return new


def _pieces(text: str, path: Path) -> tuple[list[_Piece], str]:
    """Cut a diff into its files' parts, and the prose after the last of them."""
    text = with_newlines(text.replace("\r\r\n", "\n"))
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    pieces = []
    row = 0
    for section in parse_sections(text, path):
        start = section.line - 1
        hunks = [_rows_of(hunk, lines) for hunk in section.hunks]
        first, stop = section.line, section.line
        if hunks:
            first, stop = hunks[0].start, hunks[-1].stop
        notes = []
        for above, below in pairwise(hunks):
            if note := "".join(lines[above.stop : below.start]):
                notes.append(_Note(note, _changed_lines(lines[below.start : below.stop])))
        prose, head, body = map("".join, (lines[row:start], lines[start:first], lines[first:stop]))
        pieces.append(_Piece(prose, section.names[1], head, body, tuple(notes)))
        row = stop
    return pieces, "".join(lines[row:])


def _rows_of(hunk: Hunk, lines: Sequence[str]) -> range:
    row = hunk.line
    for _ in hunk.lines:
        row += 1
        if row < len(lines) and lines[row].startswith("\\"):  # No newline at end of file.
            row += 1
    return range(hunk.line - 1, row)


def _changed_lines(signed: Sequence[str]) -> frozenset[str]:
    return frozenset(line[0] + line[1:].strip() for line in signed if line.startswith(("+", "-")))


def _prose(text: str) -> _Piece:
    return _Piece(text, "", "", "")


def _shared_end(one: str, other: str) -> str:
    """Return the last steps that two paths have in common."""
    shared: list[str] = []
    for step, other_step in zip(one.split("/")[::-1], other.split("/")[::-1], strict=False):
        if step != other_step:
            break
        shared.insert(0, step)
    return "/".join(shared)


def _name_in_diff(file: str, names: Sequence[str], files: Sequence[str]) -> str:
    """Return how the diff spells an installed path."""
    lengths = {name: len(_shared_end(name, file)) for name in names}
    best = [name for name, length in lengths.items() if length == max(lengths.values())]
    name = min(best, key=len)
    if not lengths[name] or max(files, key=lambda f: len(_shared_end(name, f))) != file:
        raise CannotRun(f"the diff does not name {file} plainly enough to be rewritten")
    return name


def _rewritten(old: _Piece, files: Sequence[NewHunks], notes: Sequence[_Note]) -> list[_Piece]:
    """Return what takes a piece's place. A note goes above the hunk most like its own."""
    hunks_of = [_hunks(file.old, file.new) for file in files]
    all_hunks = [hunk for hunks in hunks_of for hunk in hunks]
    if not all_hunks:
        return [_prose(note.text) for note in notes]
    above: dict[UnifiedHunk, str] = defaultdict(str)
    for note in notes:
        shared = {hunk: len(note.about & _changed_lines(hunk.lines)) for hunk in all_hunks}
        above[max(shared, key=shared.__getitem__)] += note.text
    pieces = []
    for file, hunks in zip(files, hunks_of, strict=True):
        if hunks:
            # Nothing may stand between a file's names and its first hunk.
            pieces.append(_prose(above.pop(hunks[0], "")))
            body = "".join(above.pop(hunk, "") + _text_of(hunk, file.old) for hunk in hunks)
            pieces.append(_Piece("", *_name_and_head(old, file), body))
    return pieces


def _name_and_head(old: _Piece, new: NewHunks) -> tuple[str, str]:
    name, head = old.name, old.head
    if new.file != new.was:
        shared = _shared_end(name, new.was)
        root = new.was.removesuffix(shared)
        if not new.file.startswith(root):
            raise CannotRun(f"the code has moved to {new.file}, outside the diff's {root}")
        moved = new.file.removeprefix(root)
        name, head = name.removesuffix(shared) + moved, head.replace(shared, moved)
    if index := _INDEX.search(head):
        before, after = (_blob(lines)[: len(index[1])] for lines in (new.old, new.new))
        head = head.replace(index[0], f"index {before}..{after}")
    return name, head


def _blob(lines: Sequence[str]) -> str:
    data = "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape")
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _hunks(old: Sequence[str], new: Sequence[str]) -> list[UnifiedHunk]:
    """Return the hunks from one text to another, with enough context that each fits only once."""
    whole = "\n".join(["", *old, ""])
    for context in _CONTEXTS:
        hunks = list(unified_hunks(old, new, context))
        quoted = (old[hunk.old_rows.start : hunk.old_rows.stop] for hunk in hunks)
        if all(whole.count("\n".join(["", *lines, ""])) == 1 for lines in quoted):
            break
    return hunks


def _text_of(hunk: UnifiedHunk, old: Sequence[str]) -> str:
    header = f"{hunk.header} {_heading(old[: hunk.old_rows.start])}".rstrip()
    return "".join(f"{line}\n" for line in (header, *hunk.lines))


def _heading(above: Sequence[str]) -> str:
    for line in reversed(above):
        if found := _HEADING.match(line):
            return found[0]
    return ""


def _joined(pieces: Sequence[_Piece]) -> str:
    """Return the text of the pieces, with each commit's diffstat counted anew."""
    text = ""
    commit: list[_Piece] = []
    for piece in reversed(pieces):
        if piece.head:
            commit.insert(0, piece)
        prose = piece.prose
        if found := _DIFFSTAT.search(prose):
            prose = prose.replace(found[0], _diffstat(commit))
            commit = []
        text = prose + piece.head + piece.hunks + text
    return text


def _diffstat(pieces: Sequence[_Piece]) -> str:
    if not pieces:
        return ""
    names = [piece.name.removeprefix("b/") for piece in pieces]
    text = ""
    insertions = deletions = 0
    for name, piece in zip(names, pieces, strict=True):
        added, removed = piece.hunks.count("\n+"), piece.hunks.count("\n-")
        bar = "+" * min(added, _WIDEST_BAR) + "-" * min(removed, _WIDEST_BAR)
        text += f" {name:{max(map(len, names))}} | {added + removed} {bar}".rstrip() + "\n"
        insertions += added
        deletions += removed
    totals = [f"{count(len(pieces), 'file')} changed"]
    if insertions:
        totals.append(f"{count(insertions, 'insertion')}(+)")
    if deletions:
        totals.append(f"{count(deletions, 'deletion')}(-)")
    return f"{text} {', '.join(totals)}\n"
