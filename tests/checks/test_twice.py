"""Code does not go in twice, be it from two patches or from a patch and upstream."""

import pytest

from tests.checks.test_deletions import diff_of, module
from tests.memory import Memory, outcome, patch

TEXT = "def f(s):\n    s.a()\n    s.b()\ndef g(s):\n    s.c()\n"


def adding(name, anchor, code="s.n += 1"):
    return patch(name, {"find": anchor, "after": code})


@pytest.mark.parametrize("anchor", ["s.a()", "s.b()"])
def test_two_patches_that_insert_the_same_code_in_one_function_name_each_other(anchor):
    one, two = Memory(TEXT).plan(adding("one", "s.a()"), adding("two", anchor)).outcomes
    assert (one.state, two.state) == ("unsure", "unsure")
    assert "two inserts the same" in one.detail and "one inserts the same" in two.detail


def test_a_patch_that_is_in_place_under_another_name_counts():
    target = Memory(TEXT)
    target.apply(adding("old", "s.a()"))
    assert target.states(adding("new", "s.a()")) == {"old": "applied", "new": "unsure"}


def test_another_function_and_an_import_pass():
    assert Memory(TEXT).plan(adding("one", "s.a()"), adding("two", "s.c()")).ok
    assert Memory(TEXT).plan(*(adding(name, "s.a()", "import os") for name in "ab")).ok


@pytest.mark.parametrize("line", ["    self.n += 1\n", "    self.sync()\n"])
def test_a_short_insertion_that_upstream_has_further_down_is_a_doubt(line):
    insertion = diff_of(module(), module(line))
    assert Memory(module("", line)).states(insertion) == {"p": "unsure"}
    assert Memory(module("", f"def stop(self):\n{line}")).states(insertion) == {"p": "pending"}
    assert outcome(module("", line), {"find": "a = 1", "after": line.strip()}).state == "unsure"


def test_a_keyword_that_upstream_passes_already_is_said_to_be_upstreams():
    edit = {"find": "dict($$$A)", "replace": "dict($$$A, edge=1)"}
    assert "upstream may have merged" in outcome("x = dict(a=1, edge=2)\n", edit).detail


def test_an_insertion_that_upstream_has_in_a_function_that_is_called_is_a_doubt():
    line = "    self.n += 1\n"
    later = module("", f"    self.count()\ndef count(self):\n{line}")
    assert Memory(later).states(diff_of(module(), module(line))) == {"p": "unsure"}


@pytest.mark.parametrize(("key", "indent"), [("find", ""), ("find_text", "    ")])
def test_an_insertion_that_is_written_as_a_replacement_counts_too(key, indent):
    edit = {key: "a = 1", "replace": f"a = 1\n{indent}self.n += 1"}
    assert outcome(module(), edit).state == "pending"
    assert outcome(module("", "    self.n += 1\n"), edit).state == "unsure"


def test_two_patches_insert_the_same_code_although_one_is_a_replacement():
    two = patch("two", {"find_text": "s.b()", "replace": "s.b()  # Count it.\n    s.n += 1"})
    assert Memory(TEXT).states(adding("one", "s.a()"), two) == {"one": "unsure", "two": "unsure"}


@pytest.mark.parametrize(("later", "state"), [("q.sort()", "unsure"), ("self.sort()", "pending")])
def test_an_insertion_with_holes_is_looked_for_as_it_would_be_written(later, state):
    text = module("    q = []\n    q.append(1)\n", f"    {later}\n")
    assert outcome(text, {"find": "$Q.append(1)", "after": "$Q.sort()"}).state == state


def test_a_hunk_that_inserts_code_and_comments_on_its_neighbour_counts_too():
    made = diff_of(module("    x = 0\n"), module("    x = 0  # why\n    self.n += 1\n"))
    assert Memory(module("    x = 0\n", "    self.n += 1\n")).states(made) == {"p": "unsure"}


def test_an_entry_that_its_list_has_further_down_is_a_doubt():
    def steps(names):
        return "STEPS = [\n" + "".join(f'    "{name}",\n' for name in names) + "]\n"

    made = diff_of(steps("abcdef"), steps("aXbcdef"))
    assert Memory(steps("abcdef")).states(made) == {"p": "pending"}
    assert Memory(steps("abcdefX")).states(made) == {"p": "unsure"}


def test_a_case_that_its_match_has_already_is_a_doubt():
    text = "match 3:\n    case 1:\n        a = 2\n    case 2:\n        a = 3\n"
    made = diff_of(text, text + "    case 1:\n        a = 9\n")
    assert Memory(text).states(made) == {"p": "unsure"}


def test_a_key_that_its_table_has_again_below_is_a_doubt():
    text = 'T = {\n    "a": 16,\n    "a": 17,\n}\n'
    assert Memory(text).states(diff_of(text, text.replace("16", "64"))) == {"p": "unsure"}
