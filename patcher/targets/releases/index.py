"""List the wheels that an index or a find-links place offers (PEP 503 and PEP 691)."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

import httpx
from packaging.utils import BuildTag, parse_wheel_filename
from packaging.version import Version

from patcher.errors import CannotRun
from patcher.targets.releases.client import Client, NotFound
from patcher.targets.releases.settings import redact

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

    def is_file(self, filename: str, sha256: str | None) -> bool:
        """Whether it leads to that file, as far as names and known hashes can tell."""
        return self.filename == filename and len({self.sha256, sha256} - {None}) < 2


@dataclass(frozen=True)
class Wheel:
    link: Link
    version: Version
    build: BuildTag


def wheels_at(client: Client, url: str, name: str) -> list[Wheel]:
    """The wheels of one project on a page or in a folder. A place that is not there has none."""
    try:
        if path := local_path(url):
            links = _local_links(path)
        else:
            links = client.get(url, {"Accept": _ACCEPT}, _page_links)
    except (NotFound, FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise CannotRun(f"Cannot read the index {redact(url)}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CannotRun(
            f"{redact(url)} did not answer as a package index. Check pip's or uv's index settings."
        ) from None
    return list(_wheels(links, name))


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


def _wheels(links: Iterable[Link], name: str) -> Iterator[Wheel]:
    for link in links:
        try:
            project, version, build, _ = parse_wheel_filename(link.filename)
        except ValueError:
            continue
        if project == name:
            yield Wheel(link, version, build)


def _local_links(path: Path) -> list[Link]:
    page = path / "index.html" if path.is_dir() else path
    if page.suffix in (".html", ".htm") and page.exists():
        return _html_links(page.read_text(encoding="utf-8", errors="replace"), page.as_uri())
    files = sorted(path.iterdir()) if path.suffix != ".whl" else [path]
    return [Link(file.as_uri()) for file in files]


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
        links = [
            Link(urljoin(base, file["url"]), file["hashes"].get("sha256"), bool(file.get("yanked")))
            for file in json.loads(page)["files"]
        ]
    else:
        links = _html_links(page.decode(errors="replace"), base)
    # A server has no business pointing at this machine's files.
    return [link for link in links if link.url.startswith(("http://", "https://"))]


def _html_links(page: str, base: str) -> list[Link]:
    parser = _LinkParser(base)
    parser.feed(page)
    return parser.links


class _LinkParser(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self.links: list[Link] = []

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
            self.links.append(Link(url, sha256, "data-yanked" in attributes))
