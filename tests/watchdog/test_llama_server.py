"""`patcher watch` against a real llama-server."""

import os
import shutil
import time
from itertools import islice

import pytest

from tests.watchdog.llama import KEY, LlamaServer
from tests.watchdog.watching import until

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
        assert dog.wait("spared")["models"] == ["ant"]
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
