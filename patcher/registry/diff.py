"""Work out what a diff does to each installed file, over all of its commits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, product
from pathlib import Path
from posixpath import normpath

from patcher.errors import CannotRun
from patcher.registry.diff_paths import DiffPaths, is_excluded, names_site_packages
from patcher.registry.diff_text import Commit, Section, parse_commits
from patcher.registry.patch import FileDiff, Hunk
from patcher.registry.paths import is_repository_only, is_target_path, may_be_in_package
from patcher.registry.textfile import read_text
from patcher.syntax.text import is_python, with_newlines

RELEASE = r"v?[0-9]{1,9}(?:\.[0-9]{1,9})+(?:(?:a|b|rc|\.post)[0-9]{1,9})?"
"""The form of the version in `merged`."""

_SUBJECT = re.compile(r"^Subject: (?:\[.*?\] *)?(.*(?:\n[ \t].*)*)", re.M)


@dataclass(frozen=True)
class Diff:
    """A diff's parts, with the paths that they have if the diff is a repository's."""

    files: tuple[FileDiff, ...] = ()
    skipped: tuple[str, ...] = ()
    """The paths that are excluded, or seem not to be installed."""
    subject: str = ""
    outside: tuple[FileDiff, ...] = ()
    """The parts that seem not to be installed. Only a target can settle that."""
    warnings: tuple[str, ...] = ()
    merged: str = ""
    origin: str = ""
    path: Path | None = None


def parse_diff(
    text: str, path: Path, exclude: Sequence[str], package: str, root: str | None = None
) -> Diff:
    """Return the diff that `text` holds. `path` names it in errors."""
    # A line has two CRs where the diff of a CRLF file was itself saved with CRLF.
    text = with_newlines(text.replace("\r\r\n", "\n"))
    commits = parse_commits(text, path)
    sections = list(chain.from_iterable(commit.sections for commit in commits))
    pairs = [section.sides for section in sections if section.sides]
    paths = DiffPaths(pairs, package, root)
    if root is not None:
        exclude = [*exclude, *(normpath(f"{root}/{pattern}") for pattern in exclude)]

    for commit in commits:
        _refuse_if_cut_short(commit, paths, exclude, path)
    warnings = []
    by_file: dict[str, list[FileDiff]] = {}
    skipped = []
    for section in sections:
        old, new = _installed_names(section, paths)
        if "/../" in section.new and "/" not in new:
            raise CannotRun(f"{path}:{section.line}: {section.new} leaves the compared folder.")
        parts = _parts(section, old, new, exclude, f"{path}:{section.line}")
        if all(part.file != new for part in parts):
            skipped.append(new)
        for part in parts:
            by_file.setdefault(part.file, []).append(part)
        is_wanted = not (is_excluded(new, exclude) or is_repository_only(new))
        if is_wanted and section.flags & {"mode", "executable"} and _may_be_a_program(section):
            warnings.append(f"the diff sets the mode of {new}, which patcher does not: run chmod")

    is_stated = root is not None or any(names_site_packages(new) for _, new in pairs)
    files, outside = [], []
    squashed = [_squash_or_refuse(parts, path) for parts in by_file.values()]
    for part in filter(None, squashed):
        if is_repository_only(part.file) and not (is_stated and is_target_path(part.file)):
            outside.append(part)
            skipped.append(part.file)
        elif part.refusal and part.file.startswith((f"{package}/", "/", "../")):
            raise CannotRun(part.refusal)
        else:
            files.append(part)
    if not files and not any(may_be_in_package(part.file) for part in outside):
        why = "it is no unified diff"
        if skipped:
            why = f"it only touches {', '.join(skipped[:3])}"
        raise CannotRun(f"{path} changes no installed file: {why}. Make it with `git diff`.")
    return Diff(
        files=tuple(files),
        skipped=tuple(dict.fromkeys(skipped)),
        subject=_subject(text),
        outside=tuple(outside),
        warnings=tuple(dict.fromkeys(warnings)),
        merged=_merged(text),
        origin=_field(text, "Origin"),
        path=path,
    )


def is_cover_letter(path: Path) -> bool:
    """Return whether a file is the mail that `git format-patch` puts in front of a series."""
    if not re.match(r"(v\d+-)?0+-", path.name):
        return False
    subject = re.search(r"^Subject: \[[^]]*\b0+/\d+\]", read_text(path), re.M)
    return subject is not None


def _may_be_a_program(section: Section) -> bool:
    """Return whether a file's mode may matter. A module's does only if it starts with `#!`."""
    first_lines = [hunk.new[0] for hunk in section.hunks if hunk.row == 0 and hunk.new]
    if first_lines:
        return first_lines[0].startswith("#!")
    return not is_python(section.new) and "add" not in section.flags


def _refuse_if_cut_short(
    commit: Commit, paths: DiffPaths, exclude: Sequence[str], path: Path
) -> None:
    """Refuse a diff that lacks its end, going by its diffstat. A gap elsewhere is on purpose."""
    is_open = not commit.sections or commit.sections[-1].ending != "closed"
    for number, row in enumerate(commit.stat):
        name = paths.installed(row.path)
        found = sum(_changed_lines(s) for s in commit.sections if row.is_about(s))
        if found >= row.changed_lines or is_excluded(name, exclude) or is_repository_only(name):
            continue
        fact = f"the diffstat counts {row.changed_lines} changed lines in {row.path}"
        fact += f", and the diff has {found}"
        later_rows = commit.stat[number + 1 :]
        has_later = any(later.is_about(s) for later, s in product(later_rows, commit.sections))
        if is_open and not has_later:
            raise CannotRun(
                f"{path}:{row.line}: {fact}. It was cut short: get it again. "
                "If you removed the rest on purpose, delete that line too."
            )


def _changed_lines(section: Section) -> int:
    total = 0
    for hunk in section.hunks:
        total += sum(sign != " " for sign, _ in hunk.lines)
    return total


def _installed_names(section: Section, paths: DiffPaths) -> tuple[str, str]:
    """Return a section's old and new path, as they would be under site-packages."""
    old, new = map(paths.installed, section.names)
    if "delete" in section.flags:
        return old, old
    if "/" in new and "/" not in section.new and not section.is_move:
        # As in `diff -u original/module.py module.py`, the bare name may be the one that counts.
        old = paths.installed(section.new)
        if new.startswith(("/", "../")):
            new = old
    return old, new


def _field(text: str, name: str) -> str:
    """Return a field of the diff's DEP-3 header, or "". Its line may be a `#` comment."""
    header = re.split(r"^(?:---|diff |Index: )", text, maxsplit=1, flags=re.M)[0]
    found = re.search(rf"^(?:# ?)?{name}:(.*)", header, re.M | re.I)
    return found[1].strip() if found else ""


def _merged(text: str) -> str:
    """Return the release in `Applied-Upstream`. DEP-3 also allows a commit or an address there."""
    for item in _field(text, "Applied-Upstream").split(","):
        if re.fullmatch(RELEASE, item.strip()):
            return item.strip()
    return ""


def _subject(text: str) -> str:
    """Return the subject of the first commit, if the diff has one."""
    subject = _SUBJECT.search(text.partition("\n--- ")[0])
    if subject:
        return " ".join(subject[1].split())
    return ""


def _parts(
    section: Section, old: str, new: str, exclude: Sequence[str], place: str
) -> list[FileDiff]:
    """Return what a section does to each file. `place` is its file and line, for a refusal."""
    if is_excluded(new, exclude) or "__pycache__" in new.split("/"):
        return []
    flags = section.flags
    hunks = tuple(hunk for hunk in section.hunks if hunk.old != hunk.new)
    part = FileDiff(new, "change", hunks, blobs=section.blobs, ending=section.ending)
    if reason := _why_not(section, new):
        part = replace(part, refusal=f"{place}: {reason}.")

    if "add" in flags:
        return [replace(part, kind="add", final_newline="no final newline" not in flags)]
    if "delete" in flags:
        return [replace(part, kind="delete")]
    if section.is_move:
        parts = [replace(part, kind="copy", origin=old)]
        if "rename" in flags and not is_excluded(old, exclude):
            parts.append(FileDiff(old, "drop"))
        return parts
    if old != new:
        part = replace(part, origin=old)
    if hunks or part.refusal:
        return [replace(part, final_newline="no final newline" not in flags)]
    return []


def _why_not(section: Section, path: str) -> str:
    """Return why a section cannot be applied, or "" if it can."""
    flags = section.flags
    if "no text" in flags:
        return (
            f"the diff names {path} but does not hold its text. Make it with `diff -ruN`, "
            "or name the file in `exclude`"
        )
    if "link" in flags:
        return f"{path} is a symlink or a submodule. Name it in `exclude`"
    if path.startswith(("/", "../")):
        return f"{path!r} must be a relative path with `/` and no `..`"
    if flags & {"add", "delete", "copy", "rename"}:
        return ""
    if not section.hunks and "mode" not in flags:
        return f"no hunk follows the header of {path}. The diff may have been cut short"
    if section.ending == "mid-line" and section.hunks[-1].old == section.hunks[-1].new:
        return f"the last hunk of {path} changes nothing. The diff may have been cut short"
    changes_nothing = all(hunk.old == hunk.new for hunk in section.hunks)
    if section.hunks and changes_nothing and not is_python(path):
        return (
            f"the diff changes only line ends in {path}, and a patched file keeps its own. "
            "Name it in `exclude`"
        )
    return ""


def _squash_or_refuse(parts: list[FileDiff], path: Path) -> FileDiff | None:
    """Return one part for all of a file's commits. It carries a refusal if there can be none."""
    for part in parts:
        if part.refusal:
            return part
    try:
        return _squash(parts)
    except ValueError as error:
        return replace(parts[0], refusal=f"{path}: {error}. Use the pull request's .diff instead.")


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
    hunks = _hunks_of(lines, first.hunks)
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


def _hunks_of(lines: list[_Line], first_hunks: Sequence[Hunk]) -> tuple[Hunk, ...]:
    """Return a hunk for each stretch of known lines that holds a change."""
    # Only the first commit's headings describe the file that the result is applied to.
    headings = {hunk.row: hunk.heading for hunk in first_hunks}
    hunks = []
    row = 0
    for is_known, stretch in groupby(lines, key=lambda line: line.text is not None):
        hunk = Hunk(
            row, tuple((line.sign, line.text or "") for line in stretch), headings.get(row, "")
        )
        if is_known and hunk.old != hunk.new:
            hunks.append(hunk)
        row += len(hunk.old)
    return tuple(hunks)
