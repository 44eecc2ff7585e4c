"""Make a diff give other files, and keep the text of each file's part that still holds."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import commonpath

from patcher.authoring.diff_rewrite import NewHunks, with_new_hunks
from patcher.authoring.wanted import ChangedFile, source_of
from patcher.errors import PatchFailed
from patcher.registry.diff_text import Section, parse_sections
from patcher.registry.patch import FileDiff
from patcher.syntax.text import split_lines, with_newlines, without_ends

_GIT_HEADER_LINE = re.compile(r"index |(old|new|deleted file|new file) mode |rename |copy |simil")
_EMPTY_BLOB = "e69de29"
_PLACEHOLDER = "@@ -1 +1 @@\n-old\n+new\n"


@dataclass(frozen=True)
class _Style:
    """How a diff spells its paths: `vllm/v1/x.py` may be `a/v1/x.py` and `b/v1/x.py`."""

    old_side: str = "a/"
    new_side: str = "b/"
    root: str = ""
    is_git: bool = True


@dataclass(frozen=True)
class OldDiff:
    """A diff before it is changed. With the defaults it is one that is still to be written."""

    path: Path
    text: str = ""
    parts: Sequence[FileDiff] = ()
    """Its parts, with their installed paths."""
    given: Mapping[str, bytes | None] = field(default_factory=dict)
    """What it makes of each file that it changes."""
    stuck: Collection[str] = ()
    """The files whose parts cannot stay."""

    @property
    def files(self) -> set[str]:
        return {part.file for part in self.parts}

    def giving(self, changes: Sequence[ChangedFile]) -> str:
        """Return the text of a diff that makes exactly these changes."""
        by_path = {changed.path: changed for changed in changes}
        touched = self._touched(by_path)
        if not touched:
            return self.text
        lines = split_lines(with_newlines(self.text.replace("\r\r\n", "\n")))
        if lines:
            lines[-1] = lines[-1].removesuffix("\n") + "\n"
        sections = self._sections("".join(lines))
        style = self._style(sections, lines)
        if not all(path.startswith(style.root) for path in touched):
            style = _Style(is_git=style.is_git)
            touched |= self.files

        # A file that is changed before and after keeps its part, which only gets new hunks.
        kinds = {part.file: part.kind for part in self.parts}
        rehunked = [by_path[path] for path in sorted(touched & by_path.keys())]
        rehunked = [changed for changed in rehunked if _kind(changed) == "change"]
        stay = set()
        if style == self._style(sections, lines):
            stay = {changed.path for changed in rehunked if kinds.get(changed.path) == "change"}
        anew = {path: _part(by_path[path], style) for path in (touched - stay) & by_path.keys()}
        text = _with_parts(lines, sections, touched - stay, anew)
        if not parse_sections(text, self.path):
            return text
        hunks = [_new_hunks(changed) for changed in rehunked]
        return with_new_hunks(text, self.path, sorted(self.files | touched), hunks)

    def _touched(self, by_path: Mapping[str, ChangedFile]) -> set[str]:
        """Return the files whose part has to be written anew, or has to go."""
        touched = set(self.stuck) | (self.given.keys() - by_path.keys())
        for path, changed in by_path.items():
            if path not in self.given or not _has_same_lines(path, self.given[path], changed.new):
                touched.add(path)
        # A rename is one part of the text, for two files.
        for part in self.parts:
            pair = {part.file, part.origin}
            if part.kind == "copy" and pair & touched:
                touched |= pair & self.files
        return touched

    def _sections(self, text: str) -> list[tuple[str, Section]]:
        """Return each section with the installed file that it is about, or "" if there is none."""
        sections = parse_sections(text, self.path)
        by_name = {}
        for file in {part.file for part in self.parts if part.kind != "drop"}:
            # Of `tests/x.py` and `x.py`, only the shorter can be a file whose whole name is in it.
            names = sorted({section.names[1] for section in sections}, key=len)
            by_name[max(names, key=lambda name: len(_shared_end(name, file)))] = file
        return [(by_name.get(section.names[1], ""), section) for section in sections]

    def _style(self, sections: Sequence[tuple[str, Section]], lines: Sequence[str]) -> _Style:
        is_git = not lines or any(line.startswith("diff --git ") for line in lines)
        # The part of a changed file has both names, and so shows both sides.
        for file, section in sorted(sections, key=lambda pair: bool(pair[1].flags)):
            if file and not section.is_move:
                old, new = section.names
                shared = _shared_end(new, file)
                old_side, new_side = old.removesuffix(shared), new.removesuffix(shared)
                if {old_side, new_side} <= {"a/", "b/"}:
                    old_side, new_side = "a/", "b/"
                return _Style(old_side, new_side, file.removesuffix(shared), is_git)
        return _Style(is_git=is_git)


def _shared_end(one: str, other: str) -> str:
    """Return the last steps that two paths have in common."""
    backwards = ["/".join(reversed(path.strip("/").split("/"))) for path in (one, other)]
    return "/".join(reversed(commonpath(backwards).split("/")))


def _has_same_lines(path: str, one: bytes | None, other: bytes | None) -> bool:
    if one is None or other is None:
        return one is other
    return source_of(path, one).text == source_of(path, other).text


def _kind(changed: ChangedFile) -> str:
    if changed.old is None:
        return "add"
    if changed.new is None:
        return "delete"
    return "change"


def _lines(path: str, data: bytes | None) -> list[str]:
    return without_ends(source_of(path, data or b"").lines)


def _new_hunks(changed: ChangedFile) -> NewHunks:
    old, new = _lines(changed.path, changed.old), _lines(changed.path, changed.new)
    return NewHunks(changed.path, changed.path, old, new)


def _part(changed: ChangedFile, style: _Style) -> str:
    """Return a file's part of a diff. That of a changed file has a placeholder for its hunks."""
    name = changed.path.removeprefix(style.root)
    old, new = style.old_side + name, style.new_side + name
    git_header = f"diff --git {old} {new}\n"
    kind = _kind(changed)
    if kind == "change":
        return f"{git_header if style.is_git else ''}--- {old}\n+++ {new}\n{_PLACEHOLDER}"

    data = changed.new or changed.old or b""
    lines = _lines(changed.path, data)
    if kind == "add":
        git_header += "new file mode 100644\n"
        index = f"index 0000000..{_EMPTY_BLOB}\n"
        text = f"--- /dev/null\n+++ {new}\n@@ -0,0 +1,{len(lines)} @@\n"
        text += "".join(f"+{line}\n" for line in lines)
    else:
        git_header += "deleted file mode 100644\n"
        index = f"index {_EMPTY_BLOB}..0000000\n"
        text = f"--- {old}\n+++ /dev/null\n@@ -1,{len(lines)} +0,0 @@\n"
        text += "".join(f"-{line}\n" for line in lines)
    if not lines:  # Only git's header can speak of an empty file.
        return git_header + index
    if re.search("[\ud800-\udfff]", text):
        raise PatchFailed(f"{changed.path} is not UTF-8, so a diff cannot hold it.")
    if not data.endswith((b"\n", b"\r")):
        text += "\\ No newline at end of file\n"
    return f"{git_header if style.is_git else ''}{text}"


def _with_parts(
    lines: Sequence[str],
    sections: Sequence[tuple[str, Section]],
    gone: Collection[str],
    anew: Mapping[str, str],
) -> str:
    """Return a diff without the parts of some files, and with new parts in their place or last."""
    to_place = dict(sorted(anew.items()))
    text = ""
    row = 0
    for file, section in sections:
        rows = _rows_of(section, lines)
        text += "".join(lines[row : rows.start])
        if file in gone:
            text += "".join(_notes_in(section, lines)) + to_place.pop(file, "")
        else:
            text += "".join(lines[rows.start : rows.stop])
        row = rows.stop
    return text + "".join(to_place.values()) + "".join(lines[row:])


def _rows_of(section: Section, lines: Sequence[str]) -> range:
    start, stop = section.line - 1, section.line
    if start and lines[start].startswith("--- ") and lines[start - 1].startswith("diff "):
        start -= 1
    if section.hunks:
        return range(start, _end_of_hunk(section, -1, lines))
    while stop < len(lines) and _GIT_HEADER_LINE.match(lines[stop]):
        stop += 1
    return range(start, stop)


def _end_of_hunk(section: Section, index: int, lines: Sequence[str]) -> int:
    row = section.hunks[index].line
    for _ in section.hunks[index].lines:
        row += 1
        if row < len(lines) and lines[row].startswith("\\"):  # No newline at end of file.
            row += 1
    return row


def _notes_in(section: Section, lines: Sequence[str]) -> Iterator[str]:
    """Yield the lines that someone has written between a section's hunks."""
    for index, hunk in enumerate(section.hunks[1:]):
        yield from lines[_end_of_hunk(section, index, lines) : hunk.line - 1]
