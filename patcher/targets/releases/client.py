"""Make HTTP requests as pip would: its credentials, proxy and certificates, and retries."""

import base64
import netrc
import os
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from posixpath import commonpath
from typing import TypeVar
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import httpx

from patcher import __version__
from patcher.errors import CannotRun
from patcher.targets.releases.settings import Settings, redact

T = TypeVar("T")

_BUSY = {408, 429, 500, 502, 503, 504}
_FIRST_PAUSE = 0.25
_PORTS = {"http": 80, "https": 443}


class Unreachable(CannotRun):
    """A server gave no answer, or only part of one."""


class NotFound(CannotRun):
    """A server answered that it has no such page or file."""


class RangeRefused(CannotRun):
    """A server answered a range request with an error, where most would send the whole file."""


class CutShort(Exception):
    """A reader found its response incomplete, and wants it requested again."""


class Client:
    """An HTTP client that is safe to share between threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._cancelled = threading.Event()
        self._http = httpx.Client(
            transport=_Router(settings),
            trust_env=False,
            timeout=settings.timeout,
            follow_redirects=True,
            headers={"User-Agent": f"vllm-patcher/{__version__}"},
            event_hooks={"request": [self._log_in]},
        )

    def cancel(self) -> None:
        """Make other threads' requests fail at their next chunk."""
        self._cancelled.set()

    def close(self) -> None:
        self._http.close()

    def get(self, url: str, headers: Mapping[str, str], read: Callable[[httpx.Response], T]) -> T:
        """Return what `read` makes of a good response. It is called again after a cut."""
        pause = 0.0
        for attempt in range(self.settings.retries + 1):
            self._pause(pause)
            pause = _FIRST_PAUSE * 2 ** min(attempt, 4)
            try:
                with self._http.stream("GET", url, headers=headers) as response:
                    if response.is_success:
                        return read(response)
                    if response.status_code not in _BUSY:
                        raise _refusal(url, response.status_code)
                    cause = f"HTTP {response.status_code}"
            except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError, CutShort) as error:
                cause = str(error).rstrip(".") or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in cause:
                    raise CannotRun(
                        f"The certificate of {redact(url)} is not trusted: {cause}. "
                        "Name its authority's file in PIP_CERT or SSL_CERT_FILE."
                    ) from None
        raise Unreachable(
            f"Cannot get {redact(url)}: {cause}. "
            "Check the network, and pip's or uv's index and proxy settings."
        )

    def chunks(self, response: httpx.Response) -> Iterator[bytes]:
        """Yield a response's body, and fail once the client is cancelled."""
        for chunk in response.iter_bytes():
            self._pause(0)
            yield chunk

    def _pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise CannotRun("The download was cancelled.")

    def _log_in(self, request: httpx.Request) -> None:
        """Add the login of the request's own server. Each hop of a redirect comes here."""
        if login := _login_for(urlsplit(str(request.url)), self.settings):
            token = base64.b64encode(":".join(login).encode()).decode()
            request.headers["Authorization"] = f"Basic {token}"


class _Router(httpx.BaseTransport):
    """A transport that gives each host its own proxy and certificate checks.

    httpx's own reading of the proxy variables fails on an IPv6 network in NO_PROXY, and has no
    way to trust one host or a proxy's private authority.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._transports: dict[tuple[str | None, bool, bool], httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        route = self._proxy_for(url), url.scheme == "https", self._is_trusted(url)
        if route not in self._transports:
            self._transports.setdefault(route, self._connect(*route))
        return self._transports[route].handle_request(request)

    def close(self) -> None:
        for transport in list(self._transports.values()):
            transport.close()

    def _proxy_for(self, url: httpx.URL) -> str | None:
        if self._settings.proxy:
            return self._settings.proxy
        if proxy_bypass(url.netloc.decode()):
            return None
        proxies = getproxies()
        return proxies.get(url.scheme) or proxies.get("all")

    def _is_trusted(self, url: httpx.URL) -> bool:
        trusted = {host.split("://")[-1].rstrip("/") for host in self._settings.trusted_hosts}
        port = url.port or _PORTS.get(url.scheme)
        return bool(trusted & {url.host, f"{url.host}:{port}"})

    def _connect(self, proxy: str | None, secure: bool, trusted: bool) -> httpx.HTTPTransport:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if trusted:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        secure_proxy = proxy is not None and proxy.startswith("https:")
        if secure or secure_proxy:  # Loading them is slow, and plain HTTP needs none.
            _load_certificates(context, self._settings)
        if proxy is None:
            return httpx.HTTPTransport(verify=context)
        try:
            url = proxy if "://" in proxy else f"http://{proxy}"
            via = httpx.Proxy(url, ssl_context=context if secure_proxy else None)
            return httpx.HTTPTransport(verify=context, proxy=via)
        except (ValueError, ImportError, httpx.InvalidURL):
            raise CannotRun(
                f"Cannot use the proxy {redact(proxy)}. Give an http or https URL, "
                "or install httpx[socks] for a SOCKS one."
            ) from None


def _load_certificates(context: ssl.SSLContext, settings: Settings) -> None:
    context.load_default_certs()  # the system's store, or SSL_CERT_FILE and SSL_CERT_DIR
    # certifi comes with httpx, and slim images have no store of their own.
    file = os.path.expanduser(settings.cert or certifi.where())
    try:
        if os.path.isdir(file):
            context.load_verify_locations(capath=file)
        else:
            context.load_verify_locations(cafile=file)
        if settings.client_cert:
            file = os.path.expanduser(settings.client_cert)
            context.load_cert_chain(file)
    except OSError as error:
        raise CannotRun(
            f"Cannot load the certificate {file}: {error.strerror}. Correct pip's or uv's setting."
        ) from error


def _login_for(url: SplitResult, settings: Settings) -> tuple[str, str] | None:
    """Return the login of the closest configured URL on the same server, else that in .netrc."""
    known = []
    for source in url, *map(urlsplit, settings.indexes + settings.find_links):
        if (source.username or source.password) and _origin(source) == _origin(url):
            known.append(source)
    if known:
        source = max(known, key=lambda source: len(commonpath([source.path or "/", url.path])))
        return unquote(source.username or ""), unquote(source.password or "")
    try:
        found = netrc.netrc(os.environ.get("NETRC") or None).authenticators(url.hostname or "")
    except (OSError, netrc.NetrcParseError, UnicodeError):
        return None
    if found is None:
        return None
    user, _, password = found
    return user, password or ""


def _origin(url: SplitResult) -> tuple[str, str | None, int | None]:
    return url.scheme, url.hostname, url.port or _PORTS.get(url.scheme)


def _refusal(url: str, status: int) -> CannotRun:
    answer = f"{redact(url)} answered HTTP {status}."
    if status in (404, 410):
        return NotFound(f"{answer} Check pip's or uv's index settings.")
    if status in (416, 501):
        return RangeRefused(answer)
    if status in (401, 403):
        return CannotRun(f"{answer} Check the credentials in the index's URL or in .netrc.")
    if status == 407:
        return CannotRun(f"{answer} Check the credentials in the proxy's URL.")
    return CannotRun(f"{answer} Check pip's or uv's index settings.")
