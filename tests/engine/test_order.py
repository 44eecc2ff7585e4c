"""Patches beside one another, and on top of one another."""

from itertools import permutations

import pytest

from tests.memory import Memory, patch

TEXT = "a = 1\nz = 9\n"


def lower(value=2, **keys):
    return patch("lower", {"find": "a = 1", "after": f"b = {value}\nc = 3"}, **keys)


UPPER = patch("upper", {"find": "b = $X", "replace": "b = -$X"}, follows=["lower"])


def stacked():
    target = Memory(TEXT)
    target.apply(lower(), UPPER)
    return target


def test_two_patches_on_one_line_are_a_conflict_that_names_both():
    one = patch("one", {"find": "abs(1)", "replace": "abs(3)"})
    two = patch("two", {"find": "abs(2)", "replace": "abs(4)"})
    target = Memory("a = abs(1) + abs(2)\n")
    first, second = target.plan(one, two).outcomes
    assert (first.state, second.state) == ("conflict", "conflict")
    assert "two" in first.detail and "one" in second.detail
    target.apply(one)
    assert target.states(two) == {"one": "applied", "two": "conflict"}


def test_independent_patches_give_the_same_bytes_in_any_order():
    patches = [
        patch("one", {"find": "a = 1", "after": "one = 1"}),
        patch("two", {"find": "z = 9", "before": "two = 2"}),
        patch("three", {"find": "a = 1", "replace": "a = 1\nthree = 3"}),
        patch("four", {"find": "if z:", "after": "elif a: pass"}),
        patch("five", {"find": "y = 0", "after": "five = 5"}),
    ]
    text = TEXT + "if z:\n    y = 0\n"
    together = Memory(text)
    together.apply(*patches)
    assert set(together.states(*patches).values()) == {"applied"}
    for order in list(permutations(patches))[::17]:
        target = Memory(text)
        for one in order:
            target.apply(one)
        assert target.data == together.data


def test_an_upper_patch_edits_what_the_lower_inserted():
    target = stacked()
    assert target.code() == "a = 1\nb = -2\nc = 3\nz = 9\n"
    assert target.states(lower(), UPPER) == {"lower": "applied", "upper": "applied"}
    assert target.states(UPPER)["upper"] == target.states(lower())["lower"] == "applied"
    target.revert("upper")
    assert target.code() == "a = 1\nb = 2\nc = 3\nz = 9\n"


def test_an_upper_patch_may_span_the_edge_of_a_block():
    upper = patch("upper", {"find": "c = 3\nz = 9", "replace": "cz = 12"}, follows=["lower"])
    target = Memory(TEXT)
    target.apply(lower(), upper)
    assert target.code() == "a = 1\nb = 2\ncz = 12\n"
    assert target.states(lower(), upper) == {"lower": "applied", "upper": "applied"}
    target.revert()
    assert target.text() == TEXT


def test_changing_the_lower_patch_keeps_a_selected_upper_one_right():
    target = stacked()
    target.apply(lower(5), UPPER)
    assert "b = -5" in target.code()


def test_changing_or_reverting_under_a_patch_that_is_left_alone_is_refused_by_name():
    target = stacked()
    before = dict(target.data)
    for found in (target.apply(lower(5))["lower"], target.revert("lower")["lower"]):
        assert found.state == "conflict"
        assert "upper" in found.detail
    assert target.data == before


def test_an_unrelated_patch_comes_and_goes_beside_a_stack():
    target, other = stacked(), patch("other", {"find": "a = 1", "before": "other = 0"})
    before = dict(target.data)
    target.apply(other)
    assert set(target.states(lower(), UPPER, other).values()) == {"applied"}
    target.revert("other")
    assert target.data == before


def test_an_anchor_in_anothers_code_asks_for_an_order():
    unordered = patch("upper", {"find": "b = $X", "replace": "b = -$X"})
    found = Memory(TEXT).plan(lower(), unordered).outcomes[1]
    assert found.state == "conflict"
    assert "lower" in found.detail


def test_following_one_patch_gives_no_right_to_anothers_lines():
    other = patch("other", {"find": "z = 9", "after": "y = 8"})
    upper = patch("upper", {"find": "b = $X", "replace": "b = -$X"}, follows=["other"])
    assert Memory(TEXT).states(lower(), other, upper)["upper"] == "conflict"


@pytest.mark.parametrize(
    ("keys", "with_lower", "state"),
    [
        ({"requires": ["lower"]}, False, "conflict"),
        ({"requires": ["lower"]}, True, "pending"),
        ({"follows": ["lower"]}, False, "pending"),
        ({"conflicts": ["lower"]}, True, "conflict"),
        ({"conflicts": ["lower"]}, False, "pending"),
    ],
)
def test_declarations(keys, with_lower, state):
    made = patch("p", {"find": "z = 9", "replace": "z = 8"}, **keys)
    assert Memory(TEXT).states(made, *[lower()] * with_lower)["p"] == state


def test_an_exclusion_holds_against_a_patch_that_is_only_in_place():
    target, rival = Memory(TEXT), lower(conflicts=["p"])
    target.apply(rival)
    made = patch("p", {"find": "z = 9", "replace": "z = 8"})
    assert target.states(made, others=[rival])["p"] == "conflict"


def test_a_circle_is_a_conflict():
    states = Memory(TEXT).states(lower(follows=["upper"]), UPPER)
    assert states == {"lower": "conflict", "upper": "conflict"}
