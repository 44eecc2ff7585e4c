"""Parse the text of a unified diff, as git, `diff -ru` and a pull request write it."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, dirname
from typing import Literal

from patcher.errors import CannotRun
from patcher.registry.patch import Ending, Hunk

Flag = Literal[
    "add", "delete", "rename", "copy", "mode", "executable", "link", "no text", "no final newline"
]

_NO_FILE = "/dev/null"
_HUNK_HEADER = re.compile(r"@@ -(\d{1,7})(?:,(\d{1,7}))? \+\d+(?:,(\d{1,7}))? @@ ?(.*)")
_GIT_HEADER = re.compile(r'diff --git ("[^"]+"|a/.+?|\S+) ("[^"]+"|b/.+|\S+)$')
_GIT_INDEX = re.compile(r"index ([0-9a-f]{7,})\.\.([0-9a-f]{7,})")
_GIT_FLAGS: dict[str, Flag] = {
    r"(new|deleted) file mode 1[26]0000|index \S+ 1[26]0000": "link",
    r"new file mode": "add",
    r"deleted file mode": "delete",
    r"rename from": "rename",
    r"copy from": "copy",
    r"new mode": "mode",
    r"new file mode 100755": "executable",
    r"GIT binary patch|Binary files": "no text",
}
_NAMED_WITHOUT_TEXT = re.compile(r"Only in (.+): (.+)|Binary files .+ and (.+) differ")
# How `diff -N` dates a file that is not there, in any time zone.
_EPOCH = re.compile(r"\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [+-]\d{4}$")
_EMPTY_BLOBS = ("e69de29", "473a0f4")
"""Git's SHA-1 and SHA-256 hashes of an empty file."""
_COMMIT_START = re.compile(r"(From|commit) [0-9a-f]{40}\b")
_STAT_ROW = re.compile(r" (\S.{0,999}?) +\| +(\d{1,9}|Bin)( [+-]+| \d+ -> \d+ bytes)?")
_ENCODING = re.compile(r"Content-Transfer-Encoding: *(quoted-printable|base64)", re.I)
_NORMAL_COMMAND = re.compile(r"\d+(,\d+)?[acd]\d+(,\d+)?")


@dataclass
class Section:
    """One file's headers and hunks, with the paths as the diff spells them."""

    line: int
    old: str
    new: str
    flags: set[Flag] = field(default_factory=set)
    blobs: tuple[str, str] = ("", "")
    hunks: list[Hunk] = field(default_factory=list)
    ending: Ending = "closed"
    moved_from: str = ""
    """The old path of a rename or a copy, without a prefix such as `a/`."""
    moved_to: str = ""

    @property
    def is_move(self) -> bool:
        return bool(self.flags & {"copy", "rename"})

    @property
    def sides(self) -> tuple[str, str] | None:
        """Return one path under each of the two compared folders, if the headers show them."""
        if not self.is_move:
            return self.names
        if self.moved_from and self.old.endswith(self.moved_from) and self.moved_to:
            return self.old.removesuffix(self.moved_from) + self.moved_to, self.new
        return None

    @property
    def names(self) -> tuple[str, str]:
        """Return both paths, with the file's own name in place of `/dev/null` or `x.py.orig`."""
        old, new = self.old, self.new
        if old == _NO_FILE:
            old = new
        if new == _NO_FILE or (dirname(old) and not dirname(new) and not self.is_move):
            new = old
        short, long = sorted((basename(old), basename(new)), key=len)
        if long.startswith(short) and not self.is_move:
            old = old.removesuffix(basename(old)) + short
            new = new.removesuffix(basename(new)) + short
        return old, new


@dataclass(frozen=True)
class StatRow:
    """A line of a commit's diffstat. Git shortens a long path to `...` and its end."""

    line: int
    path: str
    changed_lines: int

    def is_about(self, section: Section) -> bool:
        name = re.sub(r"\{?[^{]* => ([^}]*)\}?", r"\1", self.path).replace("//", "/")
        end = name.removeprefix("...")
        if name.startswith('"'):
            end = _path_in(name)
        return section.names[1].endswith(end)


@dataclass
class Commit:
    """The sections that one diffstat counts. A diff without any is a single such commit."""

    stat: list[StatRow] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)


def parse_commits(text: str, path: Path) -> list[Commit]:
    """Return what a diff holds, passing over the prose around it. `path` is for errors."""
    return _Parser(text, path).parse()


def parse_sections(text: str, path: Path) -> list[Section]:
    """Return the sections of all of a diff's commits."""
    sections = []
    for commit in parse_commits(text, path):
        sections += commit.sections
    return sections


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self.lines = _without_padding(text.removesuffix("\n").split("\n"))
        self.ends_mid_line = not text.endswith("\n")
        self.path = path
        # The index of the next line to read, which is also the number of the last line read.
        self.row = 0
        self.commits = [Commit()]
        self.current: Section | None = None
        self.in_git_header = False

    def parse(self) -> list[Commit]:
        while self.row < len(self.lines):
            line = self.peek().rstrip(" ")
            self.row += 1
            if git := _GIT_HEADER.match(line):
                if line != self.peek().rstrip(" "):  # A header that stands twice counts once.
                    self.start_section(_path_in(git[1]), _path_in(git[2]))
                self.in_git_header = True
            elif line.startswith("--- ") and self.peek().startswith("+++ "):
                self.read_names(line[4:], self.peek()[4:].rstrip(" "))
            elif line.startswith("@@"):
                self.read_hunk(line)
            elif _COMMIT_START.match(line):
                self.skip_message()
            elif row := _STAT_ROW.fullmatch(line):
                self.read_stat_row(row)
            else:
                self.refuse_other_formats(line)
                self.read_other_line(line)
        if self.ends_in_a_header():
            raise self.error("the diff ends inside a header. It was cut short: get it again.")
        return self.commits

    def ends_in_a_header(self) -> bool:
        """Return whether the text stops where another file's or hunk's lines were to follow."""
        if not self.current or self.current.ending != "closed":
            return False
        last = self.lines[-1]
        if last.startswith(("diff -", "--- ")):
            return True
        if self.ends_mid_line and last and any(start.startswith(last) for start in ("diff ", "@@")):
            return True
        # Only an empty file is added or deleted with no hunk.
        section = self.current
        if section.flags & {"add", "delete"} and not section.hunks:
            is_empty = any(blob.startswith(_EMPTY_BLOBS) for blob in section.blobs)
            return not (is_empty or section.flags & {"no text", "link"})
        return self.in_git_header and not section.flags

    def read_other_line(self, line: str) -> None:
        if self.current and self.in_git_header:
            _read_git_header(self.current, line)
        elif named := _NAMED_WITHOUT_TEXT.fullmatch(line):
            name = named[3] or f"{named[1]}/{named[2]}"
            self.commits[-1].sections.append(Section(self.row, name, name, {"no text"}))
        elif re.match(r"\s+(@@ -\d|diff --git )", line):
            raise self.error("this part of the diff is indented. Save it as is.")

    def refuse_other_formats(self, line: str) -> None:
        """Refuse a line that starts changes in a form which would be passed over as prose."""
        if line.startswith("\x1b[") and "--" in line:
            raise self.error("the diff is in colour. Make it with --color=never.")
        if line == "*" * 15 and self.peek().startswith("*** "):
            raise self.error("this is a context diff. Make it a unified one, with `diff -u`.")
        if _NORMAL_COMMAND.fullmatch(line) and self.peek()[:1] in ("<", ">"):
            raise self.error("this is a diff without context. Make it with `diff -u`.")
        if line.startswith(("diff --cc ", "diff --combined ")):
            raise self.error("this is a merge's combined diff. Compare with one of its parents.")
        if (encoding := _ENCODING.match(line)) and self.is_encoded(encoding[1].lower()):
            raise self.error(
                f"the mail is encoded as {encoding[1]}. "
                "Decode it with `git mailinfo /dev/null OUT.patch < MAIL`."
            )

    def is_encoded(self, encoding: str) -> bool:
        """Return whether a mail's encoding has changed any of the lines that follow."""
        rest = "\n".join(self.lines[self.row :])
        return encoding == "base64" or bool(re.search(r"=([0-9A-F]{2}|$)", rest, re.M))

    def skip_message(self) -> None:
        """Go to a commit's diffstat, or else to its diff. Its message may quote any diff."""
        self.commits.append(Commit())
        self.in_git_header = False
        stat_row, diff_row = None, None
        for row in range(self.row, len(self.lines)):
            line = self.lines[row]
            if _COMMIT_START.match(line):
                break
            if _ENCODING.match(line):
                self.row = row + 1
                self.refuse_other_formats(line)
            if diff_row is None and _GIT_HEADER.match(line):
                diff_row = row
            if self.lines[row - 1] == "---" and _STAT_ROW.fullmatch(line):
                stat_row = row
                break
        self.row = stat_row or diff_row or self.row

    def read_stat_row(self, row: re.Match[str]) -> None:
        if self.commits[-1].sections:
            self.commits.append(Commit())
        changed_lines = int(row[2].replace("Bin", "0"))
        self.commits[-1].stat.append(StatRow(self.row, row[1], changed_lines))

    def peek(self, ahead: int = 0) -> str:
        """Return a line that has not been read yet, or "" past the end."""
        if self.row + ahead < len(self.lines):
            return self.lines[self.row + ahead]
        return ""

    def error(self, message: str) -> CannotRun:
        return CannotRun(f"{self.path}:{self.row}: {message}")

    def start_section(self, old: str, new: str) -> Section:
        self.current = Section(self.row, old, new)
        self.commits[-1].sections.append(self.current)
        return self.current

    def read_names(self, old_header: str, new_header: str) -> None:
        """Read a `---` and a `+++` line. They start a section, unless git's header just has."""
        old, new = _path_in(old_header), _path_in(new_header)
        section = self.current
        if not (section and self.in_git_header and {old, new} & {section.old, section.new}):
            section = self.start_section(old, new)
        if old == _NO_FILE or _EPOCH.search(old_header):
            section.flags.add("add")
        if new == _NO_FILE or _EPOCH.search(new_header):
            section.flags.add("delete")
        self.row += 1
        self.in_git_header = False

    def read_hunk(self, header_text: str) -> None:
        if self.current is None:
            raise self.error("a hunk with no `---` and `+++` lines above it.")
        header = _HUNK_HEADER.match(header_text)
        if not header:
            raise self.error("not the header of a unified hunk. Make the diff again.")
        header_line = self.row
        old_left, new_left = int(header[2] or 1), int(header[3] or 1)
        # A hunk with no old lines states the line before it.
        start = int(header[1])
        if old_left:
            start -= 1

        body = []
        missing = 0
        while old_left > 0 or new_left > 0:
            # An editor strips blank context lines, and drops them at the end of the file.
            if self.row >= len(self.lines) and not old_left == new_left <= 3:
                break
            missing += self.row >= len(self.lines)
            line = self.peek()
            sign = line[:1] or " "
            if sign not in " +-\\":
                break
            self.row += 1
            if sign != "\\":
                body.append((sign, line[1:].removeprefix("\ufeff")))
            if sign in " -":
                old_left -= 1
            if sign in " +":
                new_left -= 1
        while self.peek().startswith("\\"):
            self.row += 1
            self.current.flags.add("no final newline")

        if old_left or new_left or self.hunk_goes_on():
            self.row = min(self.row + 1, len(self.lines))
            raise self.error(
                f"the hunk at line {header_line} does not have the lines that its header counts. "
                "It was cut short or edited: make the diff again."
            )
        self.current.hunks.append(Hunk(start, tuple(body), header[4], header_line, missing))
        if self.row >= len(self.lines):
            self.current.ending = "open"
            if self.ends_mid_line and self.lines[-1].startswith("+"):
                self.current.ending = "mid-line"

    def hunk_goes_on(self) -> bool:
        """Return whether more of a hunk follows its last counted line, and would be lost."""
        line = self.peek()
        starts_signature = line.rstrip() == "--"
        starts_section = line.startswith("--- ") and self.peek(1).startswith("+++ ")
        if starts_signature or starts_section:
            return False
        return line.startswith(("+", "-", " ")) and bool(line.strip())


def _without_padding(lines: list[str]) -> list[str]:
    """Drop the spaces that a copy from a terminal puts after every line, headers included."""
    padding = min((len(line) - len(line.rstrip(" ")) for line in lines if line), default=0)
    if not padding:
        return lines
    return [line[:-padding] for line in lines]


def _read_git_header(section: Section, line: str) -> None:
    """Note what a line between `diff --git` and the hunks says of its file."""
    if index := _GIT_INDEX.match(line):
        section.blobs = (index[1], index[2])
    if move := re.match("(?:rename|copy) (from|to) (.+)", line):
        if move[1] == "from":
            section.moved_from = _path_in(move[2])
        else:
            section.moved_to = _path_in(move[2])
    for start, flag in _GIT_FLAGS.items():
        if re.match(start, line):
            section.flags.add(flag)


def _path_in(header: str) -> str:
    """Return the path in a header, without its date, and with git's quoting undone."""
    name = re.split(r"\t| \d{4}-\d\d-\d\d \d", header)[0].strip()
    if name.startswith('"') and name.endswith('"'):
        raw = codecs.decode(name[1:-1].encode(), "unicode_escape", "replace")
        return raw.encode("latin-1", "replace").decode("utf-8", "replace")
    return name
