"""A patch that passes because something is missing is in doubt."""

from pathlib import Path

import pytest

from patcher.registry.load import parse_patch
from tests.memory import FILE, Memory, outcome, patch

STEP = {"scope": "size", "find": "n // 16", "replace": "n // 64"}
FIXED = "def size(n):\n    return n // 64\n"


def test_a_common_result_does_not_excuse_an_anchor_that_is_absent():
    text = "def size(n):\n    ready = True\n    assert is_new_family()\n    return n // 64\n"
    force = {"scope": "size", "find": "is_new()", "replace": "True"}
    assert outcome(text, STEP, force).state == "unsure"
    assert outcome(text, STEP, force | {"fixed": "is_new_family()"}).state == "upstream"


@pytest.mark.parametrize(("first", "state"), [("64", "upstream"), ("16", "pending")])
def test_an_edit_that_passes_in_one_file_may_miss_in_another(first, state):
    edit = STEP | {"file": ["vllm/old.py", FILE]}
    files = {"vllm/old.py": FIXED.replace("64", first)}
    assert outcome(files | {FILE: "from vllm.old import size\n"}, edit).state == state
    assert outcome(files | {FILE: FIXED.replace("// 64", ">> 4")}, edit).state == "unsure"


@pytest.mark.parametrize("compiled", ["vllm/m.pyc", "vllm/m.cpython-312-x86_64-linux-gnu.so"])
def test_a_file_that_is_only_compiled_is_not_absent(compiled):
    edit = STEP | {"only_with": "def size"}
    assert outcome({"vllm/__init__.py": ""}, edit).state == "unaffected"
    assert outcome({"vllm/__init__.py": "", compiled: ""}, edit).state == "unsure"


def test_a_rename_is_not_upstream_by_the_new_name_alone():
    text = "diff --git a/vllm/m.py b/vllm/n.py\nrename from vllm/m.py\nrename to vllm/n.py\n"
    rename = parse_patch(text, Path("p.diff"))
    assert Memory({"vllm/n.py": "other = 1\n"}).states(rename) == {"p": "unsure"}
    target = Memory("a = 1\n")
    target.apply(rename)
    assert target.states(rename) == {"p": "applied"}


def test_a_result_that_was_there_beside_the_anchor_proves_nothing_later():
    both = "def size(n):\n    a = n // 64\n    return {}\n"
    (accepted,) = Memory(both.format("n // 16")).accept(patch("p", STEP))
    assert Memory(both.format("n // 16")).states(accepted) == {"p": "pending"}
    assert Memory(both.format("pages(n)")).states(accepted) == {"p": "unsure"}


def test_a_merged_version_is_doubted_while_one_edit_still_fits():
    other = {"find": "buffer[:n]", "replace": "buffer[: 2 * n]"}
    text = "def size(n):\n    return n // {}\n"
    assert outcome(text.format(16), STEP, other, merged="0.30.0").state == "unsure"
    assert outcome(text.format(64), STEP, other, merged="0.30.0").state == "upstream"


def test_a_variant_that_is_upstream_does_not_excuse_the_miss_of_another():
    other = {"file": "vllm/n.py", "scope": "pages", "find": "n >> 4", "replace": "n >> 6"}
    edit = {"variant": [STEP, other]}
    assert outcome({FILE: FIXED, "vllm/n.py": ""}, edit).state == "upstream"
    reworded = "def pages(count):\n    return count >> 4\n"
    assert outcome({FILE: FIXED, "vllm/n.py": reworded}, edit).state == "unsure"
