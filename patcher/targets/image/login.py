"""Find the login for a registry where Docker, podman or a CI system keeps it."""

import base64
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, Field

from patcher.errors import CannotRun
from patcher.registry.textfile import read_text
from patcher.targets.progress import note

DOCKER_HUB = "docker.io"
HUB_HOSTS = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 60


@dataclass(frozen=True)
class Login:
    user: str = field(repr=False)
    secret: str = field(repr=False)
    source: str
    """The file, the variable or the program that it came from."""

    @property
    def is_identity_token(self) -> bool:
        """Return whether the secret is an OAuth refresh token. Docker marks one by this user."""
        return self.user == "<token>"


class _Saved(BaseModel):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _DockerConfig(BaseModel):
    auths: dict[str, _Saved] | None = None
    store: str | None = Field(None, alias="credsStore")
    helpers: dict[str, str] | None = Field(None, alias="credHelpers")


class _HelperAnswer(BaseModel):
    user: str = Field(alias="Username")
    secret: str = Field(alias="Secret")


def logins_for(host: str, repository: str) -> Iterator[Login]:
    """Yield each login that is kept for a repository, in the order in which to try them."""
    for source, text in _configs():
        try:
            config = _DockerConfig.model_validate_json(text.strip() or "{}")
            yield from _logins_in(config, source, host, repository)
        except ValueError:
            # The error itself may quote a password.
            raise CannotRun(f"{source} does not parse. Correct it, or log in again.") from None
    variables = os.environ
    if variables.get("CI_REGISTRY") == host and (secret := variables.get("CI_REGISTRY_PASSWORD")):
        yield Login(variables.get("CI_REGISTRY_USER", ""), secret, "CI_REGISTRY_PASSWORD")
    if host == "ghcr.io" and (secret := variables.get("GITHUB_TOKEN")):
        yield Login(variables.get("GITHUB_ACTOR", "token"), secret, "GITHUB_TOKEN")


def _configs() -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each place that has the form of Docker's config.json."""
    variables = os.environ
    if text := variables.get("DOCKER_AUTH_CONFIG"):
        yield "DOCKER_AUTH_CONFIG", text
    runtime = f"/run/containers/{os.getuid()}"
    if folder := variables.get("XDG_RUNTIME_DIR"):
        runtime = f"{folder}/containers"
    files = [
        variables.get("REGISTRY_AUTH_FILE", ""),
        f"{variables.get('DOCKER_CONFIG') or '~/.docker'}/config.json",
        f"{runtime}/auth.json",
        f"{variables.get('XDG_CONFIG_HOME') or '~/.config'}/containers/auth.json",
    ]
    for file in filter(os.path.isfile, map(os.path.expanduser, files)):
        yield file, read_text(Path(file))


def _logins_in(config: _DockerConfig, source: str, host: str, repository: str) -> Iterator[Login]:
    """Yield the login of the registry's credential helper, and then those that are written out."""
    helper = config.store
    for key, name in (config.helpers or {}).items():
        if _scope_of(key) == host:
            helper = name
    if helper and (login := _ask_helper(helper, host, source)):
        yield login
    # podman keeps logins for parts of a registry too. The narrowest comes first.
    for key, saved in sorted(
        (config.auths or {}).items(), key=lambda pair: -len(_scope_of(pair[0]))
    ):
        is_for_it = f"{host}/{repository}/".startswith(f"{_scope_of(key)}/")
        if is_for_it and (login := _decode(saved, source)):
            yield login


def _scope_of(key: str) -> str:
    """Return the registry, or the part of one, that a key names. A URL names a whole one."""
    host, slash, path = key.split("://")[-1].rstrip("/").partition("/")
    if host in HUB_HOSTS:
        host = DOCKER_HUB
    return host if "://" in key or path in ("v1", "v2") else host + slash + path


def _decode(saved: _Saved, source: str) -> Login | None:
    if saved.identitytoken:
        return Login("<token>", saved.identitytoken, source)
    if saved.auth:
        user, _, password = base64.b64decode(saved.auth).decode().partition(":")
        return Login(user, password, source)
    if saved.username:
        return Login(saved.username, saved.password, source)
    return None


def _ask_helper(helper: str, host: str, source: str) -> Login | None:
    """Return a helper's login. One that fails is passed over, since a public image needs none."""
    program = f"docker-credential-{helper}"
    key = _HUB_KEY if host == DOCKER_HUB else host
    try:
        result = subprocess.run(
            [program, "get"], input=key.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
        if b"credentials not found" in result.stdout.lower():
            return None
        answer = _HelperAnswer.model_validate_json(result.stdout)
    except (OSError, subprocess.TimeoutExpired, ValueError):
        note(f"Warning: {program}, which {source} names, gave no login for {host}.")
        return None
    if not answer.secret:
        return None
    return Login(answer.user, answer.secret, program)
