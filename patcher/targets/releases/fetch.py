"""Turn a requirement such as `vllm==0.31.0` into releases, from the cache or from an index.

The modules that import httpx are imported on first use, since a cached release needs none.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from patcher.engine.target import TargetDoubt
from patcher.errors import CannotRun
from patcher.targets.network import redact
from patcher.targets.progress import note
from patcher.targets.releases.entry import Entry, Stored, cached_releases
from patcher.targets.releases.offers import Offers, last_offers, save_offers
from patcher.targets.releases.settings import Settings, read_settings
from patcher.targets.wheel import Release, not_a_wheel_of

if TYPE_CHECKING:
    from patcher.targets.releases.client import IndexClient
    from patcher.targets.releases.index import Listing

AHEAD = 4
"""How many releases are fetched at once. Each holds its sources in memory."""


def fetch_release(
    requirement: str,
    package: str | None = None,
    settings_of: Callable[[str], Settings] = read_settings,
) -> Release:
    """Return the newest release that meets a requirement. A cached `vllm==X` needs no network.

    `package` is the import name of the main package, where the requirement's name is not.
    `settings_of` returns the indexes to ask for a project.
    """
    with closing(Fetcher(settings_of)) as fetcher:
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
            entries = list(cached_releases(parse_requirement(requirement)))[-count:]
            if not entries:
                raise
            if offers := fetcher.last_offers(entries[0].name):
                fetcher.remember(entries[0].name, offers)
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


class Fetcher:
    """Fetches releases over shared connections. Threads may call `fetch` at once."""

    def __init__(self, settings_of: Callable[[str], Settings] = read_settings) -> None:
        self._settings_of = settings_of
        self._lock = threading.RLock()
        self._clients: dict[str, IndexClient] = {}
        self._listings: dict[str, Listing] = {}
        self._remembered: dict[Entry, str] = {}
        """The builds that were chosen by the indexes' last answer, with no request."""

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
        if is_exact(requirement.specifier):
            return [self._resolve_pinned(requirement)]
        listing = self._listing(requirement.name)
        offered = listing.versions(yanked=False)
        if listing.main_failure:
            # Without the main index, a range would pass on too few releases. Its last answer
            # will do while it is out of reach, but cannot say which release is the newest.
            offers = self.last_offers(requirement.name)
            if newest or not listing.offline or offers is None:
                raise listing.main_failure
            known = sorted(map(Version, offers.builds.keys() - offers.yanked))
            for last in known[-1:]:
                name = requirement.name
                note(f"Going by the index's last answer: any {name} after {last} is left out.")
            self.remember(requirement.name, offers)
            offered = sorted({*offered, *known})
        versions = list(requirement.specifier.filter(offered))
        if not versions:
            raise self._no_release(requirement, offered)
        for failure in listing.failures.values():
            note(str(failure))
        if newest:
            versions = versions[-newest:]
        _note_passed_over(requirement, listing, versions)
        return [Entry(requirement.name, version) for version in versions]

    def fetch(self, entry: Entry, package: str) -> Release:
        """Return a release from the cache, after downloading it if need be."""
        stored = entry.load()
        if stored is None or not self._is_current(entry, stored):
            stored = self._download(entry, package)
        if f"{package}/__init__.py" not in stored.contents.paths:
            raise not_a_wheel_of(package, stored.wheel)
        held = dict(stored.contents.held)
        growing = replace(stored, contents=replace(stored.contents, held=held))

        def fetch_file(path: str) -> bytes:
            # A release outlives the fetcher that it came from.
            with closing(Fetcher(self._settings_of)) as fetcher:
                held[path] = fetcher._download_file(entry, growing, path)
            entry.save(growing)
            return held[path]

        doubts = self._doubts(entry, stored)
        return Release(str(entry), growing.contents, fetch_file, package, doubts)

    def _doubts(self, entry: Entry, stored: Stored) -> list[TargetDoubt]:
        """Return a doubt for each place that gave no answer, and may have a build of its own."""
        listing = self._listings.get(entry.name)
        if listing is None or not listing.failures:
            return []
        offers = self.last_offers(entry.name)
        agreed = offers.builds if offers and offers.settled else {}
        if listing.offline and agreed.get(str(entry.version)) == stored.build:
            return []  # This is the build that the places gave when all of them last answered.
        doubts = []
        for place, failure in listing.failures.items():
            message = f"{place} gave no answer, and may have another build of {entry}"
            lines = (str(failure), "Try again, or take that place out of pip's or uv's settings.")
            doubts.append(TargetDoubt(message, lines, subject=(place, stored.build)))
        return doubts

    def _resolve_pinned(self, requirement: Requirement) -> Entry:
        """Return the release that an exact version means. As with pip, it may be a yanked one."""
        name, meeting = requirement.name, requirement.specifier.filter
        offers = self.last_offers(name)
        known = []
        if offers:
            known = list(meeting(sorted(map(Version, offers.builds))))
        if offers and offers.settled and known:
            self.remember(name, offers)
            return Entry(name, known[-1])
        listing = self._listing(name)
        offered = listing.versions(yanked=True)
        versions = list(meeting(offered))
        if listing.offline and offers and not versions:
            self.remember(name, offers)
            versions = known
        if not versions:
            raise self._no_release(requirement, offered)
        for failure in listing.failures.values():
            note(str(failure))
        return Entry(name, versions[-1])

    def last_offers(self, name: str) -> Offers | None:
        return last_offers(name, self._settings_of(name))

    def remember(self, name: str, offers: Offers) -> None:
        """Let `fetch` take the builds of an earlier answer from the cache."""
        for version, build in offers.builds.items():
            self._remembered[Entry(name, Version(version))] = build

    def _is_current(self, entry: Entry, stored: Stored) -> bool:
        """Return whether a cached release is the build that the configured places would give."""
        remembered = self._remembered.get(entry)
        if entry.name not in self._listings and remembered == stored.build:
            return True
        listing = self._listing(entry.name)
        if links := listing.links(entry.version):
            return links[0].build == stored.build
        return remembered == stored.build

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
        stored = Stored(link.filename, link.build, contents)
        entry.save(stored)
        return stored

    def _download_file(self, entry: Entry, stored: Stored, path: str) -> bytes:
        """Return one more file, from the very wheel that the rest came from."""
        from patcher.targets.releases.download import read_wheel

        client, listing = self._client(entry.name), self._listing(entry.name)
        label = f"{path} of {entry}"
        for link in listing.links(entry.version):
            if link.build == stored.build:
                return read_wheel(client, link, label, lambda wheel: wheel.read([path]))[path]
        if listing.failures:
            *_, failure = listing.failures.values()
            raise CannotRun(f"{label} is not in the cache. {failure}")
        raise CannotRun(
            f"{label} is not in the cache, and the index no longer has {stored.wheel}. "
            f"Run `patcher cache clear {entry}` and try again."
        )

    def _no_release(self, requirement: Requirement, offered: list[Version]) -> CannotRun:
        listing = self._listing(requirement.name)
        if listing.main_failure:
            return listing.main_failure
        places = self._settings_of(requirement.name).shown_places()
        advice = "Check the name, and pip's or uv's index settings."
        if offered:
            advice = f"The newest there: {', '.join(map(str, offered[-5:]))}."
        lines = [f"No wheel of {requirement} is at {places}. {advice}"]
        lines += map(str, listing.failures.values())
        return CannotRun("\n".join(lines))

    def _client(self, name: str) -> "IndexClient":
        from patcher.targets.releases.client import IndexClient

        with self._lock:
            if name not in self._clients:
                self._clients[name] = IndexClient(self._settings_of(name))
            return self._clients[name]

    def _listing(self, name: str) -> "Listing":
        from patcher.targets.releases.index import list_project

        with self._lock:
            if name not in self._listings:
                settings = self._settings_of(name)
                listing = self._listings[name] = list_project(self._client(name), settings, name)
                if listing.wheels and listing.main_failure is None:
                    save_offers(name, settings, listing.offers())
            return self._listings[name]


def is_exact(versions: SpecifierSet) -> bool:
    """Return whether a requirement's versions are pinned to one."""
    for clause in versions:
        if clause.operator in ("==", "===") and "*" not in clause.version:
            return True
    return False


def _note_passed_over(requirement: Requirement, listing: "Listing", chosen: list[Version]) -> None:
    """Name an extra index's release that uv would install, though the main one has a higher."""
    for wheel in sorted(listing.wheels, key=lambda wheel: wheel.version, reverse=True):
        is_extra = wheel.place != listing.main_page and not wheel.link.yanked
        if is_extra and requirement.specifier.contains(wheel.version, prereleases=True):
            if wheel.version not in chosen:
                note(
                    f"{redact(wheel.place)} has {wheel.version}, which uv may prefer. "
                    f"To try that one, name {requirement.name}=={wheel.version}."
                )
            return
