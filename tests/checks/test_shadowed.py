"""A patched file is the one that Python imports."""

import pytest

from tests.memory import outcome

FILES = {"vllm/__init__.py": "", "vllm/core/m.py": "N = 1\n"}
FIX = {"file": "vllm/core/m.py", "find": "N = 1", "replace": "N = 2"}


@pytest.mark.parametrize(
    "winner",
    [
        "vllm/core/m/__init__.py",
        "vllm/core/m.abi3.so",
        "vllm/core/m.cpython-312-aarch64-linux-gnu.so",
        "vllm/core.py",
    ],
)
def test_a_hidden_file_is_refused(winner):
    found = outcome(FILES | {winner: ""}, FIX)
    assert found.state == "drifted"
    assert found.detail == f"Python never runs vllm/core/m.py, since it imports {winner} instead"


@pytest.mark.parametrize(
    "others",
    [
        ["vllm/core/m/data.py"],
        ["vllm/core/m.kernels.so"],
        ["vllm/core.py", "vllm/core/__init__.py"],
    ],
)
def test_files_that_lose_to_it_do_not_matter(others):
    assert outcome(FILES | dict.fromkeys(others, ""), FIX).detail == ""


def test_a_patch_may_change_both_files():
    winner = "vllm/core/m/__init__.py"
    assert outcome(FILES | {winner: "N = 1\n"}, FIX, FIX | {"file": winner}).detail == ""
