"""Read an image from a registry (OCI distribution spec, and Docker's token authentication)."""

import ipaddress
import json
import os
import re
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import httpx

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.client import Client, Unreachable, basic_login, origin_of
from patcher.targets.image.login import DOCKER_HUB, HUB_HOSTS, Login, logins_for
from patcher.targets.image.manifest import (
    DIGEST,
    Descriptor,
    Image,
    choose_image,
    digest_of,
    verify,
    whole_document,
)
from patcher.targets.image.resume import resumed
from patcher.targets.network import Network, redact

T = TypeVar("T")

_HOST = re.compile(r"(\[[0-9a-f:]+\]|[a-z0-9]([a-z0-9.-]*[a-z0-9])?)(:\d{1,5})?", re.IGNORECASE)
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?", re.ASCII)
_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_CERTIFICATES = "/etc/docker/certs.d"
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Reference:
    """The parts of `HOST/REPOSITORY:TAG@DIGEST`."""

    host: str
    repository: str
    tag: str | None
    digest: str | None

    def __str__(self) -> str:
        """Return the name without its digest."""
        name = f"docker://{self.host}/{self.repository}"
        if self.tag:
            name += f":{self.tag}"
        return name

    @property
    def server(self) -> str:
        return "registry-1.docker.io" if self.host == DOCKER_HUB else self.host


def parse_reference(text: str) -> Reference:
    """Return what a name means to Docker: `ubuntu` is `docker.io/library/ubuntu:latest`."""
    host, slash, rest = text.partition("/")
    if not (slash and (re.search("[.:A-Z]", host) or host == "localhost")):
        host, rest = DOCKER_HUB, text
    name = _NAME.fullmatch(rest)
    server = _HOST.fullmatch(host)
    if not name or not server or int((server[3] or ":0")[1:]) > 65535:
        # The text is not shown if it may hold a login.
        shown = "The name" if re.search(r"@(?!sha\d+:)", text) else repr(text)
        raise CannotRun(
            f"{shown} is not an image's name. Write it as docker://NAME:TAG or "
            "docker://NAME@sha256:DIGEST, with NAME in lower case; log in with `docker login`."
        )
    repository, tag, digest = name.groups()
    if host in HUB_HOSTS:
        host = DOCKER_HUB
        if "/" not in repository:
            repository = f"library/{repository}"
    if not digest:
        tag = tag or "latest"
    return Reference(host, repository, tag, digest)


def pull(text: str, platform: str | None) -> Image:
    """Return the image that a name points to now. No layer is fetched yet."""
    reference = parse_reference(text)
    registry = _Registry(reference)
    digest, top = registry.top()
    return choose_image(registry, digest, top, platform)


class _Challenge(CannotRun):
    """The registry wants a login or a new token."""

    def __init__(self, message: str, header: str) -> None:
        super().__init__(message)
        self.scheme = header.partition(" ")[0].lower()
        self.parameters = {}
        for key, quoted, bare in _PARAMETER.findall(header):
            self.parameters[key.lower()] = quoted or bare


class _Registry:
    """One repository of a registry, as a `Store`."""

    def __init__(self, reference: Reference) -> None:
        self.name = str(reference)
        self._reference = reference
        self._login: Login | None = None
        self._authorization: str | None = None
        self._network = Network(timeout=_TIMEOUT_SECONDS)
        certificate = f"{_CERTIFICATES}/{reference.host}/ca.crt"
        if os.path.isfile(certificate):
            self._network = replace(self._network, cert=certificate)
        self._origin = f"https://{reference.server}"
        if _is_loopback(self._origin):
            # As for Docker, a registry on this machine needs no proxy, certificate or TLS.
            hosts = (urlsplit(self._origin).hostname or "",)
            self._network = replace(self._network, unproxied_hosts=hosts, trusted_hosts=hosts)

    @cached_property
    def _base(self) -> str:
        origin = self._origin
        if _is_loopback(origin) and not _speaks_tls(origin):
            origin = f"http://{self._reference.server}"
        return f"{origin}/v2/{self._reference.repository}"

    def top(self) -> tuple[str, bytes]:
        """Return the digest that the name stands for, and its manifest or index."""
        if self._reference.digest:
            return self._reference.digest, self.manifest(self._reference.digest)
        try:
            stated, content = self._manifest(self._reference.tag or "")
        except Unreachable as error:
            if self._reference.host != "localhost":  # That is podman's name for its own images.
                raise
            raise Unreachable(f"{error}{self._advice_if_never_pushed()}") from None
        digest = stated if re.fullmatch(DIGEST, stated) else digest_of(content)
        return digest, self._cached(digest, lambda: content)

    def manifest(self, digest: str) -> bytes:
        return self._cached(digest, lambda: self._manifest(digest)[1])

    def config(self, blob: Descriptor) -> bytes:
        return self._cached(blob.digest, lambda: self.read_blob(blob, whole_document))

    def read_blob(self, blob: Descriptor, consume: Callable[[Iterator[bytes]], T]) -> T:
        with closing(resumed(partial(self._blob_from, blob.digest), blob.size)) as chunks:
            return consume(chunks)

    @contextmanager
    def _blob_from(self, digest: str, start: int) -> Iterator[httpx.Response]:
        headers = {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        with ExitStack() as stack:
            yield self._get(f"blobs/{digest}", headers, lambda answer: answer, stack)

    def _cached(self, digest: str, fetch: Callable[[], bytes]) -> bytes:
        """Return the document that has a digest, from the cache if it is there."""
        path = cache.path_of("manifest", digest.replace(":", "-"))
        content = cache.read(path)
        if content is None or digest_of(content, digest.partition(":")[0]) != digest:
            content = verify(fetch(), digest, self.name)
            cache.write(path, self.name, content)
        return content

    def _manifest(self, name: str) -> tuple[str, bytes]:
        def read(answer: httpx.Response) -> tuple[str, bytes]:
            stated = answer.headers.get("Docker-Content-Digest", "")
            return stated, whole_document(answer.iter_bytes())

        with ExitStack() as stack:
            return self._get(
                f"manifests/{name}", {"Accept": ", ".join(_MANIFEST_TYPES)}, read, stack
            )

    def _get(
        self,
        path: str,
        headers: Mapping[str, str],
        read: Callable[[httpx.Response], T],
        stack: ExitStack,
    ) -> T:
        """Make a request, and answer a challenge with each login. A token lasts only minutes."""
        url = f"{self._base}/{path}"

        def request() -> T:
            client = stack.enter_context(closing(self._client(url, self._authorization)))
            return client.get(url, headers, read, open_until=stack)

        try:
            return request()
        except _Challenge as error:
            challenge = error
        refusals = []
        for login in self._logins():
            self._login = login
            try:
                if challenge.scheme == "bearer":
                    self._authorization = f"Bearer {self._token(challenge.parameters)}"
                elif challenge.scheme == "basic" and login:
                    self._authorization = basic_login(login.user, login.secret)
                else:
                    continue
                return request()
            except _Challenge as error:
                refusals.append(error)
        raise [*refusals, challenge][0]

    def _logins(self) -> Iterator[Login | None]:
        """Yield the login that has worked, each that is kept here, and then none at all."""
        if self._login:
            yield self._login
        yield from logins_for(self._reference.host, self._reference.repository)
        yield None

    def _token(self, challenge: Mapping[str, str]) -> str:
        realm = challenge.get("realm", "")
        if not (realm.startswith("https://") or (_is_loopback(realm) and _is_loopback(self._base))):
            raise CannotRun(
                f"{self._reference.host} asks for a login at {redact(realm)!r}, which is not "
                "HTTPS. Have that corrected, or save the image with skopeo and name the archive."
            )
        fields = {"scope": f"repository:{self._reference.repository}:pull"}
        if "service" in challenge:
            fields["service"] = challenge["service"]
        login, authorization, form = self._login, None, None
        if login and login.is_identity_token:
            form = fields | {"grant_type": "refresh_token", "refresh_token": login.secret}
            form["client_id"] = "vllm-patcher"
        else:
            realm += ("&" if "?" in realm else "?") + urlencode(fields)
            authorization = basic_login(login.user, login.secret) if login else None
        with closing(self._client(realm, authorization)) as client:
            content = client.get(realm, {}, lambda got: whole_document(got.iter_bytes()), form)
        with suppress(ValueError, AttributeError, TypeError):
            answer = json.loads(content)
            token: str = answer.get("token") or answer.get("access_token")
            if re.fullmatch(r"[!-~]+", token):
                return token
        raise CannotRun(f"{redact(realm)} gave no token for {self.name}. Check the name.")

    def _client(self, url: str, authorization: str | None) -> Client:
        return _RegistryClient(self._network, url, authorization, self._refusal)

    def _advice_if_never_pushed(self) -> str:
        name = self.name.removeprefix("docker://").removeprefix(f"{DOCKER_HUB}/")
        return (
            f"\nIf it was built here and never pushed, run `docker save -o image.tar {name}`, and "
            "name docker-archive:image.tar in its place: as --target, or in the ARG of a FROM."
        )

    def _refusal(self, url: str, response: httpx.Response) -> CannotRun:
        host, status = self._reference.host, response.status_code
        if origin_of(str(response.url)) != origin_of(url):
            return CannotRun(
                f"{host} sent the download of {self.name} to {response.url.host}, which answered "
                f"HTTP {status}. Check that this machine may reach it, and try again."
            )
        if status in (401, 403):
            if self._login:
                cause = f"{host} refused the login from {self._login.source} for {self.name}"
            else:
                cause = f"{self.name} needs a login, or does not exist"
            message = f"{cause} (HTTP {status}). Check the name, and run `docker login {host}`."
            message += self._advice_if_never_pushed()
            return _Challenge(message, response.headers.get("WWW-Authenticate", ""))
        if status == 404 and "/manifests/" in url:
            missing = url.rpartition("/")[2]
            kind = "digest" if ":" in missing else "tag"
            return CannotRun(
                f"{host} has no {kind} {missing} of {self._reference.repository}. "
                "Check the name; nightly images are often deleted after some weeks."
                + self._advice_if_never_pushed()
            )
        return CannotRun(
            f"{redact(url)} answered HTTP {status}. Check that {host} is a registry, "
            "and that the image was pushed whole."
        )


class _RegistryClient(Client):
    """A client that shows its login to one server, and to none that it is redirected to."""

    network_advice = "Check the name, the network and HTTPS_PROXY; after HTTP 429, log in or wait."
    certificate_advice = f"Put its authority in SSL_CERT_FILE, or in {_CERTIFICATES}/HOST/ca.crt."
    waits_out_rate_limits = True

    def __init__(
        self,
        network: Network,
        url: str,
        authorization: str | None,
        explain: Callable[[str, httpx.Response], CannotRun],
    ) -> None:
        super().__init__(network)
        self._url = url
        self._authorization = authorization
        self._explain = explain

    def authorization_for(self, url: str) -> str | None:
        if origin_of(url) != origin_of(self._url):
            return None
        return self._authorization

    def refusal(self, url: str, response: httpx.Response) -> CannotRun:
        return self._explain(url, response)


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _speaks_tls(origin: str) -> bool:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    _, host, port = origin_of(origin)
    try:
        with socket.create_connection((host, port or 443), timeout=5) as connection:
            context.wrap_socket(connection).close()
    except OSError:
        return False
    return True
