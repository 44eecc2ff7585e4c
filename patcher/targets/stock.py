"""What the cache holds of every kind of target, for `patcher cache`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher.targets import cache
from patcher.targets.cache import Item
from patcher.targets.releases import cache as release_cache
from patcher.targets.releases.fetch import cached, parse_requirement


@dataclass(frozen=True)
class Stock:
    """All of the cache, or a part of it."""

    releases: Mapping[release_cache.Entry, int]
    """The releases, oldest first, with their sizes."""
    items: Sequence[Item]
    is_everything: bool

    @property
    def folder(self) -> Path:
        """Return the nearest folder that holds all of it."""
        if self.items:
            return cache.root()
        return release_cache.folder()

    def remove(self) -> None:
        if self.is_everything:
            release_cache.clear()
            cache.clear()
        else:
            release_cache.remove(self.releases)
            cache.delete(item.path for item in self.items)


def choose(spec: str | None) -> Stock:
    """Return what meets a requirement, or has a name that starts with `spec`, or everything."""
    entries, items = [], []
    if spec is None:
        entries, items = release_cache.entries(), cache.items()
    elif ":" in spec or spec.startswith("git+"):
        items = [item for item in cache.items() if item.source.startswith(spec)]
    else:
        entries = cached(parse_requirement(spec))
    return Stock({entry: entry.size for entry in entries}, items, is_everything=spec is None)
