"""Fixtures for every test: real releases, and the command line."""

import json
import os
import signal
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from patcher import checks
from patcher.cli.main import invoke
from patcher.targets.releases.fetch import fetch_release

# A job that a shell starts in the background inherits an ignored Ctrl-C, which tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run every Nth test")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]


@cache
def fetched(version):
    return fetch_release(f"vllm=={version}")


@pytest.fixture
def release(tmp_path_factory):
    """`release("0.31.0")` is a writable folder that holds that release's `vllm/` and dist-info."""
    with tempfile.TemporaryDirectory(dir=tmp_path_factory.getbasetemp()) as scratch:

        def unpack(version):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            fetched(version).unpack(folder)
            return folder

        yield unpack


@dataclass(frozen=True)
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def states(self):
        return {patch["id"]: patch["state"] for patch in self.json["patches"]}


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd, request):
    """`cli("apply", "--target", folder)` runs patcher in this process, from `tmp_path`.

    The type check is on, as for users, unless the test is marked `no_type_check(WHY)`.
    """
    monkeypatch.chdir(tmp_path)
    if marker := request.node.get_closest_marker("no_type_check"):
        assert marker.args, "say why the type check is off"
        quick_checks = [check for check in checks.PLAN_CHECKS if check is not checks.type_errors]
        monkeypatch.setattr(checks, "PLAN_CHECKS", quick_checks)
    for name in os.environ:
        if name in ("PATCHER_TARGET", "PATCHER_CONFIG") or name.startswith("GITHUB_"):
            monkeypatch.delenv(name)

    def run(*arguments):
        capfd.readouterr()
        code = invoke([str(argument) for argument in arguments])
        return Ran(code, *capfd.readouterr())

    return run
