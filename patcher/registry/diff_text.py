"""Parse the text of a unified diff, as git, `diff -ru` and a pull request write it."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, dirname
from typing import Literal

from patcher.errors import CannotRun
from patcher.registry.patch import Hunk

Flag = Literal["add", "delete", "rename", "copy", "mode", "link", "no text", "no final newline"]

_NO_FILE = "/dev/null"
_HUNK_HEADER = re.compile(r"@@ -(\d{1,7})(?:,(\d{1,7}))? \+\d+(?:,(\d{1,7}))? @@")
_GIT_HEADER = re.compile(r'diff --git ("[^"]+"|a/.+?|\S+) ("[^"]+"|b/.+|\S+)$')
_GIT_INDEX = re.compile(r"index ([0-9a-f]{7,})\.\.([0-9a-f]{7,})")
_GIT_FLAGS: dict[str, Flag] = {
    r"(new|deleted) file mode 1[26]0000|index \S+ 1[26]0000": "link",
    r"new file mode": "add",
    r"deleted file mode": "delete",
    r"rename from": "rename",
    r"copy from": "copy",
    r"new mode": "mode",
    r"GIT binary patch|Binary files": "no text",
}
_NAMED_WITHOUT_TEXT = re.compile(r"Only in (.+): (.+)|Binary files .+ and (.+) differ")
# How `diff -N` dates a file that is not there, in any time zone.
_EPOCH = re.compile(r"\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [+-]\d{4}$")


@dataclass
class Section:
    """One file's headers and hunks, with the paths as the diff spells them."""

    line: int
    old: str
    new: str
    flags: set[Flag] = field(default_factory=set)
    blobs: tuple[str, str] = ("", "")
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def is_move(self) -> bool:
        return bool(self.flags & {"copy", "rename"})

    @property
    def names(self) -> tuple[str, str]:
        """Return both paths, with the file's own name in place of `/dev/null` or `x.py.orig`."""
        old, new = self.old, self.new
        if old == _NO_FILE:
            old = new
        if new == _NO_FILE or not (dirname(new) or self.is_move):
            new = old
        short, long = sorted((basename(old), basename(new)), key=len)
        if long.startswith(short) and not self.is_move:
            old = old.removesuffix(basename(old)) + short
            new = new.removesuffix(basename(new)) + short
        return old, new


def parse_sections(text: str, path: Path) -> list[Section]:
    """Return a diff's sections, passing over the prose around them. `path` is for errors."""
    return _Parser(text, path).parse()


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self.lines = text.removesuffix("\n").split("\n")
        self.path = path
        # The index of the next line to read, which is also the number of the last line read.
        self.row = 0
        self.sections: list[Section] = []
        self.current: Section | None = None
        self.in_git_header = False

    def parse(self) -> list[Section]:
        while self.row < len(self.lines):
            line = self.peek().rstrip(" ")
            self.row += 1
            if git := _GIT_HEADER.match(line):
                self.start_section(_path_in(git[1]), _path_in(git[2]))
                self.in_git_header = True
            elif line.startswith("--- ") and self.peek().startswith("+++ "):
                self.read_names(line[4:], self.peek()[4:].rstrip(" "))
            elif line.startswith("@@"):
                self.read_hunk(line)
            elif line.startswith("\x1b[") and "--" in line:
                raise self.error("the diff is in colour. Make it with --color=never.")
            elif self.current and self.in_git_header:
                _read_git_header(self.current, line)
            elif named := _NAMED_WITHOUT_TEXT.fullmatch(line):
                name = named[3] or f"{named[1]}/{named[2]}"
                self.sections.append(Section(self.row, name, name, {"no text"}))
            elif re.match(r"\s+(@@ -\d|diff --git )", line):
                raise self.error("this part of the diff is indented. Save it as is.")
        return self.sections

    def peek(self, ahead: int = 0) -> str:
        """Return a line that has not been read yet, or "" past the end."""
        if self.row + ahead < len(self.lines):
            return self.lines[self.row + ahead]
        return ""

    def error(self, message: str) -> CannotRun:
        return CannotRun(f"{self.path}:{self.row}: {message}")

    def start_section(self, old: str, new: str) -> Section:
        self.current = Section(self.row, old, new)
        self.sections.append(self.current)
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
        while old_left > 0 or new_left > 0:
            # An editor strips blank context lines, and drops them at the end of the file.
            if self.row >= len(self.lines) and not old_left == new_left <= 3:
                break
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
        self.current.hunks.append(Hunk(start, tuple(body)))

    def hunk_goes_on(self) -> bool:
        """Return whether more of a hunk follows its last counted line, and would be lost."""
        line = self.peek()
        starts_signature = line.rstrip() == "--"
        starts_section = line.startswith("--- ") and self.peek(1).startswith("+++ ")
        if starts_signature or starts_section:
            return False
        return line.startswith(("+", "-", " ")) and bool(line.strip())


def _read_git_header(section: Section, line: str) -> None:
    """Note what a line between `diff --git` and the hunks says of its file."""
    if index := _GIT_INDEX.match(line):
        section.blobs = (index[1], index[2])
    for start, flag in _GIT_FLAGS.items():
        if re.match(start, line):
            section.flags.add(flag)


def _path_in(header: str) -> str:
    """Return the path in a header, without its date, and with git's quoting undone."""
    name = re.split(r"\t| +\d{4}-\d\d-\d\d \d", header)[0].strip()
    if name.startswith('"') and name.endswith('"'):
        raw = codecs.decode(name[1:-1].encode(), "unicode_escape", "replace")
        return raw.encode("latin-1", "replace").decode("utf-8", "replace")
    return name
