"""Make HTTP requests, with proxies, certificates and retries."""

import base64
import os
import ssl
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from math import inf
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import httpx
from httpx_retries import Retry

from patcher import __version__
from patcher.errors import CannotRun
from patcher.targets.network import Network, redact
from patcher.targets.progress import note

T = TypeVar("T")

_BUSY = (408, 429, 500, 502, 503, 504, 520, 527)
_LONGEST_PAUSE = 120
_FIRST_PAUSE = 0.25
_PORTS = {"http": 80, "https": 443}


class Unreachable(CannotRun):
    """A server gave no answer, or only part of one."""


class CutShort(Exception):
    """A reader found its response incomplete, and wants it requested again."""


class Client(ABC):
    """An HTTP client that is safe to share between threads. A subclass knows a kind of server."""

    network_advice: str
    certificate_advice: str
    waits_out_rate_limits = False
    """Whether an HTTP 429 that does not say how long to wait gets more than the usual retries."""

    def __init__(self, network: Network) -> None:
        self._retries = network.retries
        self._cancelled = threading.Event()
        self._http = httpx.Client(
            transport=_Router(network),
            trust_env=False,
            timeout=network.timeout,
            follow_redirects=True,
            headers={"User-Agent": f"vllm-patcher/{__version__}"},
            event_hooks={"request": [self._log_in]},
        )

    @abstractmethod
    def authorization_for(self, url: str) -> str | None:
        """Return the Authorization header for a URL. Each hop of a redirect is asked about."""

    @abstractmethod
    def refusal(self, url: str, response: httpx.Response) -> CannotRun:
        """Return the error for an answer that is not worth asking for again."""

    def cancel(self) -> None:
        """Make other threads' requests fail at their next chunk."""
        self._cancelled.set()

    def close(self) -> None:
        self._http.close()

    def get(
        self,
        url: str,
        headers: Mapping[str, str],
        read: Callable[[httpx.Response], T],
        form: Mapping[str, str] | None = None,
        *,
        open_until: ExitStack | None = None,
    ) -> T:
        """Return what `read` makes of a good response. With a form, the request is a POST.

        With `open_until`, the response can be read until that stack is closed.
        The loop is here and not in a transport, since most cuts come while the body is read.
        """
        method = "POST" if form else "GET"
        retry = Retry(self._retries, status_forcelist=_BUSY, backoff_factor=_FIRST_PAUSE)
        patience = self.patient_pauses()
        while True:
            pause = min(retry.backoff_strategy(), 4)
            is_rate_limit = False
            try:
                with ExitStack() as stack:
                    request = self._http.stream(method, url, headers=headers, data=form)
                    response = stack.enter_context(request)
                    if response.is_success:
                        if open_until:
                            open_until.push(stack.pop_all())
                        return read(response)
                    cause = f"HTTP {response.status_code}"
                    if response.status_code == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
                        raise CannotRun(
                            f"{redact(url)} answered {cause}. "
                            "Check the credentials in the proxy's URL."
                        )
                    if not retry.is_retryable_status_code(response.status_code):
                        raise self.refusal(url, response)
                    is_rate_limit = response.status_code == httpx.codes.TOO_MANY_REQUESTS
                    with suppress(KeyError, ValueError):
                        pause = retry.parse_retry_after(response.headers["Retry-After"])
                        is_rate_limit = False
                        cause += f", and asked to wait {pause:.0f} s"
            except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError, CutShort) as error:
                cause = str(error).rstrip(".") or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in cause:
                    raise CannotRun(
                        f"The certificate of {redact(url)} is not trusted: {cause}. "
                        f"{self.certificate_advice}"
                    ) from None
            if is_rate_limit and self.waits_out_rate_limits:
                pause = next(patience, inf)
            elif retry.is_exhausted():
                pause = inf
            else:
                retry = retry.increment()
            if pause > _LONGEST_PAUSE:
                raise Unreachable(f"Cannot get {redact(url)}: {cause}. {self.network_advice}")
            if pause > 4:
                note(f"{redact(url)} answered {cause}.")
            self._pause(pause)

    @staticmethod
    def patient_pauses() -> Iterator[float]:
        """Yield the seconds to wait before each try, for a trouble that may last two minutes."""
        return (_FIRST_PAUSE * 2**power for power in range(9))

    def chunks(self, response: httpx.Response) -> Iterator[bytes]:
        """Yield a response's body, and fail once the client is cancelled."""
        for chunk in response.iter_bytes():
            self._pause(0)
            yield chunk

    def _pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise CannotRun("The download was cancelled.")

    def _log_in(self, request: httpx.Request) -> None:
        request.headers.pop("Authorization", None)
        if authorization := self.authorization_for(str(request.url)):
            request.headers["Authorization"] = authorization


class _Router(httpx.BaseTransport):
    """A transport that gives each host its own proxy and certificate checks.

    httpx's own reading of the proxy variables fails on an IPv6 network in NO_PROXY, and has no
    way to trust one host or a proxy's private authority.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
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
        if self._network.proxy:
            return self._network.proxy
        if url.host in self._network.unproxied_hosts or proxy_bypass(url.netloc.decode()):
            return None
        proxies = getproxies()
        return proxies.get(url.scheme) or proxies.get("all")

    def _is_trusted(self, url: httpx.URL) -> bool:
        trusted = {host.split("://")[-1].rstrip("/") for host in self._network.trusted_hosts}
        port = url.port or _PORTS.get(url.scheme)
        return bool(trusted & {url.host, f"{url.host}:{port}"})

    def _connect(self, proxy: str | None, secure: bool, trusted: bool) -> httpx.HTTPTransport:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if trusted:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        secure_proxy = proxy is not None and proxy.startswith("https:")
        if secure or secure_proxy:  # Loading them is slow, and plain HTTP needs none.
            _load_certificates(context, self._network)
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


def _load_certificates(context: ssl.SSLContext, network: Network) -> None:
    context.load_default_certs()  # the system's store, or SSL_CERT_FILE and SSL_CERT_DIR
    # certifi comes with httpx, and slim images have no store of their own.
    file = os.path.expanduser(network.cert or certifi.where())
    try:
        if os.path.isdir(file):
            context.load_verify_locations(capath=file)
        else:
            context.load_verify_locations(cafile=file)
        if network.client_cert:
            file = os.path.expanduser(network.client_cert)
            context.load_cert_chain(file)
    except OSError as error:
        raise CannotRun(
            f"Cannot load the certificate {file}: {error.strerror}. Correct it or its setting."
        ) from error


def basic_login(user: str, password: str) -> str:
    """Return the Authorization header for a user and a password."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def origin_of(url: str) -> tuple[str, str | None, int | None]:
    """Return a URL's scheme, host and port, which together say whom a login is for."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme)
