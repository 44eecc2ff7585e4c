import shutil
from pathlib import Path

import pytest

from tests.packaging.tools import PIP, call

PROJECT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A copy of what ships, so that builds leave nothing in the checkout."""
    copy = tmp_path_factory.mktemp("project")
    for name in "patcher", "patches", "examples":
        shutil.copytree(PROJECT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "setup.py", "README.md":
        shutil.copy(PROJECT / name, copy)
    return copy


@pytest.fixture(scope="session")
def wheel(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(project, folder / "source")
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source)
    return next(folder.glob("*.whl"))
