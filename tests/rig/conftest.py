"""Every test here runs on each release, on the fake device (`rig`) and on a real one (`gpu`)."""

import os
import shutil

import pytest

from patcher.targets.releases.fetch import fetch_release
from tests.rig.engine import Rig
from tests.rig.environment import environment

RELEASES = os.environ.get("RIG_RELEASES", "0.31.0 newest").split()


@pytest.fixture(
    scope="session",
    params=[
        pytest.param((version, mark), marks=getattr(pytest.mark, mark), id=f"{mark}-{version}")
        for mark in ("rig", "gpu")
        for version in RELEASES
    ],
)
def built(request):
    version, mark = request.param
    if mark == "gpu" and not shutil.which("nvidia-smi"):
        pytest.skip("there is no NVIDIA GPU")
    if version == "newest":
        version = fetch_release("vllm").version("vllm")
    return environment(version, gpu=mark == "gpu")


@pytest.fixture(scope="session")
def unpatched(built, tmp_path_factory):
    return Rig.create(built, tmp_path_factory.mktemp("unpatched"))


@pytest.fixture(scope="session")
def patched(built, tmp_path_factory):
    rig = Rig.create(built, tmp_path_factory.mktemp("patched"))
    return rig.patch().patch("oom-isolation")
