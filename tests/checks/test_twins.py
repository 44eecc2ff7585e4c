"""A hunk does not slide unasked to a twin of the code that it was made for."""

import pytest

from tests.checks.test_deletions import diff_of
from tests.memory import Memory


def method(name, step="16", above="3"):
    body = ["a = 1", "b = 2", f"c = {above}", f"step = {step}", "d = 4", "e = 5", "return step"]
    return f"    def {name}(self):\n" + "".join(f"        {line}\n" for line in body)


def state(*methods, top=""):
    made = diff_of("class W:\n" + method("size"), "class W:\n" + method("size", "64"))
    return Memory(f"{top}class W:\n" + "".join(methods)).states(made)["p"]


@pytest.mark.parametrize("twin", ["16", "64"])
@pytest.mark.parametrize("own", [method("size", "1 << 4"), method("size", above="9")])
def test_a_hunk_that_fits_a_twin_or_finds_its_result_there_is_doubted(own, twin):
    assert state(own, method("other", twin)) == "unsure"


def test_a_hunk_at_its_stated_line_is_where_it_was_made_for():
    assert state(method("size"), method("other", "8")) == "pending"


def test_a_hunk_that_has_moved_and_has_no_twin_passes():
    assert state(method("size"), top="import os\n") == "pending"
    assert state(method("size", "64"), top="import os\n") == "upstream"
