"""Load a folder of the user's patches: which files are patches, and in which order they stack."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from posixpath import basename
from typing import Literal

from patcher.errors import CannotRun, did_you_mean
from patcher.registry.answers import ANSWERS_FILE
from patcher.registry.diff import is_cover_letter
from patcher.registry.load import DIFF_SUFFIXES, PATCH_FILE, TEST_FILE, TEST_SUFFIX, load_patch
from patcher.registry.older_texts import is_older_text, refuse_orphan, with_older_texts
from patcher.registry.patch import Patch
from patcher.registry.textfile import read_text
from patcher.syntax.text import with_newlines

SERIES_FILE = "series"
# A script, a diff that a browser or a mail program has named, or a misnamed `series`.
_PATCH_LIKE_NAME = re.compile(
    r".+\.(py|sh|sed|toml|mbox|mbx|eml|dif|(patch|diff)(\.\d+|\.gz|\.xz|\.bz2| ?\(\d+\))?)(\.txt)?"
    r"|series(\.txt)?",
    re.IGNORECASE,
)
_DIFF_HEADER = re.compile(rb"^--- .*\n\+\+\+ .*\n@@ -", re.M)
_NUMBERED = re.compile(r"(?:v\d+-)?(\d+)[-_.]")

_Trace = tuple[str, Literal["any", "whole"] | tuple[str, ...]]
"""A file's name, with some of its lines, or with any change of it, or with a change of it whole.

The name is without folders, since a diff's root is not known yet.
"""


def load_folder(folder: Path, package: str, ignored: Collection[Path] = ()) -> list[Patch]:
    """Return a folder's patches. `ignored` are folders inside it that are read in another way."""
    try:
        if (folder / SERIES_FILE).is_file():
            return _load_series(folder, package, ignored)
        patches = [_load(path, package) for path in _patch_files(folder, ignored)]
    except OSError as error:
        raise CannotRun(f"Cannot read {error.filename}: {error.strerror}.") from None
    numbered = []
    others = []
    for patch in patches:
        if (patch.diffs or patch.outside) and _NUMBERED.match(patch.id):
            numbered.append(patch)
        else:
            others.append(patch)
    numbered.sort(key=lambda patch: int(_NUMBERED.findall(patch.id)[0]))
    return stacked(numbered) + others


def refuse_dangling(path: Path) -> None:
    """Refuse a link to nothing, as `COPY` leaves one when its target is outside the context."""
    if path.is_symlink() and not path.exists():
        raise CannotRun(
            f"{path} is a link to {path.readlink()}, which is not there. "
            "Copy what it points to, or remove it."
        )


def _load(path: Path, package: str) -> Patch:
    return with_older_texts(load_patch(path, package=package), package)


def _load_series(folder: Path, package: str, ignored: Collection[Path]) -> list[Patch]:
    """Return the patches that `series` lists, in its order, and then the folder's others."""
    listed = _read_series(folder / SERIES_FILE)
    patches = stacked([_load(path, package) for path in listed])
    for path in _patch_files(folder, ignored, has_series=True):
        if path in listed:
            continue
        if path.name == PATCH_FILE:
            patches.append(_load(path, package))
            continue
        # A diff that is left out can still be named, but it never stands in the way.
        with suppress(CannotRun):
            patch = _load(path, package)
            if all(patch.id != other.id for other in patches):
                patches.append(replace(patch, opt_in=True))
    return patches


def _read_series(series: Path) -> list[Path]:
    """Return the files that a `series` lists. It has quilt's form: a name and options a line."""
    text = with_newlines(read_text(series))
    if not text.strip() and any(path.suffix in DIFF_SUFFIXES for path in series.parent.iterdir()):
        raise CannotRun(f"{series} is empty, so no diff would apply. List them, or remove it.")
    listed = []
    for number, line in enumerate(text.split("\n"), 1):
        entry = re.sub(r"(^|\s)#.*", "", line).strip()
        if not entry:
            continue
        name, *options = re.split(r"\s+(?=-)", entry)
        for option in options:
            # The number of folders to strip is inferred, like the rest of a diff's root.
            if not re.fullmatch(r"-p ?\d+", option):
                raise CannotRun(f"{series}:{number}: `{option}` is not supported; only `-pN` is.")
        path = series.parent / name.replace("\\", "/")
        if (path / PATCH_FILE).is_file():
            path /= PATCH_FILE
        if not path.is_file():
            hint = did_you_mean(name, [other.name for other in series.parent.iterdir()])
            raise CannotRun(f"{series}:{number}: there is no file {name!r} beside it.{hint}")
        if path in listed:
            raise CannotRun(f"{series}:{number}: {name} is listed twice.")
        if not is_cover_letter(path):
            listed.append(path)
    return listed


def _patch_files(
    folder: Path, ignored: Collection[Path], has_series: bool = False
) -> Iterator[Path]:
    """Yield each `patch.toml` and bare diff of a folder. Refuse what only seems to be a patch."""
    for path in sorted(folder.iterdir()):
        is_own_file = path.name in ("patcher.toml", ANSWERS_FILE)
        if path.name.startswith((".", "__")) or is_own_file or path in ignored:
            continue
        refuse_dangling(path)
        if (path / PATCH_FILE).exists():
            yield path / PATCH_FILE
        elif path.is_dir():
            if not any(other.is_relative_to(path) for other in ignored):
                _refuse_stray_folder(path, has_series)
        elif is_older_text(path):
            if not has_series:
                refuse_orphan(path)
        elif path.suffix in DIFF_SUFFIXES:
            if not is_cover_letter(path):
                yield path
        elif path.name.endswith(TEST_SUFFIX):
            _refuse_lone_test(path)
        elif _is_stray(path, has_series):
            raise _stray_file_error(path)


def _refuse_lone_test(test: Path) -> None:
    """Refuse a test whose diff is not there, since nothing would ever run it."""
    patch_id = test.name.removesuffix(TEST_SUFFIX)
    if not any((test.parent / f"{patch_id}{suffix}").is_file() for suffix in (*DIFF_SUFFIXES, "")):
        raise CannotRun(
            f"{test} would never run, because there is no {patch_id}.diff beside it. Name it after "
            f"its diff, move it into its patch's folder as {TEST_FILE}, or delete it."
        )


def _refuse_stray_folder(folder: Path, has_series: bool) -> None:
    """Refuse a folder that is no patch, but holds a file that seems meant as one."""
    for path in sorted(folder.rglob("*")):
        if _is_stray(path, has_series):
            raise CannotRun(
                f"{path} looks meant as a patch, but {folder} has no {PATCH_FILE}. Add one, "
                f"pass --patch-dir {path.parent} for a folder of diffs, or move the folder away."
            )


def _is_stray(path: Path, has_series: bool) -> bool:
    """Return whether a file that is not loaded seems meant as a patch."""
    if has_series:
        # The series says which diffs count, whatever they are called.
        return path.suffix.lower() in (".py", ".sh", ".sed", ".toml")
    if _PATCH_LIKE_NAME.fullmatch(path.name):
        return True
    if path.suffix in ("", ".txt") and path.is_file() and not path.name.startswith("README"):
        with path.open("rb") as file:
            return bool(_DIFF_HEADER.search(file.read(1 << 16)))
    return False


def _stray_file_error(path: Path) -> CannotRun:
    if path.name == PATCH_FILE:
        return CannotRun(
            f"{path} must lie one folder further down, in a folder named by its ID. "
            f"If {path.parent.name} is that folder, pass its parent to --patch-dir."
        )
    if path.stem.lower() == SERIES_FILE:
        return CannotRun(f"{path} would do nothing. Name it `{SERIES_FILE}`, or move it.")
    return CannotRun(
        f"{path} looks meant as a patch, but would do nothing. A patch is ID/{PATCH_FILE}, "
        "ID.patch or ID.diff: rename it, convert it (`patcher new`), or move it."
    )


def stacked(patches: Sequence[Patch]) -> list[Patch]:
    """Return the patches of a series, each set to follow the earlier ones that it may build on.

    Diffs that do not touch one another's lines get no order, so that one can be taken out alone.
    """
    series = tuple(patch.id for patch in patches)
    in_order = []
    makers: dict[_Trace, set[str]] = defaultdict(set)
    for patch in patches:
        needed, made = _traces(patch)
        follows = set(patch.follows)
        for trace in needed:
            follows |= makers.get(trace, set())
        for trace in made:
            makers[trace].add(patch.id)
        in_order.append(replace(patch, follows=frozenset(follows), series=series))
    return in_order


def _traces(patch: Patch) -> tuple[set[_Trace], set[_Trace]]:
    """Return what a patch needs to find in its files, and what it leaves there."""
    needed: set[_Trace] = set()
    made: set[_Trace] = set()
    for path in patch.paths - {part.file for part in patch.diffs}:
        # Nothing says which lines an anchor or a whole file is about.
        needed |= {(basename(path), "any"), (basename(path), "whole")}
        made |= {(basename(path), "any"), (basename(path), "whole")}
    parts = [part for text in (patch, *patch.older.values()) for part in text.diffs + text.outside]
    for part in parts:
        name = basename(part.file)
        needed.add((name, "whole"))
        made.add((name, "any"))
        if part.kind != "change" or part.creates_file:
            needed |= {(name, "any"), (basename(part.origin), "any")}
            made.add((name, "whole"))
        for hunk in part.hunks:
            # A single line could be the same by chance, so it counts only where there is no more.
            has_context = len(hunk.old) > 1 and any(sign == " " for sign, _ in hunk.lines)
            if not has_context:
                needed.update((name, (line,)) for line in hunk.old)
            made.update((name, (line,)) for line in hunk.new if line not in hunk.old)
            old_pairs = set(pairwise(hunk.old))
            needed.update((name, pair) for pair in old_pairs)
            made.update((name, pair) for pair in set(pairwise(hunk.new)) - old_pairs)
    return needed, made
