"""Read a unified diff, as git, `diff -ru` and a pull request write it."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import basename, dirname

from patcher.errors import CannotRun
from patcher.registry.diff_paths import installed_path, is_excluded, is_left_out, roots_of
from patcher.registry.patch import FileDiff, Hunk
from patcher.registry.series import squash
from patcher.registry.textfile import read_text
from patcher.syntax.text import is_python, with_newlines

_NOTHING = "/dev/null"
_HUNK = re.compile(r"@@ -(\d{1,7})(?:,(\d{1,7}))? \+\d+(?:,(\d{1,7}))? @@")
_GIT = re.compile(r'diff --git ("[^"]+"|a/.+?|\S+) ("[^"]+"|b/.+|\S+)$')
_INDEX = re.compile(r"index ([0-9a-f]{7,})\.\.([0-9a-f]{7,})")
_NOT_SHOWN = re.compile(r"Only in (.+): (.+)|Binary files .+ and (.+) differ")
_SUBJECT = re.compile(r"^Subject: (?:\[.*?\] *)?(.*(?:\n[ \t].*)*)", re.M)
# How `diff -N` dates a file that is not there, in any time zone.
_EPOCH = re.compile(r"\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [+-]\d{4}$")


@dataclass(frozen=True)
class Diff:
    files: tuple[FileDiff, ...] = ()
    skipped: tuple[str, ...] = ()
    subject: str = ""


@dataclass
class _Section:
    """One file's headers and hunks, as they are read."""

    line: int
    old: str
    new: str
    flags: set[str] = field(default_factory=set)
    blobs: tuple[str, str] = ("", "")
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def names(self) -> tuple[str, str]:
        """Both sides' paths, with the file's own name in place of `/dev/null` or `x.py.orig`."""
        old, new = (self.new if self.old == _NOTHING else self.old), self.new
        new = old if new == _NOTHING or not (dirname(new) or self.is_move) else new
        short, long = sorted((basename(old), basename(new)), key=len)
        if long.startswith(short) and not self.is_move:
            old, new = (path.removesuffix(basename(path)) + short for path in (old, new))
        return old, new

    @property
    def is_move(self) -> bool:
        return bool(self.flags & {"copy", "rename"})


def read_diff(path: Path, exclude: Sequence[str] = ()) -> Diff:
    # Twice CR where the diff of a CRLF file was itself saved with CRLF.
    text = with_newlines(read_text(path).replace("\r\r\n", "\n"))
    by_file: dict[str, list[FileDiff]] = {}
    skipped = []
    sections = list(_sections(text.removesuffix("\n").split("\n"), path))
    roots = roots_of(section.names for section in sections if not section.is_move)
    for section in sections:
        old, new = (installed_path(name, roots) for name in section.names)
        new = old if "delete" in section.flags else new
        try:
            parts = _parts(section, old, new, exclude)
        except ValueError as error:
            raise CannotRun(f"{path}:{section.line}: {error}.") from None
        if all(part.file != new for part in parts):
            skipped.append(new)
        for part in parts:
            by_file.setdefault(part.file, []).append(part)
    try:
        files = tuple(filter(None, map(squash, by_file.values())))
    except ValueError as error:
        raise CannotRun(f"{path}: {error}. Use the pull request's .diff instead.") from None
    if not files:
        why = f"it only touches {', '.join(skipped[:3])}" if skipped else "it is no unified diff"
        raise CannotRun(f"{path} changes no installed file: {why}. Make it with `git diff`.")
    subject = _SUBJECT.search(text.partition("\n--- ")[0])
    summary = " ".join(subject[1].split()) if subject else ""
    return Diff(files, tuple(dict.fromkeys(skipped)), summary)


def _parts(section: _Section, old: str, new: str, exclude: Sequence[str]) -> list[FileDiff]:
    """What a section does to installed files. Raises ValueError."""
    flags = section.flags
    drops = "rename" in flags and not is_left_out(old, exclude)
    dropped = [FileDiff(old, "drop")] if drops else []
    if is_left_out(new, exclude):
        return [] if is_excluded(new, exclude) else dropped
    if "unseen" in flags:
        raise ValueError(
            f"the diff names {new} but does not hold its text. Make it with `diff -ruN`, "
            "or name the file in `exclude`"
        )
    if "link" in flags:
        raise ValueError(f"{new} is a symlink or a submodule. Name it in `exclude`")

    hunks = tuple(hunk for hunk in section.hunks if hunk.old != hunk.new)
    change = FileDiff(new, "change", hunks, "", section.blobs)
    if "add" in flags:
        return [replace(change, kind="add", final_newline="bare end" not in flags)]
    if "delete" in flags:
        return [replace(change, kind="delete")]
    if section.is_move:
        if is_left_out(old, ()):
            raise ValueError(f"{new} comes from {old}, which is not installed. Use --no-renames")
        return [replace(change, kind="copy", origin=old), *dropped]
    if not section.hunks and "mode" not in flags:
        raise ValueError(f"no hunk follows the header of {new}. The diff may have been cut short")
    if section.hunks and not hunks and not is_python(new):
        raise ValueError(
            f"the diff changes only line ends in {new}, and a patched file keeps its own. "
            "Name it in `exclude`"
        )
    return [change] if hunks else []


_GIT_FLAGS = {
    r"(new|deleted) file mode 1[26]0000|index \S+ 1[26]0000": "link",
    r"new file mode": "add",
    r"deleted file mode": "delete",
    r"rename from": "rename",
    r"copy from": "copy",
    r"new mode": "mode",
    r"GIT binary patch|Binary files": "unseen",
}


def _sections(lines: list[str], path: Path) -> Iterator[_Section]:
    section: _Section | None = None
    row, in_header = 0, False
    while row < len(lines):
        line = lines[row].rstrip(" ")
        row += 1
        if git := _GIT.match(line):
            section, in_header = _Section(row, _name(git[1]), _name(git[2])), True
            yield section
        elif line.startswith("--- ") and row < len(lines) and lines[row].startswith("+++ "):
            old, new = line[4:], lines[row][4:].rstrip(" ")
            if not (
                section and in_header and {_name(old), _name(new)} & {section.old, section.new}
            ):
                section = _Section(row, _name(old), _name(new))
                yield section
            for header, flag in ((old, "add"), (new, "delete")):
                if _name(header) == _NOTHING or _EPOCH.search(header):
                    section.flags.add(flag)
            row, in_header = row + 1, False
        elif line.startswith("@@"):
            if section is None:
                raise CannotRun(f"{path}:{row}: a hunk with no `---` and `+++` lines above it.")
            hunk, row = _hunk(lines, row, path)
            section.hunks.append(hunk)
            if lines[row - 1 : row] and lines[row - 1].startswith("\\"):
                section.flags.add("bare end")
        elif line.startswith("\x1b[") and "--" in line:
            raise CannotRun(f"{path}:{row}: the diff is in colour. Make it with --color=never.")
        elif section and in_header:
            if index := _INDEX.match(line):
                section.blobs = (index[1], index[2])
            section.flags |= {flag for start, flag in _GIT_FLAGS.items() if re.match(start, line)}
        elif unseen := _NOT_SHOWN.fullmatch(line):
            name = unseen[3] or f"{unseen[1]}/{unseen[2]}"
            yield _Section(row, name, name, flags={"unseen"})
        elif re.match(r"\s+(@@ -\d|diff --git )", line):
            raise CannotRun(f"{path}:{row}: this part of the diff is indented. Save it as is.")


def _name(header: str) -> str:
    """The path in a header, without its date, and with git's quoting undone."""
    name = re.split(r"\t| +\d{4}-\d\d-\d\d \d", header)[0].strip()
    if name.startswith('"') and name.endswith('"'):
        raw = codecs.decode(name[1:-1].encode(), "unicode_escape", "replace")
        return raw.encode("latin-1", "replace").decode("utf-8", "replace")
    return name


def _hunk(lines: list[str], row: int, path: Path) -> tuple[Hunk, int]:
    """The hunk whose header is the line before `row`, and the row after its last line."""
    header, header_line = _HUNK.match(lines[row - 1]), row
    if not header:
        raise CannotRun(f"{path}:{row}: not the header of a unified hunk. Make the diff again.")
    old, new = int(header[2] or 1), int(header[3] or 1)
    start = int(header[1]) - (old > 0)
    body = []
    while old > 0 or new > 0:
        # An editor strips blank context lines to nothing, and drops them at the end of the file.
        line = lines[row] if row < len(lines) else ("" if old == new <= 3 else "cut")
        sign = line[:1] or " "
        if sign not in " +-\\":
            break
        row += 1
        if sign != "\\":
            body.append((sign, line[1:].removeprefix("\ufeff")))
            old, new = old - (sign != "+"), new - (sign != "-")
    while row < len(lines) and lines[row].startswith("\\"):
        row += 1
    if old or new or _goes_on(lines[row : row + 2]):
        raise CannotRun(
            f"{path}:{min(row + 1, len(lines))}: the hunk at line {header_line} does not have the "
            "lines that its header counts. It was cut short or edited: make the diff again."
        )
    return Hunk(start, tuple(body)), row


def _goes_on(lines: list[str]) -> bool:
    """Whether changes follow a hunk's last counted line, where they would be dropped unseen."""
    first, second = [*lines, "", ""][:2]
    if first.rstrip() == "--" or (first.startswith("--- ") and second.startswith("+++ ")):
        return False
    return first.startswith(("+", "-")) or (first.startswith(" ") and bool(first.strip()))
