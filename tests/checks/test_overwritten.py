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
        ("self.k = f()", "self.k = 0"),
        ("self.j = 1\nself.k = 5", "self.k = 0"),
        ("f.k = 5", "f.k = 0"),
        ("k = 5", "k = 0"),
        ("k = 5", "f()\nk = f()"),
        ("k = 5", "k, j = f()"),
        ("k = 5", "if f:\n    k = 1\nelse:\n    k = 2"),
        ("self.k: int = 5", "self.k = 0"),
    ],
)
def test_a_value_that_is_overwritten_at_once_is_doubted(ours, below):
    found = inserted(ours, below)
    assert found.state == "unsure" and "is overwritten" in found.detail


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
    assert "is overwritten" not in found.detail


def test_a_value_that_another_patch_overwrites_is_doubted():
    target = Memory("def init(self):\n    self.a = 1\n    self.b = 2\n")
    first = patch("first", {"find": "self.a = 1", "after": "self.k = 5"})
    second = patch("second", {"find": "self.b = 2", "after": "self.k = 6"})
    assert "is overwritten" in target.apply(first, second)["first"].detail


@pytest.mark.parametrize(
    "body",
    [
        "{}\n    f(k)\n    k = 0",
        "{}\n    if f:\n        k = 0",
        "global k\n    {}\n    f()\n    k = 0",
        "g = lambda: k\n    {}\n    g()\n    k = 0",
        "try:\n        {}\n        f()\n        k = 0\n    finally:\n        f(k)",
        "for _ in f:\n        {}\n        if f: break\n        k = 0\n    f(k)",
    ],
)
def test_a_local_value_that_may_be_read_passes(body):
    text = f"def run(f):\n    {body.format('k = 1')}\n"
    assert outcome(text, {"find": "k = 1", "replace": "k = 5"}).state == "pending"
