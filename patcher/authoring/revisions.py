"""Find the files that someone has edited: how a target differs from its base."""

import base64
import csv
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from patcher.engine.proof import prove
from patcher.engine.target import Target
from patcher.registry.diff_paths import is_excluded
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.source import Source
from patcher.syntax.text import decode, is_python, with_newlines
from patcher.targets.wheel import Release

# Programs and libraries, and what editors, `sed -i` and `patch` leave behind.
_NOT_AN_EDIT = re.compile(rf"/{OWN_FOLDER}/|/[.#]|(/[^./]+|\.so[.\d]*|\.(pyd|orig|rej|bak|swp)|~)$")


@dataclass(frozen=True)
class Revision:
    """One file before and after. None stands for no file."""

    path: str
    old: bytes | None
    new: bytes | None

    @property
    def is_binary(self) -> bool:
        return any(b"\0" in data for data in (self.old, self.new) if data)


def source_of(path: str, data: bytes) -> Source:
    """The text with plain line ends, which are no part of an edit."""
    return Source(path, [with_newlines(line) for line in decode(path, data)[0]])


def means_the_same(one: Source, other: Source) -> bool:
    """The same text or, for Python, the same syntax tree."""
    if one.text == other.text or not is_python(one.path):
        return one.text == other.text
    try:
        prove(one, other, intents=())
    except SyntaxError:
        return False
    return True


def suspects(
    base: Target, edited: Target, packages: Iterable[str], exclude: Sequence[str]
) -> list[str]:
    """The paths that a person may have edited."""
    paths = set[str]()
    for package in packages:
        paths.update(edited.files(package))
        # Slimmed images drop data files, so only a missing module counts as deleted.
        paths.update(filter(is_python, base.files(package)))
    return [
        path
        for path in sorted(paths)
        if not _NOT_AN_EDIT.search(path) and not is_excluded(path, exclude)
    ]


def revisions(base: Target, edited: Target, paths: Iterable[str]) -> Iterator[Revision]:
    for path in paths:
        if (old := base.read(path)) != (new := edited.read(path)):
            yield Revision(path, old, new)


def as_released(base: Target, edited: Target, paths: Iterable[str]) -> set[str]:
    """The data files that have the hash in a release's RECORD, which spares downloading them."""
    if not isinstance(base, Release):
        return set()
    records = (data for name, data in base.contents.held.items() if name.endswith("-info/RECORD"))
    rows = csv.reader(b"".join(records).decode(errors="replace").splitlines())
    recorded = {tuple(row[:2]) for row in rows}

    def row_of(path: str) -> tuple[str, str]:
        digest = base64.urlsafe_b64encode(hashlib.sha256(edited.read(path) or b"").digest())
        return path, f"sha256={digest.decode().rstrip('=')}"

    return {path for path in paths if not is_python(path) and row_of(path) in recorded}
