"""Runs at the same time take turns."""

import os
import time

import pytest

from tests.targets.running import start
from tests.targets.trees import lay_out, run_python, snapshot

NAMES = ["a", "b", "c", "d"]
PATCH = """
format = 1
summary = "Switch {name} on"
helpers = ["{name}.py"]

[[edit]]
file = "vllm/flags.py"
find = "{name} = 0"
replace = "from vllm._patcher.{name} import {name}"
"""


@pytest.mark.parametrize("rounds", [2, pytest.param(50, marks=pytest.mark.packaging)])
def test_concurrent_runs_on_one_file_lose_no_patch(cli, site, tmp_path, rounds):
    lay_out(site, {"vllm/flags.py": "".join(f"{name} = 0\n" for name in NAMES)})
    for name in NAMES:
        files = {"patch.toml": PATCH.format(name=name), f"{name}.py": f"{name} = 1\n"}
        lay_out(tmp_path / "own" / name, files | {"README.md": ""})
    options = ["--target", site, "--patch-dir", tmp_path / "own"]
    before = snapshot(site)

    def all_at_once(command):
        children = [start([command, name, *options]) for name in NAMES]
        results = [child.wait() for child in children]
        assert [result.code for result in results] == [0] * len(NAMES), results

    for _ in range(rounds):
        all_at_once("apply")
        assert cli("check", "--applied", *NAMES, *options).code == 0
        assert run_python(site, "from vllm.flags import *; print(a + b + c + d)", "-B") == "4"
        all_at_once("revert")
        assert snapshot(site) == before


def test_a_run_says_that_it_is_waiting_and_plans_only_when_its_turn_comes(site, install, commands):
    # The child inherits the lock's descriptor, which it must not keep.
    with install.locked(pytest.fail, shared=False):
        child = start(commands.apply, lambda: os.closerange(3, 1024))
        deadline = time.monotonic() + 30
        while "waiting" not in child.output().lower():
            assert time.monotonic() < deadline, child.output()
            time.sleep(0.01)
        (site / "vllm/core.py").write_text("THEIRS = 1\nLIMIT = 1\n")
    assert child.wait().code == 0
    assert run_python(site, "from vllm.core import *; print(THEIRS, LIMIT)") == "1 2"
