"""A value that new code assigns is not overwritten before anything can read it."""

import pytest

from tests.memory import Memory, outcome, patch


def inserted(ours, below):
    body = "".join(f"    {line}\n" for line in below.split("\n"))
    return outcome(f"def init(self, f):\n    f.a = 1\n{body}", {"find": "f.a = 1", "after": ours})


@pytest.mark.parametrize(
    ("ours", "below"),
    [
        ("self.k = 5", "self.k = 0"),
        ("self.k = 5", "self.j = f.j\nself.k = f.k"),
    ],
)
def test_a_value_that_is_overwritten_at_once_is_refused(ours, below):
    found = inserted(ours, below)
    assert found.state == "drifted" and "is overwritten" in found.detail


@pytest.mark.parametrize(
    ("ours", "below"),
    [
        ("self.k = f()", "self.k = 0"),
        ("self.j = 1\nself.k = 5", "self.k = 0"),
        ("f.k = 5", "f.k = 0"),
        ("k = 5", "k = 0"),
        ("self.k: int = 5", "self.k = 0"),
    ],
)
def test_it_is_doubtful_where_the_new_code_may_do_something_else(ours, below):
    found = inserted(ours, below)
    assert (found.state, len(found.warnings)) == ("pending", 1)


@pytest.mark.parametrize(
    "below",
    [
        "self.k = self.k + 1",
        "self.k = f()",
        "self.j = self.size\nself.k = 0",
        "f()\nself.k = 0",
        "if f: self.k = 0",
        "self = f\nself.k = 0",
        "self.k: int",
    ],
)
def test_a_value_that_may_be_read_or_may_stay_passes(below):
    found = inserted("self.k = 5", below)
    assert (found.state, found.warnings) == ("pending", [])


def test_a_value_that_an_exception_may_leave_in_place_is_only_doubted():
    text = "def f(self, d):\n try:\n  a = 1\n  v = d[0]\n  self.ok = True\n except KeyError: ...\n"
    found = outcome(text, {"find": "a = 1", "after": "self.ok = False"})
    assert (found.state, len(found.warnings)) == ("pending", 1)


def test_a_value_that_another_patch_overwrites_is_refused():
    target = Memory("def init(self):\n    self.a = 1\n    self.b = 2\n")
    first = patch("first", {"find": "self.a = 1", "after": "self.k = 5"})
    second = patch("second", {"find": "self.b = 2", "after": "self.k = 6"})
    assert "is overwritten" in target.apply(first, second)["first"].detail
