import shutil
import subprocess
import sys

import pytest

from patcher.targets import cache
from patcher.targets.releases.entry import cached_releases
from patcher.targets.releases.fetch import fetch_release


def test_the_folder_follows_its_own_variable_then_xdg(home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "xdg"))
    assert cache.root() == home / "cache"
    monkeypatch.setenv("PATCHER_CACHE_DIR", "")
    assert cache.root() == home / "xdg/patcher"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative/and/so/ignored")
    assert cache.root() == home / ".cache/patcher"


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    ],
    ids=["empty", "cut", "one bit"],
)
def test_a_corrupt_entry_is_fetched_again(index, capsys, corrupt):
    index.publish("1.0")
    good = fetch_release("vllm==1.0").contents
    [entry] = cached_releases()
    entry.path.write_bytes(corrupt(entry.path.read_bytes()))

    assert fetch_release("vllm==1.0").contents == good
    assert "is corrupt" in capsys.readouterr().err
    assert entry.load().contents == good


def test_an_entry_under_anothers_name_is_not_believed(index):
    index.publish("1.0", "1.1")
    fetch_release("vllm==1.0"), fetch_release("vllm==1.1")
    old, new = cached_releases()
    shutil.copy(old.path, new.path)

    assert fetch_release("vllm==1.1").version("vllm") == "1.1"


def test_a_file_in_another_format_is_left_alone_until_the_cache_is_cleared(index, capsys):
    index.publish("1.0")
    older = cache.root() / "releases-v1/vllm==1.0.release"
    older.parent.mkdir(parents=True)
    older.write_bytes(b"another format")

    assert fetch_release("vllm==1.0").version("vllm") == "1.0"
    assert "corrupt" not in capsys.readouterr().err
    assert older.read_bytes() == b"another format"
    cache.clear()
    assert list(cache.root().rglob("*.*")) == []


def test_a_cache_that_cannot_be_written_only_costs_time(index, home, capsys):
    index.publish("1.0")
    (home / "cache").write_text("a file in the folder's place")

    assert fetch_release("vllm==1.0").version("vllm") == "1.0"
    assert "Set PATCHER_CACHE_DIR" in capsys.readouterr().err


def test_processes_share_it_while_one_clears_it(index):
    index.publish("1.0")
    script = (
        "from patcher.targets.releases.fetch import fetch_release\n"
        "for _ in range(5): assert fetch_release('vllm==1.0').read('vllm/engine.py')"
    )
    command = [sys.executable, "-c", script]
    runs = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    while runs[0].poll() is None:
        cache.clear()

    for run in runs:
        assert "corrupt" not in run.communicate()[1]
        assert run.returncode == 0
