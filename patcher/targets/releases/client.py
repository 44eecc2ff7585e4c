"""Make requests to package indexes with the credentials that pip and uv would use."""

import netrc
import os
from posixpath import commonpath
from urllib.parse import unquote, urlsplit

import httpx

from patcher.errors import CannotRun
from patcher.targets.client import Client, basic_login, origin_of
from patcher.targets.network import redact
from patcher.targets.releases.settings import Settings


class NotFound(CannotRun):
    """A server answered that it has no such page or file."""


class RangeRefused(CannotRun):
    """A server answered a range request with an error, where most would send the whole file."""


class IndexClient(Client):
    network_advice = "Check the network, and pip's or uv's index and proxy settings."
    certificate_advice = "Name its authority's file in PIP_CERT or SSL_CERT_FILE."

    def __init__(self, settings: Settings, *more_urls: str) -> None:
        """A login in one of `more_urls` counts like one in the URL of an index."""
        super().__init__(settings.network)
        self._urls = (*settings.indexes, *settings.find_links, *more_urls)

    def authorization_for(self, url: str) -> str | None:
        """Return the login of the closest configured URL on the same server, else .netrc's."""
        asked = urlsplit(url)
        known = []
        for source in asked, *map(urlsplit, self._urls):
            if (source.username or source.password) and origin_of(source.geturl()) == origin_of(
                url
            ):
                known.append(source)
        if known:
            best = max(known, key=lambda source: len(commonpath([source.path or "/", asked.path])))
            return basic_login(unquote(best.username or ""), unquote(best.password or ""))
        # Given its path, netrc reads a file that others may read too, as it does for pip.
        file = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
        try:
            found = netrc.netrc(file).authenticators(asked.hostname or "")
        except (OSError, netrc.NetrcParseError, UnicodeError):
            return None
        if found is None:
            return None
        user, account, password = found
        return basic_login(user or account or "", password or "")

    def refusal(self, url: str, response: httpx.Response) -> CannotRun:
        status = response.status_code
        answer = f"{redact(url)} answered HTTP {status}."
        if status in (404, 410):
            return NotFound(f"{answer} Check the address, and pip's or uv's index settings.")
        if status in (416, 501):
            return RangeRefused(answer)
        if status in (401, 403):
            return CannotRun(f"{answer} Check the credentials in the index's URL or in .netrc.")
        return CannotRun(f"{answer} Check pip's or uv's index settings.")
