"""HTTP for the watchdog: every request ends in time, and every failure is a `ServerError`."""

import re
import time
from collections.abc import Mapping
from typing import TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from patcher.errors import CannotRun

KEY_VARIABLES = ("PATCHER_API_KEY", "LLAMA_API_KEY", "VLLM_API_KEY")
_LARGEST_ANSWER = 16 * 2**20

T = TypeVar("T")


class ServerError(CannotRun):
    """The server is down, slow, or talking nonsense. Worth another try."""


class StatusError(ServerError):
    """The server answered with something other than success."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def no_such_route(self) -> bool:
        return self.status in (httpx.codes.NOT_FOUND, httpx.codes.NOT_IMPLEMENTED)


class Client:
    def __init__(self, url: str, timeout: float, environ: Mapping[str, str]) -> None:
        base = _parse(url)
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._timeout = timeout
        # The server shares this host's memory, so a proxy variable is never meant for it.
        self._http = httpx.Client(base_url=base, headers=_authorization(environ), trust_env=False)

    def get(
        self,
        path: str,
        shape: TypeAdapter[T],
        query: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> T:
        """A JSON answer of the given shape."""
        try:
            return shape.validate_json(self.send("GET", path, query, timeout=timeout))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the answer"
            raise ServerError(f"GET {self.url}{path}: {where}: {first['msg']}") from error

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        timeout: float | None = None,
    ) -> bytes:
        """The body of a successful answer."""
        request = f"{method} {self.url}{path}"
        timeout = timeout or self._timeout
        deadline = time.monotonic() + timeout
        try:
            with self._http.stream(method, path, params=query, json=body, timeout=timeout) as reply:
                content = _read(reply, deadline)
        except httpx.TimeoutException as error:
            raise ServerError(f"{request}: no answer in {timeout:g} s") from error
        except httpx.HTTPError as error:
            raise ServerError(f"{request}: {error}") from error
        if reply.is_success:
            return content
        reason = " ".join(content[:200].decode(errors="replace").split())
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            reason = f"put the server's API key in {KEY_VARIABLES[0]}"
        raise StatusError(f"{request}: status {reply.status_code}: {reason}", reply.status_code)


def _read(reply: httpx.Response, deadline: float) -> bytes:
    # httpx times each read, so an answer that trickles or never ends would outlast its time-out.
    content = bytearray()
    for chunk in reply.iter_bytes():
        content += chunk
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("the answer trickles")
        if len(content) > _LARGEST_ANSWER:
            raise httpx.ReadError("the answer is too large")
    return bytes(content)


def _parse(url: str) -> httpx.URL:
    advice = "--url takes the server's root, such as http://localhost:8080."
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise CannotRun(f"{error}. {advice}") from error
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise CannotRun(f"{url!r} is not an HTTP address. {advice}")
    return parsed


def _authorization(environ: Mapping[str, str]) -> dict[str, str]:
    for variable in KEY_VARIABLES:
        if key := environ.get(variable, "").strip():
            # Checked here, since httpx would quote the key in its error.
            if not re.fullmatch(r"[ -~]+", key):
                raise CannotRun(f"{variable} must be one line of printable ASCII.")
            return {"Authorization": f"Bearer {key}"}
    return {}
