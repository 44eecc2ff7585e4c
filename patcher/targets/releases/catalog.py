"""What all the configured indexes offer together, and reading a wheel from them."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

from packaging.version import Version

from patcher.errors import CannotRun
from patcher.targets.releases.archive import Archive, DamagedWheel
from patcher.targets.releases.client import Client, Unreachable
from patcher.targets.releases.download import remote_archive
from patcher.targets.releases.index import Link, Wheel, local_path, wheels_at
from patcher.targets.releases.progress import note, transferring
from patcher.targets.releases.settings import read_settings, redact
from patcher.targets.releases.wheel import local_archive

T = TypeVar("T")


@dataclass(frozen=True)
class Listing:
    wheels: Sequence[Wheel]
    failures: Sequence[CannotRun]
    """One for each place that could not be read."""
    main_failure: CannotRun | None
    """That of the main index. pip passes over the others, and images ship with dead ones."""

    @property
    def offline(self) -> bool:
        return isinstance(self.main_failure, Unreachable)

    def versions(self, *, yanked: bool) -> list[Version]:
        return sorted({wheel.version for wheel in self.wheels if yanked or not wheel.link.yanked})

    def links(self, version: Version) -> list[Link]:
        """The wheels of a version, best first. Any would do; this machine's is the likeliest."""

        def merit(wheel: Wheel) -> tuple[object, ...]:
            return not wheel.link.yanked, platform.machine() in wheel.link.filename, wheel.build

        wheels = (wheel for wheel in self.wheels if wheel.version == version)
        return [wheel.link for wheel in sorted(wheels, key=merit, reverse=True)]


class Catalog:
    """The places that pip and uv are set to, and a client for them."""

    def __init__(self) -> None:
        self._settings = read_settings()
        self._client = Client(self._settings)

    def cancel(self) -> None:
        self._client.cancel()

    def close(self) -> None:
        self._client.close()

    @property
    def places(self) -> str:
        """Where it looks, fit to print."""
        urls = (*self._settings.find_links, *self._settings.indexes)
        return ", ".join(map(redact, urls)) or "no index (pip or uv is set to no-index)"

    def read(self, link: Link, label: str, take: Callable[[Archive], T]) -> T:
        """What `take` reads from a wheel. Bytes that arrive damaged are fetched once more."""
        if path := local_path(link.url):
            with local_archive(path) as archive:
                return take(archive)
        with transferring(label) as transfer:

            def attempt() -> T:
                with remote_archive(self._client, link, transfer) as archive:
                    return take(archive)

            try:
                return attempt()
            except DamagedWheel:
                note(f"{link.filename} arrived damaged; fetching it again.")
                return attempt()

    def listing(self, name: str) -> Listing:
        pages = [_project_page(index, name) for index in self._settings.indexes]
        wheels, failures = [], {}
        for url in (*self._settings.find_links, *pages):
            try:
                wheels += wheels_at(self._client, url, name)
            except CannotRun as failure:
                failures[url] = failure
        return Listing(wheels, list(failures.values()), failures.get(pages[-1]) if pages else None)


def _project_page(index: str, name: str) -> str:
    parts = urlsplit(index)
    return parts._replace(path=f"{parts.path.rstrip('/')}/{name}/").geturl()
