"""`patcher watch` against a real llama-server."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.watchdog.llama import KEY, LlamaServer
from tests.watchdog.watching import COMMAND, until

pytestmark = pytest.mark.llama

ROUNDS = 1.0
"""Seconds in which the watchdog looks many times."""


@pytest.fixture
def llama(tmp_path):
    program = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("needs llama-server on PATH, or LLAMA_SERVER")
    server = LlamaServer(program, tmp_path)
    yield server
    server.stop()


@pytest.fixture
def guard(llama, watch):
    def start(*options):
        dog = watch(llama.url, *options, PATCHER_API_KEY=KEY)
        dog.wait("server")
        return dog

    return start


@pytest.mark.parametrize("options", [[], ["--no-slots", "--metrics"]], ids=["slots", "metrics"])
@pytest.mark.parametrize(("older", "newer"), [("ant", "bee"), ("bee", "ant")])
def test_unloads_the_model_used_longer_ago(llama, guard, machine, options, older, newer):
    llama.start(*options)
    dog = guard()
    for model in (newer, older, newer):
        llama.use(model)
        time.sleep(ROUNDS)
    machine.gtt(0.9)
    dog.wait("unloaded")
    assert llama.states() == {older: "unloaded", newer: "loaded", "cat": "unloaded"}
    time.sleep(ROUNDS)
    assert llama.states() == {older: "unloaded", newer: "loaded", "cat": "unloaded"}


@pytest.mark.parametrize("options", [[], ["--no-slots", "--metrics"]], ids=["slots", "metrics"])
def test_spares_a_model_that_is_generating(llama, guard, machine, options):
    llama.start(*options)
    with llama.generating("ant") as events:
        llama.use("bee")
        machine.gtt(0.9)
        dog = guard("--cooldown", "0")
        assert dog.wait("unloaded")["model"] == "bee"
        until(lambda: ["ant"] in [event["models"] for event in dog.events("spared")])
        time.sleep(ROUNDS)
        assert llama.states()["ant"] == "loaded"
        assert all('"stop":false' in event for event in islice(events, 100))
    assert dog.wait("unloaded", 2)["model"] == "ant"


@pytest.mark.sample
def test_the_force_threshold_unloads_a_model_that_is_generating(llama, guard, machine):
    llama.start()
    with llama.generating("ant"):
        machine.gtt(0.99)
        dog = guard("--force-threshold", "0.95")
        assert dog.wait("unloading")["busy"]
        dog.wait("unloaded")
        assert llama.states()["ant"] == "unloaded"


@pytest.mark.sample
def test_lets_a_model_fall_asleep_and_leaves_it_so(llama, guard, machine):
    llama.start("--sleep-idle-seconds", "1")
    dog = guard()
    llama.use("ant")
    until(lambda: llama.states()["ant"] == "sleeping")
    machine.gtt(0.9)
    dog.wait("spared")
    time.sleep(ROUNDS / 2)
    assert llama.states() == {"ant": "sleeping", "bee": "unloaded", "cat": "unloaded"}


def test_says_so_when_it_has_to_reset_an_idle_timer(llama, guard, machine):
    llama.start("--sleep-idle-seconds", "600")
    llama.use("ant")
    machine.gtt(0.9)
    dog = guard()
    assert "resets its idle timer" in dog.wait("warning")["message"]
    assert dog.wait("unloaded")["model"] == "ant"


def test_outlives_a_restart_of_the_server(llama, guard, machine):
    llama.start()
    llama.use("ant")
    dog = guard()
    llama.stop()
    dog.wait("error")
    llama.start()
    dog.wait("server", 2)
    for model in ("bee", "ant"):
        llama.use(model)
        time.sleep(ROUNDS)
    machine.gtt(0.9)
    assert dog.wait("unloaded")["model"] == "bee"
    dog.process.terminate()
    assert dog.process.wait(10) == 0


@pytest.mark.parametrize(
    ("model", "path", "advice"), [("ant", "", "is no router"), (None, "/v1", "without /v1")]
)
def test_a_server_that_cannot_unload_is_refused(llama, model, path, advice):
    llama.start(model=model)
    command = [*COMMAND, "--url", llama.url + path]
    environ = {**os.environ, "PATCHER_API_KEY": KEY}
    ended = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert advice in ended.stderr


@pytest.mark.parametrize(
    ("options", "advice"), [([], "on demand"), (["--no-models-autoload"], "POST /models/load")]
)
def test_says_truly_how_a_model_comes_back(llama, guard, machine, options, advice):
    llama.start(*options)
    llama.load("ant")
    machine.gtt(0.9)
    assert advice in guard().wait("unloaded")["message"]


def test_500_requests_under_repeated_pressure_all_succeed(llama, guard, machine):
    def burst(model):
        # The pauses are longer than a round, so most polls find no request running.
        for _ in range(25):
            llama.use(model)
            time.sleep(0.1)

    llama.start()
    dog = guard("--cooldown", "0", "--min-idle", "3")
    for cycle in range(1, 11):
        machine.gtt(0.5)
        with ThreadPoolExecutor() as pool:
            bursts = pool.map(burst, ["ant", "bee"])
            until(lambda: list(llama.states().values()).count("loaded") == 2)
            assert llama.resident_bytes() > 0
            machine.gtt(0.9)
            list(bursts)
        dog.wait("unloaded", 2 * cycle)
        until(lambda: llama.resident_bytes() == 0)
    assert len(dog.events("unloading")) == 20
    assert not dog.events("error")
