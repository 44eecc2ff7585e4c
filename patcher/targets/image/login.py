"""Find the login for a registry where `docker login` keeps it."""

import base64
import os
import subprocess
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


def config_path() -> Path:
    return Path(os.path.expanduser(os.environ.get("DOCKER_CONFIG") or "~/.docker"), "config.json")


def login_for(host: str) -> Login | None:
    """Return the login from the registry's credential helper, else the one in config.json."""
    path = config_path()
    if not os.path.exists(path):
        return None
    try:
        config = _DockerConfig.model_validate_json(read_text(path).strip() or "{}")
        helper = config.store
        for key, name in (config.helpers or {}).items():
            if _host_of(key) == host:
                helper = name
        if helper and (login := _ask_helper(helper, host)):
            return login
        for key, saved in (config.auths or {}).items():
            if _host_of(key) == host and (login := _decode(saved)):
                return login
    except ValueError:
        # The error itself may quote a password.
        raise CannotRun(f"{path} does not parse. Correct it, or run `docker login`.") from None
    return None


def _host_of(key: str) -> str:
    host = key.split("://")[-1].partition("/")[0]
    if host in HUB_HOSTS:
        return DOCKER_HUB
    return host


def _decode(saved: _Saved) -> Login | None:
    if saved.identitytoken:
        return Login("<token>", saved.identitytoken)
    if saved.auth:
        user, _, password = base64.b64decode(saved.auth).decode().partition(":")
        return Login(user, password)
    if saved.username:
        return Login(saved.username, saved.password)
    return None


def _ask_helper(helper: str, host: str) -> Login | None:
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
        note(f"Warning: {program}, which {config_path()} names, gave no login for {host}.")
        return None
    if not answer.secret:
        return None
    return Login(answer.user, answer.secret)
