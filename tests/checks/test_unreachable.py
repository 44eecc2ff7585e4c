"""New code does not stand where it can never run."""

import textwrap

import pytest

from tests.memory import Memory, outcome, patch

FIX = {"find": "old()", "replace": "print()"}


def in_function(body, *edits):
    return outcome("def f(a):\n" + textwrap.indent(body, "    ") + "\n", *edits)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1\nold()", "return 1"),
        ("raise E\nif a:\n    old()", "raise E"),
        ("for _ in a:\n    continue\n    old()", "continue"),
        ("if a:\n    return 1\nelse:\n    raise E\nold()", "if a:"),
        ("with a:\n    return 1\nold()", "with a:"),
        ("if False and a:\n    old()", "if False and a:"),
        ("if True:\n    pass\nelse:\n    old()", "if True:"),
        ("try:\n    pass\nexcept E:\n    raise\n    old()", "raise"),
    ],
)
def test_dead_code_is_refused(body, cause):
    found = in_function(body, FIX)
    assert found.state == "drifted"
    assert found.detail == f"the new code can never run, because of `{cause}` above it"


@pytest.mark.parametrize(
    "body",
    [
        "if a:\n    return 1\nold()",
        "old()\nreturn 1\nunused()",
        "try:\n    return 1\nfinally:\n    old()",
        "try:\n    return a()\nexcept E:\n    pass\nold()",
        "with suppress(E):\n    raise E\nold()",
    ],
)
def test_code_that_may_run_passes(body):
    assert in_function(body, FIX).detail == ""


@pytest.mark.parametrize("test", ["TYPE_CHECKING", "sys.platform == 'darwin'"])
def test_a_branch_that_no_server_takes_is_only_a_doubt(test):
    found = in_function(f"if {test}:\n    old()", FIX)
    assert found.state == "unsure"
    assert found.detail == f"it changes code that a server never runs, because of `if {test}`"


@pytest.mark.parametrize("code", ["return\nprint()", "if False:\n    print()"])
def test_a_patch_may_switch_off_its_own_code(code):
    assert in_function("old()", {"find": "old()", "replace": code}).detail == ""


def test_a_change_to_both_live_and_dead_code_needs_an_answer():
    found = in_function("old()\nreturn\nold()", FIX | {"count": 2})
    assert (found.state, found.can_be_accepted) == ("drifted", True)


def test_one_patchs_return_may_not_cut_off_anothers_code():
    target = Memory("def f():\n    first()\n    between()\n    old()\n")
    cuts = patch("cuts", {"find": "first()", "after": "return"})
    assert target.states(cuts, patch("p", FIX)) == {"cuts": "pending", "p": "drifted"}
