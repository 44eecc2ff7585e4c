"""Compare a whole environment with the RECORDs of its distributions."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from patcher.errors import CannotRun
from patcher.syntax.text import is_python
from patcher.targets.install.disk import names_in, read_file, text_of
from patcher.targets.record import SOURCE_SUFFIXES, Row, rows_of
from patcher.targets.target import Unrecorded

_Listed = Mapping[str, list[tuple[Row, str]]]
"""For each path, the rows that list it, each with its distribution as `name==version`."""

_NEW_FILE_SUFFIXES = (*SOURCE_SUFFIXES, ".pth", ".so")
_OF_THE_VENV = ("_virtualenv.py", "_virtualenv.pth")


def unrecorded_in(sites: Sequence[str], main_site: str) -> list[Unrecorded]:
    """Return each file that is not as it was installed, and each package that has no RECORD."""
    found: list[Unrecorded] = []
    for site in sites:
        listed = _listed_in(site)
        for path, rows in listed.items():
            if how := _how_changed(os.path.join(site, path), [row for row, _ in rows]):
                found.append(Unrecorded(path, how, rows[0][1], rows[0][0].matches))
        found += _unlisted(site, listed, is_main_site=site == main_site)
    return sorted(found, key=lambda file: file.path)


def _listed_in(site: str) -> _Listed:
    listed = defaultdict(list)
    for name in names_in(site):
        if not name.endswith(".dist-info"):
            continue
        release = name.removesuffix(".dist-info").replace("-", "==", 1)
        for row in rows_of(text_of(os.path.join(site, name, "RECORD"))):
            top, slash, _ = row.path.partition("/")
            if top.isidentifier() or not slash:
                listed[row.path].append((row, release))
    return listed


def _how_changed(file: str, rows: list[Row]) -> str:
    """Return how a file differs from its rows, or "". Several distributions may list one file."""
    if not rows[0].digest or file.endswith(".pyc"):
        return ""
    if not os.path.isfile(file):
        # Slimmed images drop data files, so only a missing module is worth a mention.
        if is_python(file):
            return "missing"
        return ""
    if rows[0].is_compared or file.endswith(".pth"):
        try:
            content = read_file(file) or b""
        except CannotRun:
            return "unreadable"
        if any(row.matches(content) for row in rows):
            return ""
        return "edited"
    # Libraries come to gigabytes, so their size has to do.
    if any(row.size in ("", str(os.path.getsize(file))) for row in rows):
        return ""
    return "replaced"


def _unlisted(site: str, listed: _Listed, *, is_main_site: bool) -> Iterator[Unrecorded]:
    """Yield the new files of the packages that are listed, and what is new at the top level."""
    packages = {path.partition("/")[0] for path in listed}
    # Debian's packages and old installs have an egg-info, which lists no files.
    without_record = set(_OF_THE_VENV)
    for name in names_in(site):
        if name.endswith((".egg-info", ".dist-info")):
            for top in text_of(os.path.join(site, name, "top_level.txt")).split():
                without_record.update((top, f"{top}.py"))

    for name in names_in(site):
        entry = os.path.join(site, name)
        if name in packages:
            for path in _files_under(site, name):
                if path not in listed and path.endswith(_NEW_FILE_SUFFIXES):
                    yield Unrecorded(path, "new")
        elif name in without_record or not is_main_site:
            continue
        elif name.endswith((".py", ".pth")):
            yield Unrecorded(name, "new")
        elif name.isidentifier() and os.path.isfile(os.path.join(entry, "__init__.py")):
            yield Unrecorded(f"{name}/", "no RECORD")


def _files_under(site: str, package: str) -> Iterator[str]:
    for folder, subfolders, names in os.walk(os.path.join(site, package)):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        relative = os.path.relpath(folder, site)
        for name in names:
            yield f"{relative}/{name}"
