"""How servers are reached, and how their URLs are shown. This module needs no HTTP client."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Network:
    """Proxies, certificates, timeouts and retries."""

    proxy: str | None = field(default=None, repr=False)
    """A proxy for every request. Without one, the usual variables choose."""
    unproxied_hosts: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    """The hosts whose certificates are not checked."""
    timeout: float = 15
    retries: int = 3


def without_secrets(spec: str) -> str:
    """Return a target's name for a suggested command: whole, but for a URL's login and query."""
    url = re.search(r"(https?://)(?:[^/]*@)?([^?#]*)[^#]*", spec)
    if url is None:
        return spec
    return spec.replace(url[0], url[1] + url[2])


def redact(url: str) -> str:
    """Return a URL without its credentials or its query, which may be a signature."""
    # urlsplit would leave part of a password that has a bare `/` or `#` in it.
    scheme = match[0] if (match := re.match(r"[\w+]+://", url)) else ""
    login, at, rest = url.removeprefix(scheme).rpartition("@")
    if re.search("[?#]", login):  # Either side of the `@` could be the secret.
        return f"{scheme}***"
    if at:
        scheme += "***@"
    return scheme + re.split("[?#]", rest)[0]
