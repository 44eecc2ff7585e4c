"""Patches that stay in place are checked again when another changes or goes."""

import pytest

from tests.memory import FILE, Memory, patch

FILES = {
    "vllm/__init__.py": "",
    "vllm/base.py": "def helper(a):\n    return a\n\n\nLIMIT = 1\n",
    FILE: "from vllm.base import helper\n\n\ndef size():\n    return 1\n",
}


def offering(parameters):
    header = {"find": "def helper(a):", "replace": f"def helper({parameters}):"}
    return patch("offers", header | {"file": "vllm/base.py"})


def calling(call):
    return patch("calls", {"find": "return 1", "replace": f"return {call}"})


OFFERS, CALLS = offering("a, b=0"), calling("helper(1, b=2)")


@pytest.fixture
def target():
    target = Memory(FILES, type_check=True)
    assert not any(found.fails for found in target.apply(OFFERS, CALLS).values())
    return target


def test_revert_refuses_to_take_out_what_another_patch_calls(target):
    before = dict(target.data)
    found = target.revert("offers")["offers"]
    assert found.state == "conflict" and "calls stays in place" in found.detail
    assert target.data == before
    target.revert("offers", "calls")
    assert target.data == Memory(FILES).data


def test_switching_a_patch_off_or_changing_it_stops_at_the_one_that_calls_it(target):
    assert target.states(CALLS, unwanted=["offers"])["calls"] == "drifted"
    assert not target.plan(offering("a, c=0"), CALLS).ok
    assert not target.plan(offering("a, c=0")).ok
    assert target.plan(offering("a, b=1"), CALLS).ok


def test_a_fault_that_was_there_before_does_not_hold_up_another_patch():
    target = Memory(FILES)
    limit = patch("limit", {"file": "vllm/base.py", "find": "LIMIT = 1", "replace": "LIMIT = 2"})
    target.apply(limit, CALLS)
    assert target.revert("limit")["limit"].state_after == "pending"
