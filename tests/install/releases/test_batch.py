import threading

import pytest

from patcher.errors import CannotRun
from patcher.install.releases import cache
from patcher.install.releases.batch import AHEAD, open_targets
from patcher.install.releases.wheel import open_wheel
from tests.install.releases.wheels import wheel

VERSIONS = [f"1.{minor}" for minor in range(AHEAD * 2)]


def versions(*specs, **options):
    return [target.version("vllm") for target in open_targets(specs, **options)]


def test_ranges_wheels_and_folders_come_once_each_in_the_order_given(index, home):
    index.publish("1.0", "1.1", "1.2")
    (home / "mine.whl").write_bytes(wheel("7.0"))
    open_wheel(home / "mine.whl").unpack(home / "image=new")

    specs = "mine.whl", "vllm>=1.1", "image=new", "vllm"
    assert versions(*specs) == ["7.0", "1.1", "1.2", "7.0", "1.0"]
    assert versions("vllm", "vllm<1.2", newest=1) == ["1.2", "1.1"]


def test_several_releases_are_fetched_at_once(index):
    index.publish(*VERSIONS[:AHEAD])
    all_there = threading.Barrier(AHEAD, timeout=10)
    index.before_download = all_there.wait

    assert versions("vllm") == VERSIONS[:AHEAD]
    assert [path for path, _ in index.requests].count("/simple/vllm/") == 1


def test_stopping_early_leaves_the_rest_unfetched(index):
    index.publish(*VERSIONS)
    targets = open_targets(["vllm"])

    next(targets)
    targets.close()

    assert len(cache.entries()) <= AHEAD


def test_a_mistyped_folder_is_not_looked_up_in_the_index(index):
    with pytest.raises(CannotRun, match="does not exist"):
        versions("vllm-checkout")
    assert index.requests == []
