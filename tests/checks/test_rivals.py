"""Two patches do not define the same name in one scope."""

import pytest

from tests.memory import Memory, patch

TEXT = "class A:\n    one = 1\n    two = 2\n    three = 3\nclass B:\n    four = 4\n"


def adding(name, anchor, code, **keys):
    return patch(name, {"find": anchor, "after": code}, **keys)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("def close(self):\n    return 1", "def close(self):\n    return 2"),
        ("close = 1", "close: int = 2"),
        ("from a import close", "def close(self): ..."),
    ],
)
def test_both_patches_are_in_conflict(first, second):
    plan = Memory(TEXT).plan(adding("a", "one = 1", first), adding("b", "three = 3", second))
    assert [(found.state, found.detail) for found in plan.outcomes] == [
        ("conflict", "b defines `close` in the same scope"),
        ("conflict", "a defines `close` in the same scope"),
    ]


def test_a_patch_that_is_in_place_counts():
    target = Memory(TEXT)
    target.apply(adding("a", "one = 1", "close = 1"))
    assert target.states(adding("b", "three = 3", "close = 2")) == {"a": "applied", "b": "conflict"}


@pytest.mark.parametrize(
    ("anchor", "code"),
    [("four = 4", "close = 2"), ("three = 3", "close = close + 1")],
)
def test_another_scope_and_a_wrapper_pass(anchor, code):
    plan = Memory(TEXT).plan(adding("a", "one = 1", "close = 1"), adding("b", anchor, code))
    assert [found.detail for found in plan.outcomes] == ["", ""]
