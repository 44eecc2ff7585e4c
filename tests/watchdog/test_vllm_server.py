"""`patcher watch` against a real `vllm serve`, on the engine rig."""

import shutil
from pathlib import Path

import httpx
import pytest

from tests.rig.engine import TIMEOUT, Rig
from tests.rig.environment import environment

pytestmark = pytest.mark.rig

TOKENS = 60


@pytest.fixture
def rig(tmp_path):
    rig = Rig.create(environment("0.31.0"), tmp_path)
    shutil.copy(Path(__file__).with_name("fake_sleep.py"), tmp_path / "plugin")
    metadata = tmp_path / "plugin/fake_sleep-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: fake-sleep\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[vllm.general_plugins]\ns = fake_sleep:install")
    return rig


def test_a_running_request_finishes_before_the_server_sleeps(rig, machine, watch):
    request = {"prompt": [1, 2, 3], "max_tokens": TOKENS, "ignore_eos": True, "stream": True}
    options, variables = {"enable_sleep_mode": True}, {"VLLM_SERVER_DEV_MODE": 1}
    with rig.serve(options=options, variables=variables) as vllm:
        dog = watch(vllm.url, "--timeout", "60", "--threshold", "0.8")
        assert dog.wait("server", seconds=TIMEOUT)["message"] == "Reached vLLM 0.31.0"
        url = f"{vllm.url}/v1/completions"
        with httpx.stream("POST", url, json=request, timeout=TIMEOUT, trust_env=False) as reply:
            events = filter(None, reply.iter_lines())
            next(events)
            machine.gtt(0.9)
            dog.wait("unloading")
            assert not dog.events("unloaded"), "the request was over too soon"
            *_, last, _done = events
        assert '"finish_reason":"length"' in last
        dog.wait("unloaded", seconds=TIMEOUT)
        assert vllm.request("GET", "/is_sleeping").json() == {"is_sleeping": True}


def test_a_server_without_sleep_mode_is_refused(rig, watch, capfd):
    with rig.serve(variables={"VLLM_SERVER_DEV_MODE": 1}) as vllm:
        assert watch(vllm.url, "--timeout", "60").process.wait(TIMEOUT) == 2
    assert "--enable-sleep-mode" in capfd.readouterr().err


def test_the_force_threshold_aborts_the_request_that_a_sleep_waits_for(rig, machine, watch, capfd):
    request = {"prompt": [1, 2, 3], "max_tokens": 4 * TOKENS, "ignore_eos": True, "stream": True}
    options = {"enable_sleep_mode": True, "gpu_memory_utilization": 0.05}
    with rig.serve(options=options, variables={"VLLM_SERVER_DEV_MODE": 1}) as vllm:
        assert watch(vllm.url, "--timeout", "60", "--threshold", "0.04").process.wait(TIMEOUT) == 2
        assert "own budget, 0.05" in capfd.readouterr().err

        dog = watch(vllm.url, "--timeout", "60", "--threshold", "0.8", "--force-threshold", "0.95")
        dog.wait("server", seconds=TIMEOUT)
        url = f"{vllm.url}/v1/completions"
        with httpx.stream("POST", url, json=request, timeout=TIMEOUT, trust_env=False) as reply:
            events = filter(None, reply.iter_lines())
            next(events)
            machine.gtt(0.9)
            dog.wait("unloading")
            machine.gtt(0.97)
            dog.wait("aborting")
            *_, last, _done = events
        assert '"finish_reason":"abort"' in last
        dog.wait("unloaded", seconds=TIMEOUT)
        assert vllm.request("GET", "/is_sleeping").json() == {"is_sleeping": True}
