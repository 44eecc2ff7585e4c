"""`patcher watch` as a process."""

import fcntl
import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from tests.watchdog.watching import COMMAND, until

UNIT = Path(__file__).parents[2] / "examples/systemd/patcher-watch.service"


@pytest.fixture
def once(stage, machine):
    def run(*options):
        place = ["--url", stage.url, "--rootfs", machine.root, "--source", "amdgpu", "--once"]
        return subprocess.run([*COMMAND, *options, *place], capture_output=True, text=True)

    return run


def test_once_says_its_source_and_unloads_one_model(router, machine, once):
    router.load("a")
    router.load("b")
    machine.gtt(0.9)
    result = once()
    assert result.returncode == 0
    assert "source amdgpu (card0)" in result.stdout
    assert router.unloaded == ["a"]


def test_once_fails_when_the_server_does(stage, once):
    stage.routes["/models"] = 503
    result = once()
    assert result.returncode == 2
    assert "status 503" in result.stderr


@pytest.mark.parametrize(
    ("options", "valid"),
    [
        ("--threshold 80", "between 0 and 1"),
        ("--threshold nan", "between 0 and 1"),
        ("--force-threshold 0.7", "between --threshold (0.8) and 1"),
        ("--interval 0", "above 0"),
        ("--min-idle -1", "above 0"),
        ("--min-available lots", "such as 4G"),
        ("--cooldown -1", "0 or more"),
        ("--card card9", "card0"),
    ],
)
def test_a_bad_option_fails_at_once_and_says_what_is_valid(cli, stage, machine, options, valid):
    result = cli("watch", "--url", stage.url, "--rootfs", machine.root, "--once", *options.split())
    assert result.code == 2
    assert valid in result.err
    assert stage.requests == []


def test_outlives_nonsense_and_a_lost_reading_and_logs_each_once(router, stage, machine, watch):
    models, stage.routes["/models"] = stage.routes["/models"], {"data": "nonsense"}
    dog = watch(stage.url)
    until(lambda: len(stage.asked("/models")) > 4)
    assert len(dog.events("error")) == 1
    machine.write("sys/class/drm/card0/device/mem_info_gtt_used", "?")
    assert "Cannot read card0" in dog.wait("error", 2)["message"]

    router.load("a")
    stage.routes["/models"] = models
    machine.gtt(0.9)
    assert dog.wait("unloading").items() >= {"format": 1, "model": "a", "pressure": 0.9}.items()


def test_sigterm_ends_it_in_the_middle_of_a_request(stage, watch):
    stage.routes["/models"] = lambda: time.sleep(60)
    dog = watch(stage.url, "--timeout", "60")
    until(lambda: stage.requests)
    dog.process.terminate()
    assert dog.process.wait(10) == 0
    assert dog.events("stop")


def test_the_command_of_the_systemd_unit_runs(router, once):
    (line,) = (line for line in UNIT.read_text().splitlines() if line.startswith("ExecStart="))
    _, command, *options = shlex.split(line)
    assert command == "watch"
    assert once(*options).returncode == 0


def test_a_full_log_disk_does_not_end_the_protection(router, stage, machine):
    router.load("a")
    machine.gtt(0.9)
    options = ["--url", stage.url, "--rootfs", machine.root, "--once", "--min-idle", "0"]
    with open("/dev/full", "w") as full:
        assert subprocess.run([*COMMAND, *options], stdout=full).returncode == 0
    assert router.unloaded == ["a"]


@pytest.mark.parametrize("reader", ["has gone", "has stopped reading"])
def test_the_reader_of_the_log_does_not_end_the_protection(router, stage, machine, reader):
    router.load("a")
    machine.gtt(0.9)
    read_end, write_end = os.pipe()
    if reader == "has gone":
        os.close(read_end)
    else:
        os.write(write_end, bytes(fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ)))
    options = ["--url", stage.url, "--rootfs", machine.root, "--once", "--min-idle", "0"]
    assert subprocess.run([*COMMAND, *options], stdout=write_end, timeout=60).returncode == 0
    assert router.unloaded == ["a"]


@pytest.mark.parametrize(
    "url", ["http://me:hush@{}", "http://hush@{}", "http://{}?key=hush", "me:hush@{}"]
)
def test_no_key_is_logged(stage, machine, url):
    stage.routes["/models"] = (500, b"Bearer hush-key")
    address = url.format(stage.url.removeprefix("http://"))
    command = [*COMMAND, "--url", address, "--rootfs", machine.root, "--source", "amdgpu", "--once"]
    environ = os.environ | {"PATCHER_API_KEY": "hush-key"}
    ended = subprocess.run(command, env=environ, capture_output=True, text=True)
    assert ended.returncode == 2
    assert "hush" not in ended.stdout + ended.stderr
