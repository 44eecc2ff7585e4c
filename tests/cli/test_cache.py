import pytest

from patcher.targets import cache
from patcher.targets.releases.entry import cached_releases
from patcher.targets.releases.fetch import fetch_releases
from tests.targets.releases.fixtures import home, index

__all__ = ["home", "index"]


@pytest.fixture
def filled(index):
    index.publish("1.2", "1.10", "2.0")
    list(fetch_releases(["vllm"], "vllm"))


def listed(cli, *arguments):
    return [each["release"] for each in cli("cache", *arguments, "--json").json["releases"]]


def test_lists_releases_oldest_first(filled, cli):
    ran = cli("cache", "list")

    assert ran.code == 0
    assert ran.out == (
        "vllm==1.2     0.0 MB\n"
        "vllm==1.10    0.0 MB\n"
        "vllm==2.0     0.0 MB\n"
        f"3 releases, 0.0 MB, in {cache.root()}\n"
    )
    sizes = [each["bytes"] for each in cli("cache", "--json").json["releases"]]
    assert sizes == [entry.path.stat().st_size for entry in cached_releases()]


def test_clears_some_releases(filled, cli):
    assert listed(cli, "clear", "vllm<2") == ["vllm==1.2", "vllm==1.10"]
    assert listed(cli) == ["vllm==2.0"]


def test_clears_everything_of_its_own_and_nothing_else(filled, cli):
    folder = cache.items()[0].path.parent
    (folder / "left-by-a-kill.partial").touch()
    (folder / "notes.txt").touch()

    assert cli("cache", "clear").out.startswith("Removed 3 releases")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_an_absent_cache_is_an_empty_one(home, cli):
    assert listed(cli) == listed(cli, "clear") == []


@pytest.mark.parametrize("arguments", [["clean"], ["clear", "vllm=2"], ["clear", ""]])
def test_bad_usage_clears_nothing(filled, cli, arguments):
    assert cli("cache", *arguments).code == 2
    assert len(listed(cli)) == 3
