"""Turn a requirement such as `vllm==0.31.0` into releases, from the cache or from an index.

The modules that import httpx are imported on first use, since a cached release needs none.
"""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from patcher.errors import CannotRun
from patcher.targets.progress import note
from patcher.targets.releases import cache
from patcher.targets.releases.cache import Entry, Stored
from patcher.targets.wheel import Release

if TYPE_CHECKING:
    from patcher.targets.releases.client import Client
    from patcher.targets.releases.index import Listing

AHEAD = 4
"""How many releases are fetched at once. Each holds its sources in memory."""


def fetch_release(requirement: str, package: str | None = None) -> Release:
    """Return the newest release that meets a requirement. A cached `vllm==X` needs no network.

    `package` is the import name of the main package, where the requirement's name is not.
    """
    with closing(Fetcher()) as fetcher:
        [entry] = fetcher.resolve(requirement, newest=1)
        return fetcher.fetch(entry, package or entry.name)


def fetch_releases(
    requirements: Iterable[str], package: str, *, newest: int | None = None
) -> Generator[Release, None, None]:
    """Yield the releases of each requirement, or its `newest` few: each once, oldest first."""
    with closing(Fetcher()) as fetcher, ThreadPoolExecutor(AHEAD) as pool:
        entries: set[Entry] = set()
        for requirement in requirements:
            entries.update(fetcher.resolve(requirement, newest=newest))
        started: deque[Future[Release]] = deque()
        try:
            for entry in sorted(entries):
                started.append(pool.submit(fetcher.fetch, entry, package))
                if len(started) == AHEAD:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            fetcher.cancel()


def recent_releases(requirement: str, package: str, count: int) -> Generator[Release, None, None]:
    """Yield the newest `count` releases, newest first. With no index, yield cached ones."""
    with closing(Fetcher()) as fetcher:
        try:
            entries = fetcher.resolve(requirement, newest=count)
        except CannotRun:
            entries = cached(parse_requirement(requirement))[-count:]
            if not entries:
                raise
        for entry in reversed(entries):
            yield fetcher.fetch(entry, package)


def parse_requirement(text: str) -> Requirement:
    """Return a requirement that names releases and nothing else, with its name normalised."""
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
    """Return the cached releases that meet a requirement, oldest first."""
    entries = []
    for entry in cache.entries():
        is_wanted = requirement.specifier.contains(entry.version, prereleases=True)
        if entry.name == requirement.name and is_wanted:
            entries.append(entry)
    return entries


class Fetcher:
    """Fetches releases over shared connections. Threads may call `fetch` at once."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._clients: dict[str, Client] = {}
        self._listings: dict[str, Listing] = {}

    def cancel(self) -> None:
        """Make the downloads of other threads fail soon."""
        for client in self._clients.values():
            client.cancel()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def resolve(self, text: str, *, newest: int | None = None) -> list[Entry]:
        """Return one or more releases that meet a requirement, oldest first."""
        requirement = parse_requirement(text)
        pinned = _is_pinned(requirement)
        if pinned and (entries := cached(requirement)):
            return entries[-1:]
        listing = self._listing(requirement.name)
        if pinned:  # As with pip, only an exact version gets a yanked release.
            offered, newest = listing.versions(yanked=True), 1
        else:
            # An old list cannot say which release is the newest.
            offered = _all_versions(requirement.name, listing, from_memory=newest is None)
        versions = list(requirement.specifier.filter(offered))
        if not versions:
            raise self._no_release(requirement, offered)
        for failure in listing.failures:
            note(f"Warning: {failure}")
        if newest:
            versions = versions[-newest:]
        return [Entry(requirement.name, version) for version in versions]

    def fetch(self, entry: Entry, package: str) -> Release:
        """Return a release from the cache, after downloading it if need be."""
        stored = cache.load(entry)
        if stored is None or self._is_superseded(entry, stored):
            stored = self._download(entry, package)
        held = dict(stored.contents.held)
        growing = replace(stored, contents=replace(stored.contents, held=held))

        def fetch_file(path: str) -> bytes:
            # A release outlives the fetcher that it came from.
            with closing(Fetcher()) as fetcher:
                held[path] = fetcher._download_file(entry, growing, path)
            cache.save(entry, growing)
            return held[path]

        return Release(str(entry), growing.contents, fetch_file, package)

    def _download(self, entry: Entry, package: str) -> Stored:
        from patcher.targets.releases.download import read_wheel

        listing = self._listing(entry.name)
        if not (links := listing.links(entry.version)):
            raise self._no_release(Requirement(str(entry)), listing.versions(yanked=False))
        link = links[0]
        if link.yanked:
            note(f"Warning: {entry} has been yanked from its index.")
        client = self._client(entry.name)
        contents = read_wheel(client, link, str(entry), lambda wheel: wheel.contents(package))
        stored = Stored(link.filename, link.sha256, contents)
        cache.save(entry, stored)
        return stored

    def _download_file(self, entry: Entry, stored: Stored, path: str) -> bytes:
        """Return one more file, from the very wheel that the rest came from."""
        from patcher.targets.releases.download import read_wheel

        client, listing = self._client(entry.name), self._listing(entry.name)
        label = f"{path} of {entry}"
        for link in listing.links(entry.version):
            if link.leads_to(stored.wheel, stored.sha256):
                return read_wheel(client, link, label, lambda wheel: wheel.read([path]))[path]
        if listing.failures:
            raise CannotRun(f"{label} is not in the cache. {listing.failures[-1]}")
        raise CannotRun(
            f"{label} is not in the cache, and the index no longer has {stored.wheel}. "
            f"Run `patcher cache clear {entry}` and try again."
        )

    def _is_superseded(self, entry: Entry, stored: Stored) -> bool:
        """Return whether an index that was asked anyway has only other builds of this version."""
        if entry.name not in self._listings:
            return False
        links = self._listings[entry.name].links(entry.version)
        return bool(links) and not any(link.leads_to(stored.wheel, stored.sha256) for link in links)

    def _no_release(self, requirement: Requirement, offered: list[Version]) -> CannotRun:
        if failures := self._listing(requirement.name).failures:
            return failures[-1]
        places = self._client(requirement.name).settings.shown_places()
        missing = f"No wheel of {requirement} is at {places}."
        if not offered:
            return CannotRun(f"{missing} Check the name, and pip's or uv's index settings.")
        return CannotRun(f"{missing} The newest there: {', '.join(map(str, offered[-5:]))}.")

    def _client(self, name: str) -> "Client":
        from patcher.targets.releases.client import Client
        from patcher.targets.releases.settings import read_settings

        with self._lock:
            if name not in self._clients:
                self._clients[name] = Client(read_settings(name))
            return self._clients[name]

    def _listing(self, name: str) -> "Listing":
        from patcher.targets.releases.index import list_project

        with self._lock:
            if name not in self._listings:
                client = self._client(name)
                self._listings[name] = list_project(client, client.settings, name)
            return self._listings[name]


def _is_pinned(requirement: Requirement) -> bool:
    for clause in requirement.specifier:
        if clause.operator in ("==", "===") and "*" not in clause.version:
            return True
    return False


def _all_versions(name: str, listing: "Listing", *, from_memory: bool) -> list[Version]:
    """Return the versions that a range is chosen from.

    Without the main index, a range would pass on too few releases. So that is an error, unless
    the index is out of reach and its last answer may be used.
    """
    versions = listing.versions(yanked=False)
    if listing.main_failure is None:
        if versions:
            cache.save_listing(name, versions)
        return versions
    if from_memory and listing.offline and (remembered := cache.load_listing(name)):
        note(f"Going by the index's last answer: any {name} after {remembered[-1]} is left out.")
        return sorted({*versions, *remembered})
    raise listing.main_failure
