"""The short cuts that large jobs take give the results of the long way."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patcher.syntax import differences as module
from patcher.syntax.differences import differences
from tests.engine.test_properties import SEEDED
from tests.memory import Memory, outcome, patch

LINES = st.lists(st.sampled_from("aaabbcdefghij"), max_size=20)


@SEEDED
@given(LINES, LINES)
def test_the_differences_of_a_long_text_turn_it_into_the_other(old, new):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(module, "_LONG", 0)
        found = differences(old, new)
    result = list(old)
    for old_rows, new_rows in reversed(found):
        result[old_rows.start : old_rows.stop] = new[new_rows.start : new_rows.stop]
    assert result == new
    assert bool(found) == (old != new)


def test_a_long_text_of_repeated_lines_differs_only_where_it_was_changed():
    old = [line for number in range(400) for line in (f"{number}: {{", "warps: 4", "}")]
    new = [*old[:301], "warps: 8", *old[302:900], *old[903:]]
    assert differences(old, new) == [
        (range(301, 302), range(301, 302)),
        (range(900, 903), range(900, 900)),
    ]


def test_four_spreads_among_many_arguments_end():
    call = f"g({', '.join(map(str, range(300)))})\n"
    edit = {"find": "g($$$, $A, $$$, $B, $$$, $C, $$$, 299)", "replace": "g()"}
    assert outcome("g = print\n" + call.replace("299", "None"), edit).state == "drifted"


def test_of_many_patches_in_a_file_only_those_that_fail_alone_are_blamed():
    text = "".join(f"def f{number}():\n    g({number})\n" for number in range(9))
    patches = []
    for number in range(9):
        code = "break" if number in (2, 7) else "g()"
        patches.append(patch(f"p{number}", {"find": f"g({number})", "after": code}))
    states = Memory(f"g = print\n{text}").states(*patches)
    assert [name for name, state in states.items() if state != "pending"] == ["p2", "p7"]
