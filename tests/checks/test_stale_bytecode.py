"""No bytecode of older code stands in for a patched file."""

import py_compile
import sys

import pytest

from tests.memory import Memory, patch

FIX = patch("p", {"find": "N = 1", "replace": "N = 2"})
CACHED = f"vllm/__pycache__/m.{sys.implementation.cache_tag}.pyc"


@pytest.fixture
def compiled(tmp_path):
    def compile_as(text, mode="UNCHECKED_HASH"):
        (tmp_path / "m.py").write_text(text)
        how = py_compile.PycInvalidationMode[mode]
        py_compile.compile(tmp_path / "m.py", tmp_path / "m.pyc", invalidation_mode=how)
        return (tmp_path / "m.pyc").read_bytes()

    return compile_as


def patched():
    target = Memory("N = 1\n")
    target.apply(FIX)
    return target


def test_unchecked_bytecode_of_the_old_code_is_refused(compiled):
    target = patched()
    target.data[CACHED] = compiled("N = 1\n")
    (found,) = target.plan(FIX).outcomes
    assert (found.state, found.detail) == (
        "drifted",
        f"Python runs {CACHED}, which is of other code",
    )
    assert target.revert()["p"].has_work


def test_bytecode_that_is_current_or_that_python_checks_passes(compiled):
    target = patched()
    old = "N = 1\n"
    for data in compiled(target.text()), compiled(old, "CHECKED_HASH"), compiled(old, "TIMESTAMP"):
        target.data[CACHED] = data
        assert target.plan(FIX).outcomes[0].detail == ""


def test_bytecode_that_the_write_will_remove_passes(compiled):
    target = Memory("N = 1\n")
    target.data[CACHED] = compiled("N = 0\n")
    assert target.states(FIX) == {"p": "pending"}


def test_bytecode_with_another_pythons_hash_is_a_doubt(compiled):
    target = patched()
    magic = 3439 if sys.version_info >= (3, 11) else 3531
    target.data[CACHED] = magic.to_bytes(2, "little") + compiled("N = 1\n")[2:]
    (found,) = target.plan(FIX).outcomes
    assert found.state == "unsure"
