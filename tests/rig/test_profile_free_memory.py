"""profile-free-memory in a starting engine."""

import pytest

from tests.rig.cases import thorough
from tests.rig.engine import Rig

WARNING = "was released by something else during start-up"
# The weights of the tiny model take more than this.
PART_OF_THE_WEIGHTS = 1 << 19


@pytest.fixture(scope="session")
def mended(built, tmp_path_factory):
    return Rig.create(built, tmp_path_factory.mktemp("mended")).patch("profile-free-memory")


def start(rig, released):
    variables = {
        "RIG_COUNT_MEMORY": 1,
        "RIG_SETUP": "released_memory:release",
        "RIG_RELEASED": released,
    }
    return rig.run("released_memory:budget", variables=variables)


def test_unpatched_a_release_of_memory_stops_the_start(unpatched):
    run = start(unpatched, released=unpatched.device_bytes // 4)
    assert run.code != 0
    assert "Error in memory profiling" in run.log


@pytest.mark.sample
def test_the_engine_starts_and_its_cache_leaves_room_for_the_weights(mended):
    run = start(mended, released=mended.device_bytes // 4)
    assert run.result["tokens"] > 0
    assert run.result["outside_cache"] > run.result["weights"] > PART_OF_THE_WEIGHTS
    assert WARNING in run.log


@thorough
def test_a_small_release_enlarges_the_cache_only_without_the_patch(unpatched, mended):
    if mended.environment.gpu:
        pytest.skip("memory outside torch, which varies, hides so small a release")
    undisturbed = start(unpatched, released=0).result["outside_cache"]
    too_small = start(unpatched, released=PART_OF_THE_WEIGHTS).result["outside_cache"]
    assert too_small == undisturbed - PART_OF_THE_WEIGHTS
    assert start(mended, released=PART_OF_THE_WEIGHTS).result["outside_cache"] == undisturbed

    quiet = start(mended, released=0)
    assert quiet.result["outside_cache"] == undisturbed
    assert WARNING not in quiet.log
