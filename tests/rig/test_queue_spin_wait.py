"""queue-spin-wait with vLLM's own queue between two processes, and in a server on two ranks."""

import json
import subprocess

import pytest

from tests.rig.cases import TWO_RANKS, thorough
from tests.rig.engine import TIMEOUT, Rig
from tests.rig.environment import INSIDE


@pytest.fixture(scope="session")
def sleeping(built, tmp_path_factory):
    return Rig.create(built, tmp_path_factory.mktemp("sleeping")).patch("queue-spin-wait")


def run_queue(rig, scenario):
    """Return what a function of queue_reader.py found."""
    command = [rig.environment.python, INSIDE / "queue_reader.py", scenario]
    done = subprocess.run(
        command, env=rig.environ(), cwd=rig.folder, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.sample
def test_a_reader_takes_a_fraction_of_the_cpu_time_that_it_did(unpatched, sleeping):
    stock = run_queue(unpatched, "cpu_seconds")
    patched = run_queue(sleeping, "cpu_seconds")
    print(f"stock {stock:.3f} s, patched {patched:.3f} s, ratio {patched / stock:.3f}")
    assert patched / stock < 0.5


@thorough
def test_a_reader_that_never_spins_misses_no_message(built, tmp_path):
    rig = Rig.create(built, tmp_path)
    rig.patch("queue-spin-wait", "--set", "queue-spin-wait.milliseconds=0")
    assert run_queue(rig, "pairs_received") == 200


@thorough
def test_a_server_on_two_ranks_gives_the_same_text(unpatched, sleeping):
    texts = []
    for rig in (unpatched, sleeping):
        with rig.serve(options=TWO_RANKS) as server:
            texts.append(server.complete("A small prompt", max_tokens=60).json()["choices"])
    assert texts[0] == texts[1]
