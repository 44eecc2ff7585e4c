"""An edit that fits is doubted where it may miss the code that it is meant for."""

import pytest

from tests.checks.test_deletions import diff_of, module
from tests.memory import FILE, Memory, outcome


@pytest.mark.parametrize(("file", "sign"), [(FILE, "#"), ("vllm/k.cu", "//")])
@pytest.mark.parametrize(
    ("text", "anchor", "doubts"),
    [
        ("step = 32  {} step = 16", "step = 16", 1),
        ("step = 32  {} step = 16", "{} step = 16", 0),
        ("step = 16  {} or more", "step = 16", 0),
    ],
)
def test_exact_text_that_is_found_only_in_a_comment(file, sign, text, anchor, doubts):
    anchor = anchor.format(sign)
    edit = {"file": file, "find_text": anchor, "replace": anchor.replace("16", "64")}
    found = outcome({FILE: "", file: text.format(sign) + "\n"}, edit)
    assert (found.state, len(found.problems)) == ("unsure" if doubts else "pending", doubts)


@pytest.mark.parametrize("action", [{"replace": "div($X, 64)"}, {"replace": "abs(div($X, 16))"}])
@pytest.mark.parametrize(
    ("other", "doubts"),
    [("div(n, step=16)", 1), ("div(n, 32)", 0), ("div(n + 1, 16)", 0), ("16 * div(n)", 0)],
)
def test_count_all_beside_a_reworded_site(action, other, doubts):
    text = f"def f(n, div):\n    a = div(n, 16)\n    b = {other}\n"
    found = outcome(text, {"find": "div($X, 16)", "count": "all"} | action)
    assert (found.state, len(found.problems)) == ("unsure" if doubts else "pending", doubts)


def test_a_site_that_upstream_has_mended_hides_no_reworded_one():
    edit = {"find": "div($X, 16)", "replace": "div($X, 16, up=True)", "count": "all"}
    text = "def f(n, div):\n    div(1, 16, up=True)\n    div(n, 16)\n"
    assert "much like" not in outcome(text, edit).detail
    found = outcome(text + "    div(n, step=16)\n", edit)
    assert "div(n, step=16)" in "".join(found.problems[-1].lines)


@pytest.mark.parametrize(
    ("text", "state"), [("LIMIT = 16", "unsure"), ("It was 16", "pending"), ("(16)", "pending")]
)
def test_exact_text_that_is_found_only_in_a_docstring_is_doubted_if_it_is_code(text, state):
    edit = {"find_text": text, "replace": text.replace("16", "64")}
    assert outcome(f'"""Once: {text} or so."""\nLIMIT = 1 << 4\n', edit).state == state


def test_a_hunk_that_fits_only_in_code_that_was_turned_into_a_string_is_doubted():
    made = diff_of(module("    step = 16\n"), module("    step = 64\n"))
    text = module("    step = 16\n", '    """\n').replace("size):\n", 'size):\n    """\n')
    assert Memory(text).states(made) == {"p": "unsure"}
