"""Fixtures that shut out this machine's settings and cache. Tests of commands use them too."""

import os
import re
import sys

import pytest

from tests.targets.releases.servers import Index

_SETTING = re.compile(
    r"PIP_|UV_|SSL_|XDG_|GITHUB_|DOCKER_|CI_|REGISTRY_|.*_PROXY$|.*_CA_BUNDLE$", re.IGNORECASE
)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no settings and an empty cache."""
    for name in filter(_SETTING.match, list(os.environ)):
        monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "prefix", str(home / "venv"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home / "run"))
    monkeypatch.setenv("NETRC", str(home / ".netrc"))
    monkeypatch.setenv("PATCHER_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setattr("patcher.targets.client._FIRST_PAUSE", 0)
    return home


@pytest.fixture
def index(home, monkeypatch):
    """The index that pip is set to. It starts empty."""
    with Index().running() as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index
