"""Find the files that someone has edited: how a target differs from its base."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from patcher.engine.codec import decode
from patcher.engine.source import Source, is_python
from patcher.engine.target import OWN_FOLDER, Target
from patcher.engine.tree import same
from patcher.install.releases.release import Release
from patcher.registry.lexical import with_newlines

# Compiled code, and what editors, `sed -i` and `patch` leave behind.
_NOT_AN_EDIT = re.compile(rf"/{OWN_FOLDER}/|/[.#]|\.(so(\.\d+)*|pyd|orig|rej|bak|swp)$|~$")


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
    try:
        return one.text == other.text or (is_python(one.path) and same(one.tree, other.tree))
    except SyntaxError:
        return False


def suspects(base: Target, edited: Target, packages: Iterable[str], origin: Target) -> list[str]:
    """The paths worth comparing. `origin` is where `base` comes from."""
    paths = set[str]()
    for package in packages:
        paths.update(edited.files(package))
        # Slimmed images drop data files, so only a missing module counts as deleted.
        paths.update(filter(is_python, base.files(package)))
    return [
        path
        for path in sorted(paths)
        if not _NOT_AN_EDIT.search(path) and not _is_as_released(origin, path, edited)
    ]


def revisions(base: Target, edited: Target, paths: Iterable[str]) -> Iterator[Revision]:
    for path in paths:
        if (old := base.read(path)) != (new := edited.read(path)):
            yield Revision(path, old, new)


def _is_as_released(origin: Target, path: str, edited: Target) -> bool:
    """Spares downloading each data file of a release, by its hash in the release's RECORD."""
    if not isinstance(origin, Release) or is_python(path):
        return False
    digest = base64.urlsafe_b64encode(hashlib.sha256(edited.read(path) or b"").digest())
    row = b"%b,sha256=%b," % (path.encode(errors="surrogateescape"), digest.rstrip(b"="))
    held = origin.contents.held
    return any(row in held[name] for name in held if name.endswith(".dist-info/RECORD"))
