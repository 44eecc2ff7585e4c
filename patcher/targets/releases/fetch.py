"""Turn a requirement such as `vllm==0.31.0` into releases, from the cache or from an index."""

import threading
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from patcher.errors import CannotRun
from patcher.targets.releases import cache
from patcher.targets.releases.archive import Archive
from patcher.targets.releases.cache import Entry, Stored
from patcher.targets.releases.progress import note
from patcher.targets.releases.release import Release

if TYPE_CHECKING:
    from patcher.targets.releases.catalog import Catalog, Listing


def fetch_release(requirement: str) -> Release:
    """The newest release that meets a requirement. A cached `vllm==X` needs no network."""
    with closing(Fetcher()) as fetcher:
        return fetcher.fetch(fetcher.resolve(requirement, newest=1)[0])


def parse_requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url or requirement.marker:
        raise CannotRun(
            f"{text.partition('@')[0].strip()!r} is not a release. "
            "Write one as vllm==0.31.0, or several as 'vllm>=0.25,<0.32'."
        )
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def cached(requirement: Requirement) -> list[Entry]:
    """The cached releases that meet a requirement, oldest first."""
    return [
        entry
        for entry in cache.entries()
        if entry.name == requirement.name
        and requirement.specifier.contains(entry.version, prereleases=True)
    ]


class Fetcher:
    """Fetches releases over shared connections. Threads may call `fetch` at once."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._opened: Catalog | None = None
        self._listings: dict[str, Listing] = {}

    def cancel(self) -> None:
        """Make the downloads of other threads fail soon."""
        if self._opened:
            self._opened.cancel()

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def resolve(self, text: str, *, newest: int | None = None) -> list[Entry]:
        """The releases that meet a requirement, oldest first: at least one, at most `newest`."""
        requirement = parse_requirement(text)
        pinned = any(
            clause.operator in ("==", "===") and "*" not in clause.version
            for clause in requirement.specifier
        )
        if pinned and (entries := cached(requirement)):
            return entries[-1:]
        listing = self._listing(requirement.name)
        if pinned:  # as with pip, only an exact version gets a yanked release
            offered, newest = listing.versions(yanked=True), 1
        else:
            # An old list cannot say which release is the newest.
            offered = _all_versions(requirement.name, listing, from_memory=newest is None)
        versions = list(requirement.specifier.filter(offered))
        if not versions:
            raise self._no_release(requirement, offered)
        for failure in listing.failures:
            note(f"Warning: {failure}")
        return [Entry(requirement.name, version) for version in versions[-(newest or 0) :]]

    def fetch(self, entry: Entry) -> Release:
        stored = cache.load(entry)
        if stored is None or self._is_superseded(entry, stored):
            stored = self._download(entry)
        held = dict(stored.contents.held)
        growing = replace(stored, contents=replace(stored.contents, held=held))

        def fetch_file(path: str) -> bytes:
            # A release outlives the fetcher that it came from.
            with closing(Fetcher()) as fetcher:
                held[path] = fetcher._download_file(entry, growing, path)
            cache.save(entry, growing)
            return held[path]

        return Release(str(entry), growing.contents, fetch_file)

    def _download_file(self, entry: Entry, stored: Stored, path: str) -> bytes:
        """One more file, from the very wheel that the rest came from."""
        listing = self._listing(entry.name)
        for link in listing.links(entry.version):
            if link.is_file(stored.wheel, stored.sha256):
                label = f"{path} of {entry}"
                return self._catalog().read(link, label, lambda wheel: wheel.read([path]))[path]
        if listing.failures:
            raise CannotRun(f"{path} of {entry} is not in the cache. {listing.failures[-1]}")
        raise CannotRun(
            f"{path} of {entry} is not in the cache, and the index no longer has {stored.wheel}. "
            f"Run `patcher cache clear {entry}` and try again."
        )

    def _download(self, entry: Entry) -> Stored:
        listing = self._listing(entry.name)
        if not (links := listing.links(entry.version)):
            raise self._no_release(Requirement(str(entry)), listing.versions(yanked=False))
        link = links[0]
        if link.yanked:
            note(f"Warning: {entry} has been yanked from its index.")
        contents = self._catalog().read(link, str(entry), Archive.contents)
        stored = Stored(link.filename, link.sha256, contents)
        cache.save(entry, stored)
        return stored

    def _is_superseded(self, entry: Entry, stored: Stored) -> bool:
        """Whether an index that had to be asked anyway has only other builds of this version."""
        listing = self._listings.get(entry.name)
        links = listing.links(entry.version) if listing else []
        return bool(links) and not any(link.is_file(stored.wheel, stored.sha256) for link in links)

    def _no_release(self, requirement: Requirement, offered: list[Version]) -> CannotRun:
        if failures := self._listing(requirement.name).failures:
            return failures[-1]
        missing = f"No wheel of {requirement} is at {self._catalog().places}."
        if not offered:
            return CannotRun(f"{missing} Check the name, and pip's or uv's index settings.")
        return CannotRun(f"{missing} The newest there: {', '.join(map(str, offered[-5:]))}.")

    def _catalog(self) -> "Catalog":
        from patcher.targets.releases.catalog import Catalog  # slow: it imports httpx

        with self._lock:
            self._opened = self._opened or Catalog()
            return self._opened

    def _listing(self, name: str) -> "Listing":
        with self._lock:
            if name not in self._listings:
                self._listings[name] = self._catalog().listing(name)
            return self._listings[name]


def _all_versions(name: str, listing: "Listing", *, from_memory: bool) -> list[Version]:
    """What a range is chosen from. Without the main index it would pass on too few releases."""
    versions = listing.versions(yanked=False)
    if listing.main_failure is None:
        if versions:
            cache.save_listing(name, versions)
        return versions
    remembered = cache.load_listing(name) if from_memory and listing.offline else []
    if not remembered:
        raise listing.main_failure
    note(f"Going by the index's last answer: any {name} after {remembered[-1]} is left out.")
    return sorted({*versions, *remembered})
