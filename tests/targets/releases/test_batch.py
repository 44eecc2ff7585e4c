import threading

from patcher.targets import cache
from patcher.targets.releases.fetch import AHEAD, fetch_releases

VERSIONS = [f"1.{minor}" for minor in range(AHEAD * 2)]


def versions(*requirements, **options):
    return [release.version("vllm") for release in fetch_releases(requirements, "vllm", **options)]


def test_releases_come_once_each_oldest_first(index):
    index.publish(*VERSIONS)

    assert versions("vllm>=1.1", "vllm==1.1", "vllm<1.1") == VERSIONS
    assert versions("vllm", "vllm<1.2", newest=1) == ["1.1", VERSIONS[-1]]


def test_several_releases_are_fetched_at_once(index):
    index.publish(*VERSIONS[:AHEAD])
    all_there = threading.Barrier(AHEAD, timeout=10)
    index.before_download = all_there.wait

    assert versions("vllm") == VERSIONS[:AHEAD]
    assert [path for path, _ in index.requests].count("/simple/vllm/") == 1


def test_stopping_early_leaves_the_rest_unfetched(index):
    index.publish(*VERSIONS)
    targets = fetch_releases(["vllm"], "vllm")

    next(targets)
    targets.close()

    assert len(cache.items()) <= AHEAD
