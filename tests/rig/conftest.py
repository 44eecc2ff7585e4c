"""Every test here runs on each release, on the fake device (`rig`) and on a real one (`gpu`)."""

import os
import shutil

import pytest

from patcher.targets.releases.fetch import fetch_release
from tests.rig.engine import Rig
from tests.rig.environment import NotPrepared, environment

PINNED_RELEASE = "0.31.0"
# The newest release that the rig knows whose default model runner is V1.
V1_RELEASE = "0.27.1"
# This release cannot end a chunk inside a mamba block, and beside a drafter its hits are too long.
OLDER_RELEASE = "0.24.0"
IS_SAMPLE = os.environ.get("RIG_SAMPLE") == "1"


def releases():
    """Return the releases to run on. The sample never follows the newest release."""
    if os.environ.get("RIG_RELEASES"):
        return os.environ["RIG_RELEASES"].split()
    if IS_SAMPLE:
        return [PINNED_RELEASE]
    return [PINNED_RELEASE, "newest"]


def on_both_devices(versions):
    """Return fixture parameters for each release, on the fake device and on a real one."""
    parameters = []
    for device in ("rig", "gpu"):
        mark = getattr(pytest.mark, device)
        for version in versions:
            parameters.append(pytest.param((version, device), marks=mark, id=f"{device}-{version}"))
    return parameters


def pytest_collection_modifyitems(config, items):
    """With RIG_SAMPLE=1, leave out the rig's tests that are not marked `sample`."""
    if not IS_SAMPLE:
        return
    kept, left_out = [], []
    for item in items:
        if item.get_closest_marker("rig") and not item.get_closest_marker("sample"):
            left_out.append(item)
        else:
            kept.append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


def build(version, device):
    """Return the environment for a release on a device, or skip if the device is missing."""
    if device == "gpu" and not shutil.which("nvidia-smi"):
        pytest.skip("there is no NVIDIA GPU")
    if version == "newest":
        version = fetch_release("vllm").version("vllm")
    try:
        return environment(version, gpu=device == "gpu")
    except NotPrepared as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=on_both_devices(releases()))
def built(request):
    return build(*request.param)


@pytest.fixture
def first_release_only(built):
    """Skip a slow test on the later releases, unless the run is thorough."""
    is_first = built.release.name.endswith(f"-{releases()[0]}") or len(releases()) == 1
    if not is_first and not os.environ.get("RIG_THOROUGH"):
        pytest.skip("set RIG_THOROUGH=1 to run this on every release")


@pytest.fixture
def faked_device_only(built):
    if built.gpu:
        pytest.skip("this test looks inside a kernel that the rig has replaced")


@pytest.fixture(scope="session", params=on_both_devices([V1_RELEASE]))
def built_v1(request):
    return build(*request.param)


@pytest.fixture(scope="session", params=on_both_devices([OLDER_RELEASE]))
def built_older(request):
    return build(*request.param)


@pytest.fixture(scope="session")
def unpatched(built, tmp_path_factory):
    return Rig.create(built, tmp_path_factory.mktemp("unpatched"))


@pytest.fixture(scope="session")
def patched_by_default(built, tmp_path_factory):
    return Rig.create(built, tmp_path_factory.mktemp("default")).patch()


@pytest.fixture(scope="session")
def patched(built, tmp_path_factory):
    rig = Rig.create(built, tmp_path_factory.mktemp("patched"))
    return rig.patch().patch("oom-isolation")
