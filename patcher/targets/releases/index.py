"""List the wheels that the configured indexes and find-links places offer (PEP 503 and 691)."""

import hashlib
import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

import httpx
from packaging.utils import BuildTag, parse_wheel_filename
from packaging.version import Version

from patcher.errors import CannotRun
from patcher.targets.client import Client, Unreachable
from patcher.targets.network import redact
from patcher.targets.releases.client import NotFound
from patcher.targets.releases.offers import Offers
from patcher.targets.releases.settings import Settings

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_MAX_PAGE = 64 * 2**20


@dataclass(frozen=True)
class Link:
    url: str = field(repr=False)
    sha256: str | None = None
    yanked: bool = False

    @property
    def filename(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])

    @property
    def build(self) -> str:
        """Return what tells this file from others of its name: its hash, else its address."""
        if self.sha256:
            return self.sha256
        address = redact(self.url).replace("***@", "")
        if path := local_path(self.url):
            with suppress(OSError):
                address += f" {path.stat().st_size} {path.stat().st_mtime_ns}"
        return "at:" + hashlib.sha256(address.encode()).hexdigest()


@dataclass(frozen=True)
class Wheel:
    link: Link
    version: Version
    tag: BuildTag
    place: str = field(repr=False)
    """The page or the folder that offers it."""

    def merit(self) -> tuple[bool, bool, BuildTag]:
        """Return a key that is greatest for the wheel that this machine would install."""
        return not self.link.yanked, platform.machine() in self.link.filename, self.tag


@dataclass(frozen=True)
class Listing:
    """What all the places offer of one project."""

    wheels: Sequence[Wheel]
    failures: Mapping[str, CannotRun]
    """The error of each place that could not be read, by its URL without any login."""
    main_failure: CannotRun | None
    """The main index's error. pip passes over the others, and images ship with dead ones."""
    main_page: str | None = field(repr=False)

    @property
    def offline(self) -> bool:
        return isinstance(self.main_failure, Unreachable)

    def versions(self, *, yanked: bool) -> list[Version]:
        """Return the versions on offer, oldest first, with or without the yanked ones."""
        return sorted({wheel.version for wheel in self.wheels if yanked or not wheel.link.yanked})

    def offers(self) -> Offers:
        """Return what the cache remembers of this listing."""
        builds, yanked = {}, []
        for wheel in sorted(self.wheels, key=Wheel.merit, reverse=True):
            if str(wheel.version) not in builds:
                builds[str(wheel.version)] = wheel.link.build
                if wheel.link.yanked:
                    yanked.append(str(wheel.version))
        has_local = any(local_path(wheel.link.url) for wheel in self.wheels)
        return Offers(builds, yanked, settled=not self.failures and not has_local)

    def links(self, version: Version) -> list[Link]:
        """Return the wheels of a version, best first."""
        ranked = sorted(self.wheels, key=Wheel.merit, reverse=True)
        return [wheel.link for wheel in ranked if wheel.version == version]


def list_project(client: Client, settings: Settings, name: str) -> Listing:
    """Ask every place for the wheels of one project."""
    pages = []
    for index in map(urlsplit, settings.indexes):
        pages.append(index._replace(path=f"{index.path.rstrip('/')}/{name}/").geturl())
    wheels, failures, main_failure = [], {}, None
    for url in *settings.find_links, *pages:
        try:
            wheels += _wheels_among(_links_at(client, url), name, url)
        except CannotRun as failure:
            failures[redact(url)] = failure
            if url in pages[-1:]:
                main_failure = failure
    return Listing(wheels, failures, main_failure, next(reversed(pages), None))


def local_path(url: str) -> Path | None:
    """Return the file that a `file:` URL names, or None for any other URL."""
    parts = urlsplit(url)
    if parts.scheme != "file":
        return None
    return Path(url2pathname(parts.path))


def _wheels_among(links: list[Link], name: str, place: str) -> list[Wheel]:
    wheels = []
    for link in links:
        try:
            project, version, build, _ = parse_wheel_filename(link.filename)
        except ValueError:
            continue
        if project == name:
            wheels.append(Wheel(link, version, build, place))
    return wheels


def _links_at(client: Client, url: str) -> list[Link]:
    """Return the links on a page or in a folder. A place that is not there has none."""
    try:
        if path := local_path(url):
            return _local_links(path)
        return client.get(url, {"Accept": _ACCEPT}, _page_links)
    except (NotFound, FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise CannotRun(f"Cannot read the index {redact(url)}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CannotRun(
            f"{redact(url)} did not answer as a package index. Check pip's or uv's index settings."
        ) from None


def _local_links(path: Path) -> list[Link]:
    if path.suffix == ".whl":
        return [Link(path.as_uri())]
    page = path / "index.html" if path.is_dir() else path
    if page.suffix in (".html", ".htm") and page.exists():
        return _LinkParser(page.as_uri()).parse(page.read_bytes())
    return [Link(file.as_uri()) for file in sorted(path.iterdir())]


def _page_links(response: httpx.Response) -> list[Link]:
    base = str(response.url)
    if response.url.path.endswith(".whl"):  # find-links may name one wheel
        return [Link(base)]
    page = bytearray()
    for chunk in response.iter_bytes():
        page += chunk
        if len(page) > _MAX_PAGE:
            raise ValueError("the page has no end")
    if "json" in response.headers.get("Content-Type", ""):
        links = []
        for file in json.loads(page)["files"]:
            url = urljoin(base, file["url"])
            links.append(Link(url, file["hashes"].get("sha256"), bool(file.get("yanked"))))
    else:
        links = _LinkParser(base).parse(bytes(page))
    # A server has no business pointing at this machine's files.
    return [link for link in links if link.url.startswith(("http://", "https://"))]


class _LinkParser(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self._links: list[Link] = []

    def parse(self, page: bytes) -> list[Link]:
        self.feed(page.decode(errors="replace"))
        return self._links

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if not (href := attributes.get("href")):
            return
        if tag == "base":
            self._base = urljoin(self._base, href)
        elif tag == "a":
            url, fragment = urldefrag(urljoin(self._base, href))
            algorithm, _, digest = fragment.partition("=")
            sha256 = digest if algorithm == "sha256" else None
            self._links.append(Link(url, sha256, "data-yanked" in attributes))
