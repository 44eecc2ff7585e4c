"""New code is checked for the target's Python, and not for the one that runs patcher."""

import sys

import pytest

from tests.memory import FILE, Memory, patch


def state_under(version, code):
    target = Memory({"vllm/__init__.py": "", FILE: "def f():\n    pass\n"}, type_check=True)
    target.python_version = lambda: version
    (found,) = target.plan(patch("p", {"find": "pass", "replace": code})).outcomes
    assert not found.warnings
    return found.state


@pytest.mark.parametrize(
    ("code", "lacks", "has"),
    [
        ("import tomllib", (3, 10), (3, 11)),
        ("import imp", (3, 12), (3, 11)),
        ("from typing import Self", (3, 10), (3, 11)),
        ("import itertools\nitertools.batched([], 1)", (3, 11), (3, 12)),
        ("raise PythonFinalizationError", (3, 12), (3, 13)),
        ("import annotationlib", (3, 13), (3, 99)),
    ],
)
def test_the_standard_library_is_that_of_the_target(code, lacks, has):
    assert state_under(lacks, code) == "drifted"
    assert state_under(has, code) == "pending"
    assert state_under(None, code) == "pending"


def test_where_the_python_is_unknown_a_name_that_none_has_is_refused():
    assert state_under(None, "from collections import OrderdDict") == "drifted"


def test_code_may_ask_for_the_version():
    code = "import sys\nif sys.version_info >= (3, 11):\n    import tomllib"
    assert state_under((3, 10), code) == "pending"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="patcher must parse the code itself")
def test_syntax_that_is_too_new_for_the_target_is_refused():
    code = "try:\n    f()\nexcept* ValueError:\n    f()"
    assert state_under((3, 10), code) == "drifted"
    assert state_under((3, 11), code) == "pending"
