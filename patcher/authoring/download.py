"""Download a diff, or the diff of a pull request or a commit."""

import re
from contextlib import closing
from urllib.parse import parse_qs, quote, urlsplit

import httpx

from patcher.errors import CannotRun
from patcher.registry.textfile import MAX_BYTES
from patcher.targets.network import redact
from patcher.targets.releases.client import IndexClient
from patcher.targets.releases.settings import checked_url, read_settings

_BY_HAND = "Or save the diff with your browser, and give --from-diff that file."
_PAGES = [
    (r"(.*)/pull/\d+/(?:commits|changes)/([0-9a-f]{7,64})", r"\1/commit/\2.diff"),
    (
        r"(.*/(?:pulls?|merge_requests)/\d+)(?:/(?:files|changes|commits|checks|diffs))?",
        r"\1.diff",
    ),
    (r"(.*/commit/[0-9a-f]{7,64})", r"\1.diff"),
    (r"(.*/compare/.+\.\.\..+)(?<!\.diff)(?<!\.patch)", r"\1.diff"),
    (r"(/[^/]+/[^/]+|.*/-)/blob/(.+)", r"\1/raw/\2"),
]
"""The paths of pages on GitHub, GitLab and their like, each with the path of its plain text."""


class _DiffClient(IndexClient):
    network_advice = f"Check the network and the proxy settings. {_BY_HAND}"

    def refusal(self, url: str, response: httpx.Response) -> CannotRun:
        return CannotRun(
            f"{redact(url)} answered HTTP {response.status_code}. Check the address, and any "
            f"login in .netrc. A private repository on GitHub takes no such login. {_BY_HAND}"
        )


def download_diff(url: str, package: str) -> bytes:
    """Return the diff at an address. Proxies, certificates and logins are as for releases."""
    address = diff_address(checked_url(url, "--from-diff is"))

    def read(response: httpx.Response) -> bytes:
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise CannotRun(
                f"{redact(address)} is a web page, perhaps one to log in, and not a diff. "
                f"Give the address of a pull request, a commit or a raw diff. {_BY_HAND}"
            )
        content = bytearray()
        for chunk in client.chunks(response):
            content += chunk
            if len(content) > MAX_BYTES:
                raise CannotRun(
                    f"{redact(address)} is over the limit of {MAX_BYTES >> 20} MiB. Split it."
                )
        return bytes(content)

    with closing(_DiffClient(read_settings(package), address)) as client:
        return client.get(address, {}, read)


def diff_address(url: str) -> str:
    """Return the address of the diff that a page shows. Any other address stays as it is."""
    parts = urlsplit(url)._replace(fragment="")
    path = parts.path.removesuffix("/")
    # GitLab shows one commit of a merge request on the page of all its changes.
    for commit in parse_qs(parts.query).get("commit_id", ()):
        path = re.sub(r"/merge_requests/\d+/diffs$", f"/commit/{quote(commit)}", path)
    # With `w=1`, a diff would lack every change of indentation.
    query = "&".join(item for item in parts.query.split("&") if not item.startswith("w="))
    for page, diff in _PAGES:
        if found := re.fullmatch(page, path):
            return parts._replace(path=found.expand(diff), query=query).geturl()
    return parts.geturl()
