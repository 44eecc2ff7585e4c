"""One release of a project, and its file in the cache."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from patcher.targets import cache
from patcher.targets.contents import Contents, load_contents, save_contents


@dataclass(frozen=True)
class Stored:
    """A release, and the wheel that it came from. No URL is kept: one may hold a secret."""

    wheel: str
    build: str
    """The `Link.build` of the wheel."""
    contents: Contents


@dataclass(frozen=True, order=True)
class Entry:
    """A release by its name and version."""

    name: str
    version: Version

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def path(self) -> Path:
        return cache.path_of("release", str(self))

    def load(self) -> Stored | None:
        """Return the release from the cache, or None if it is absent or corrupt."""
        found = load_contents(self.path)
        if found is None:
            return None
        contents, labels = found
        return Stored(labels["wheel"], labels["build"], contents)

    def save(self, stored: Stored) -> None:
        labels = {"wheel": stored.wheel, "build": stored.build}
        save_contents(self.path, str(self), stored.contents, labels)


def cached_releases(requirement: Requirement | None = None) -> dict[Entry, cache.Item]:
    """Return the cached releases, or those that meet a requirement, oldest first."""
    found = {}
    for item in cache.items("release"):
        name, _, version = item.path.stem.partition("==")
        with suppress(InvalidVersion):
            entry = Entry(name, Version(version))
            if requirement is None or _meets(entry, requirement):
                found[entry] = item
    return {entry: found[entry] for entry in sorted(found)}


def _meets(entry: Entry, requirement: Requirement) -> bool:
    is_in_range = requirement.specifier.contains(entry.version, prereleases=True)
    return entry.name == requirement.name and is_in_range
