"""Keep releases on disk, one file each, and what the indexes last offered."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from patcher.targets.cache import (
    PARTIAL,
    delete,
    files_in,
    note_corrupt,
    note_unwritable,
    root,
)
from patcher.targets.contents import Contents, pack, unpack

FORMAT = 1
_RELEASE, _OFFERS = ".release", ".offers"
_OLD_OFFERS = ".listing"
"""Earlier versions kept the offers without saying whose they were. Such a file is only deleted."""


@dataclass(frozen=True, order=True)
class Entry:
    """The cache's place for one release."""

    name: str
    version: Version

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def path(self) -> Path:
        return folder() / f"{self}{_RELEASE}"

    @property
    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:  # Another process has cleared it.
            return 0


@dataclass(frozen=True)
class Stored:
    """A release, and the wheel that it came from. No URL is kept: one may hold a secret."""

    wheel: str
    build: str | None
    """The `Link.build` of the wheel. A file of an earlier version of patcher may lack it."""
    contents: Contents


@dataclass(frozen=True)
class Offers:
    """What one set of indexes offered of a project when they were last asked."""

    builds: Mapping[str, str]
    """For each version, the `Link.build` of its best wheel."""
    yanked: list[str]
    settled: bool
    """Whether every place answered and none is a local folder, whose wheels may change."""


def folder() -> Path:
    """Return the folder of the releases, which need not exist."""
    return root() / f"releases-v{FORMAT}"


def entries() -> list[Entry]:
    """Return the cached releases, oldest first."""
    found = []
    for path in files_in(folder(), _RELEASE):
        name, _, version = path.stem.partition("==")
        with suppress(InvalidVersion):
            found.append(Entry(name, Version(version)))
    return sorted(found)


def load(entry: Entry) -> Stored | None:
    """Return a release, or None if it is absent or corrupt."""
    try:
        found = unpack(entry.path.read_bytes())
    except OSError:
        return None
    if found:
        contents, labels = found
        # The name is inside too, so that a file copied over another is not believed.
        if labels.get("file") == entry.path.name:
            return Stored(labels["wheel"] or "", labels["sha256"], contents)
    note_corrupt(entry.path)
    return None


def save(entry: Entry, stored: Stored) -> None:
    labels = {"format": FORMAT, "file": entry.path.name}
    labels |= {"wheel": stored.wheel, "sha256": stored.build}
    _write(entry.path, pack(stored.contents, labels))


def load_offers(name: str, places: str) -> Offers | None:
    """Return what the places with this digest last offered, if they were ever asked."""
    try:
        saved = json.loads(_offers_path(name, places).read_bytes())
        return Offers(saved["builds"], saved["yanked"], saved["settled"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def save_offers(name: str, places: str, offers: Offers) -> None:
    _write(_offers_path(name, places), json.dumps({"format": FORMAT, **vars(offers)}).encode())


def has_offers(name: str) -> bool:
    """Return whether the offers of any indexes are known for a project."""
    return any(path.name.startswith(f"{name}@") for path in files_in(folder(), _OFFERS))


def remove(unwanted: Iterable[Entry]) -> None:
    delete(entry.path for entry in unwanted)


def clear() -> None:
    """Delete every file that patcher put in the folder, and nothing else."""
    delete(files_in(folder(), _RELEASE, _OFFERS, _OLD_OFFERS, PARTIAL))


def _offers_path(name: str, places: str) -> Path:
    return folder() / f"{name}@{places}{_OFFERS}"


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{os.urandom(16).hex()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        note_unwritable(path, error)
    finally:
        with suppress(OSError):
            partial.unlink()
