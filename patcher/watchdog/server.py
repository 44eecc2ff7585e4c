"""What the watchdog needs from a server, and the HTTP client through which it asks."""

import re
import ssl
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent import futures
from dataclasses import dataclass
from typing import Protocol, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from patcher.errors import CannotRun

KEY_VARIABLES = ("PATCHER_API_KEY", "LLAMA_API_KEY", "VLLM_API_KEY")
_LARGEST_ANSWER = 16 * 2**20
_DAY = 86400

Answer = TypeVar("Answer", bound=BaseModel)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Model:
    """A model that holds memory and may be unloaded."""

    name: str
    last_used: float
    """This can be compared only with that of other models in the same list."""
    busy: bool
    """Unloading a busy model could cut a request short."""


class Server(Protocol):
    """A llama.cpp router or a vLLM. A failure that is worth another try is a `ServerError`."""

    name: str
    budget: float | None
    """This is the share of memory that the server fills by design. A router has none.

    It is 0 for a vLLM that does not tell, or whose KV cache has a pinned size.
    """

    def models(self, keep: Collection[str], under_pressure: bool) -> list[Model]:
        """Return the loaded models that are not in `keep`."""

    def unload(self, model: str, level: int, force: bool) -> str:
        """Wait until the model's memory is free, and return a sentence on how it comes back.

        vLLM sleeps at `level`, and lets its requests finish unless `force` is set.
        """


class ServerError(CannotRun):
    """The server is down, slow, or gave a senseless answer. Another try may succeed."""


class StatusError(ServerError):
    """The server answered with a status other than success."""


class NoSuchRoute(StatusError):
    """The server does not have the route, or has it switched off."""


class Client:
    """An HTTP client whose requests end in time, and whose every failure is a `ServerError`."""

    def __init__(self, url: str, timeout: float, environ: Mapping[str, str]) -> None:
        check_seconds("--timeout", timeout)
        base = _parse_url(url)
        self.url = str(base.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._timeout = timeout
        self._base = base
        self._headers = _authorization(environ)
        key = self._headers.get("Authorization", "").removeprefix("Bearer ")
        self._secrets = (key, base.password, base.query.decode())
        self._tls: ssl.SSLContext = httpx.create_ssl_context(trust_env=False)

    def get(
        self,
        path: str,
        shape: type[Answer],
        query: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Answer:
        """Return a JSON answer, which must have the given shape."""
        try:
            return shape.model_validate_json(self.send("GET", path, query, timeout=timeout))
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
    ) -> str:
        """Return the text of a successful answer."""
        request = f"{method} {self.url}{path}"
        timeout = timeout or self._timeout
        # The server shares this host's memory, so a proxy variable is never meant for it.
        http = httpx.Client(
            base_url=self._base, headers=self._headers, verify=self._tls, trust_env=False
        )
        # httpx times each read, so an answer that trickles would outlast its timeout. A thread
        # does the reading, and closing the client ends it.
        with http:
            prepared = http.build_request(method, path, params=query, json=body, timeout=timeout)
            try:
                reply, text = in_background(lambda: _exchange(http, prepared)).result(timeout)
            except (futures.TimeoutError, httpx.TimeoutException) as error:
                raise ServerError(f"{request}: no answer in {timeout:g} s") from error
            except httpx.HTTPError as error:
                raise ServerError(f"{request}: {error}") from error
        if reply.is_success:
            return text

        # A proxy's error page may quote the request.
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        reason = " ".join(text[:200].split())
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            reason = f"put the server's API key in {KEY_VARIABLES[0]}"
        message = f"{request}: status {reply.status_code}: {reason}"
        if reply.status_code in (httpx.codes.NOT_FOUND, httpx.codes.NOT_IMPLEMENTED):
            raise NoSuchRoute(message)
        raise StatusError(message)


def check_seconds(option: str, seconds: float) -> None:
    """Refuse a time to wait that is not positive, or is longer than a day."""
    if not 0 < seconds <= _DAY:
        raise CannotRun(f"{option} takes seconds, above 0 and up to {_DAY}, not {seconds:g}.")


def in_background(work: Callable[[], Result]) -> futures.Future[Result]:
    """Start `work` in a thread that, unlike an executor's, does not delay the program's exit."""
    future: futures.Future[Result] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _exchange(http: httpx.Client, request: httpx.Request) -> tuple[httpx.Response, str]:
    reply = http.send(request, stream=True)
    text = ""
    for chunk in reply.iter_text():
        text += chunk
        if len(text) > _LARGEST_ANSWER:
            raise httpx.ReadError("the answer is too large")
    return reply, text


def _parse_url(url: str) -> httpx.URL:
    # The address is not quoted, because it may hold a password.
    refusal = "--url takes the server's root as an HTTP address, such as http://localhost:8080."
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise CannotRun(refusal) from error
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise CannotRun(refusal)
    return parsed


def _authorization(environ: Mapping[str, str]) -> dict[str, str]:
    for variable in KEY_VARIABLES:
        if key := environ.get(variable, "").strip():
            # httpx would refuse such a key too, but would quote it in its error.
            if not re.fullmatch(r"[ -~]+", key):
                raise CannotRun(f"{variable} must be one line of printable ASCII.")
            return {"Authorization": f"Bearer {key}"}
    return {}
