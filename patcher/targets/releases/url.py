"""A wheel's URL as a target."""

from contextlib import closing
from urllib.parse import parse_qs, urldefrag

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.contents import Contents, cached_contents
from patcher.targets.network import redact
from patcher.targets.releases.client import IndexClient
from patcher.targets.releases.download import read_wheel
from patcher.targets.releases.index import Link
from patcher.targets.releases.settings import checked_url, read_settings
from patcher.targets.wheel import Archive, Release


def open_wheel_url(spec: str, package: str) -> Release:
    """Read the sources of a wheel on a server.

    The same URL may hold another build tomorrow. So the wheel's table of contents is fetched every
    time, and the cache goes by a digest of that.
    """
    url, fragment = urldefrag(checked_url(spec, "The target is"))
    link = Link(url, parse_qs(fragment).get("sha256", [None])[0])
    location = redact(url)
    settings = read_settings(package)

    def read_sources(archive: Archive) -> tuple[str, Contents]:
        digest = archive.digest()
        path = cache.path_of("wheel", f"{package}-{digest}")
        return digest, cached_contents(path, location, lambda: archive.contents(package))

    with closing(IndexClient(settings, url)) as client:
        digest, contents = read_wheel(client, link, link.filename, read_sources)

    def fetch_file(path: str) -> bytes:
        def read_file(archive: Archive) -> bytes:
            if archive.digest() != digest:
                raise CannotRun(f"{location} changed while it was being read. Try again.")
            return archive.read([path])[path]

        with closing(IndexClient(settings, url)) as client:
            return read_wheel(client, link, f"{path} of {link.filename}", read_file)

    return Release(location, contents, fetch_file, package)
