"""Hunks may have moved, but there is no fuzz, and none is ever put in the wrong place."""

import hashlib
import re
from difflib import unified_diff
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patcher.registry.load import load_patch
from tests.memory import FILE, Memory


def numbered(name, count):
    return "".join(f"{name}{number} = 0\n" for number in range(count))


OLD = numbered("a", 30)
NEW = OLD.replace("a5 = 0", "a5 = 1").replace("a20 = 0\n", "a20 = 0\nb = 1\n")
TWIN = numbered("t", 7).replace(" = ", ": ")  # it binds nothing, so a second copy hides nothing
CHANGED = TWIN.replace("t3: 0", "t3: 1")


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    """`diff(old, new)` is the patch `p` of that change."""
    file = tmp_path_factory.mktemp("hunks") / "p.diff"

    def diff(old, new, context=3, header="", heading="", cut=None):
        sides = old.splitlines(True), new.splitlines(True)
        text = "".join(unified_diff(*sides, f"a/{FILE}", f"b/{FILE}", n=context))
        file.write_text(header + re.sub(r"(?m)@@$", f"@@ {heading}", text)[:cut])
        return load_patch(file)

    return diff


def applied(text, patch):
    target = Memory(text)
    outcome = target.apply(patch)["p"]
    assert outcome.state == "pending", outcome.detail
    result = target.code()
    assert target.states(patch) == {"p": "applied"}
    target.revert()
    assert target.text() == text
    return result


def state(text, patch):
    return Memory(text).states(patch)["p"]


def test_hunks_may_have_moved(diff):
    def moved(text):
        return "top = 1\n" + text.replace("a12 = 0\n", numbered("middle", 9))

    assert applied(moved(OLD), diff(OLD, NEW)) == moved(NEW)


def test_a_file_keeps_its_line_ends_its_bom_and_its_lack_of_a_final_newline(diff):
    def saved(text):
        return "\ufeff" + text.replace("\n", "\r\n").rstrip()

    assert applied(saved(OLD), diff(OLD, NEW)) == saved(NEW)


def test_a_second_hunk_that_no_longer_fits_stops_the_first(diff):
    planned = Memory(OLD.replace("a18 = 0", "a18 = 7")).plan(diff(OLD, NEW))
    (outcome,) = planned.outcomes
    assert (outcome.state, planned.writes) == ("drifted", ())
    assert "hunk 2" in outcome.detail
    assert FILE in outcome.problems[0].lines


def test_spaces_that_an_editor_changed_are_named_as_the_cause(diff):
    patch = diff(*(text.replace("a4 = 0", "a4 = 0 ") for text in (OLD, NEW)))
    (outcome,) = Memory(OLD).plan(patch).outcomes
    assert outcome.detail == f"hunk 1 differs from {FILE}:3 in tabs or spaces alone"


def test_merged_hunks_are_upstream_and_the_rest_are_applied(diff):
    patch = diff(OLD, NEW)
    assert state("top = 1\n" + NEW, patch) == "upstream"
    assert applied(OLD.replace("a5 = 0", "a5 = 1"), patch) == NEW


@pytest.mark.parametrize("text", [TWIN + TWIN, TWIN + CHANGED, CHANGED + CHANGED])
def test_a_hunk_that_fits_twice_is_drifted_even_at_its_stated_line(diff, text):
    assert state(text, diff(TWIN, CHANGED)) == "drifted"


def test_two_like_hunks_take_their_sites_in_order(diff):
    grown = TWIN.replace("t3: 0\n", "t3: 0\nb: 1\n")
    old, new = TWIN + OLD + TWIN, grown + OLD + grown
    assert applied("top = 1\n" + old, diff(old, new)) == "top = 1\n" + new


def test_unmoved_neighbours_on_both_sides_tell_twins_apart(diff):
    old, new = TWIN + TWIN + OLD, TWIN + CHANGED + NEW
    patch = diff(old, new)
    assert applied(old, patch) == new
    assert state(new, patch) == "upstream"
    assert state(TWIN + old, patch) == "drifted"


def git_header(old, new):
    def blob(text):
        return hashlib.sha1(f"blob {len(text)}\0{text}".encode()).hexdigest()[:9]

    return f"diff --git a/{FILE} b/{FILE}\nindex {blob(old)}..{blob(new)} 100644\n"


def test_gits_hash_shows_a_diff_that_lacks_its_last_hunk_or_the_end_of_its_last_line(diff):
    first_hunk = diff(OLD, OLD.replace("a5 = 0", "a5 = 1"), header=git_header(OLD, NEW))
    assert "cut short" in Memory(OLD).plan(first_hunk).outcomes[0].detail
    for old in (OLD, ""):
        new = old + "b = 16384\n"
        assert state(old, diff(old, new, header=git_header(old, new), cut=-3)) == "drifted"
        assert state(old, diff(old, new, header=git_header(old, new), cut=-1)) == "pending"


def method(name, body):
    return f"class {name}:\n    def size(self):\n" + indent(body, " " * 8)


@pytest.mark.parametrize("heading", ["class W:", "class W(Base):", "class W"])
def test_a_hunk_goes_to_the_class_that_its_heading_names(diff, heading):
    old, new = method("V", TWIN) + method("W", TWIN), method("V", TWIN) + method("W", CHANGED)
    patch = diff(old, new, heading=heading)
    assert applied("top = 1\n" + old, patch) == "top = 1\n" + new
    assert state(new, patch) == "upstream"


@pytest.mark.parametrize("sibling", [TWIN, CHANGED], ids=["its lines", "its result"])
def test_a_sibling_cannot_stand_in_for_the_class_that_the_heading_names(diff, sibling):
    patch = diff(method("W", TWIN), method("W", CHANGED), heading="class W:")
    (outcome,) = Memory(method("W", OLD) + method("V", sibling)).plan(patch).outcomes
    assert outcome.state == "drifted" and "does not fit in `class W:`" in outcome.detail


def test_a_heading_does_not_bind_code_after_its_class_nor_a_class_that_was_renamed(diff):
    above, between = method("W", OLD), method("V", OLD)
    patch = diff(above + TWIN, above + CHANGED, heading="class W:")
    assert state(above + between + TWIN, patch) == "pending"
    patch = diff(method("W", TWIN), method("W", CHANGED), heading="class W:")
    assert state(method("Renamed", TWIN), patch) == "pending"


def test_a_twin_goes_to_its_stated_line_if_no_hunk_of_the_file_has_moved(diff):
    old, new = OLD + TWIN + TWIN, NEW + CHANGED + TWIN
    patch = diff(old, new)
    assert applied(old, patch) == new
    assert state(new, patch) == "upstream"
    assert state(OLD + "b = 1\n" + TWIN + TWIN, patch) == "drifted"


def test_a_function_to_remove_that_has_only_moved_is_not_upstream(diff):
    function = "def b():\n    return 2\n"
    patch = diff(OLD + function + TWIN, OLD + TWIN)
    assert state(OLD + TWIN, patch) == "upstream"
    assert state(OLD + TWIN + function, patch) == "unsure"
    assert state(OLD + TWIN + function.replace("2", "3"), patch) == "unsure"


def test_a_heading_that_names_an_inner_function_stands_for_the_one_around_it(diff):
    def outer(body, *inner):
        functions = "".join(f"def {name}():\n    pass\n" for name in inner)
        return "def outer():\n" + indent(functions + body, " " * 4)

    patch = diff(outer(TWIN, "inner"), outer(CHANGED, "inner"), heading="def inner():")
    assert state(outer(TWIN, "inner", "newer"), patch) == "pending"


def test_gits_hash_of_the_file_tells_twins_apart(diff):
    old, new = TWIN + TWIN, CHANGED + TWIN
    patch = diff(old, new, header=git_header(old, new))
    assert applied(old, patch) == new
    assert state(new, patch) == "upstream"
    assert state(old + "b = 1\n", patch) == "drifted"


def test_lines_added_at_the_end_are_not_added_again_once_the_file_has_grown(diff):
    assert state(OLD + "b = 1\nc = 2\n", diff(OLD, OLD + "b = 1\n")) == "upstream"


def test_lines_for_the_end_do_not_cut_a_function_that_has_grown(diff):
    old = "def f():\n    a = 1\n"
    patch = diff(old, old + "def g():\n    pass\n")
    assert state(old + "    return 1\n", patch) == "drifted"
    assert state(old + "def h():\n    pass\n", patch) == "pending"


def test_removed_lines_that_have_only_changed_are_not_upstream(diff):
    patch = diff(OLD + "b = 1\n", OLD)
    assert state(OLD, patch) == "upstream"
    assert state(OLD + "b = 2\n", patch) == "drifted"


def test_an_insertion_without_context_has_no_site(diff):
    assert state(OLD, diff(OLD, OLD + "b = 1\n", context=0)) == "drifted"


def test_a_hunk_inside_a_string_leaves_no_marker_in_it(diff):
    old, new = (f's = """\n{text}"""\n' for text in (OLD, NEW))
    target, names = Memory(old), {}
    target.apply(diff(old, new))
    exec(target.text(), names)
    assert names["s"] == "\n" + NEW


def test_a_diffs_code_is_checked(diff):
    (outcome,) = Memory(OLD).plan(diff(OLD, OLD + "b = missing\n")).outcomes
    assert "reads `missing`" in outcome.detail
    (outcome,) = Memory(OLD).plan(diff(OLD, OLD + "b = (\n")).outcomes
    assert f"cannot stand in {FILE}" in outcome.detail


texts = st.lists(st.sampled_from(["0\n", "1\n", "2\n", "3\n", "\n"]), min_size=1, max_size=25)


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(texts, st.lists(st.tuples(st.integers(0, 25), st.integers(0, 2), texts), max_size=3))
def test_on_its_own_base_a_diff_gives_its_result_or_is_refused(diff, old, splices):
    new = list(old)
    for row, removed, added in splices:
        new[row : row + removed] = added[:2]
    old, new = "".join(old), "".join(new)
    if old != new:
        target = Memory(old)
        outcome = target.apply(diff(old, new))["p"]
        assert target.code() == (old if outcome.fails else new)


METHODS = "class A:\n    def a(self):\n        self.x = 1\n    def b(self):\n        self.y = 2\n"
CACHED = "import functools\n@functools.cache\ndef f(): ...\ndef g(): ...\n"
SYNCED = "def f(s):\n    s.sync()\n    s.a()\n    s.b()\n"
REBOUND = "LIMIT = 8\nprint(LIMIT)\nLIMIT = 4\nX = 1\n"


@pytest.mark.parametrize(
    ("old", "new", "heading"),
    [
        (CACHED, CACHED.replace("def g", "@functools.cache\ndef g"), ""),
        (SYNCED, SYNCED + "    s.sync()\n", "def f(s):"),
        (REBOUND, REBOUND + "LIMIT = 8\n", ""),
    ],
)
def test_an_insertion_without_context_does_not_pass_for_a_line_elsewhere(diff, old, new, heading):
    assert Memory(old).states(diff(old, new, context=0, heading=heading)) == {"p": "drifted"}


def test_a_replacement_without_context_does_not_pass_for_a_line_of_another_method(diff):
    change = diff(METHODS, METHODS.replace("x = 1", "y = 2"), context=0, heading="class A:")
    assert Memory(METHODS.replace("self.x = 1", "pass")).states(change) == {"p": "drifted"}


@pytest.mark.parametrize(
    ("new", "heading", "above"),
    [
        (METHODS.replace("x = 1", "x = 3"), "", ""),
        (METHODS.replace("x = 1", "x = 3"), "def a(self):", "import os\n"),
        (METHODS.replace("= 1", "= 3").replace("= 2", "= 4"), "", "import os\n"),
        (METHODS + "    @property\n    def c(self): ...\n", "", "import os\n"),
        (METHODS + "LIMIT = 8\n", "", "import os\n"),
    ],
)
def test_a_result_without_context_counts_where_something_places_it(diff, new, heading, above):
    change = diff(METHODS, new, context=0, heading=heading)
    assert Memory(above + new).states(change) == {"p": "upstream"}


@pytest.mark.parametrize(("above", "state"), [("", "pending"), ("import os\n", "unsure")])
def test_a_lone_hunk_without_context_that_has_moved_is_doubted(diff, above, state):
    change = diff(METHODS, METHODS.replace("x = 1", "x = 3"), context=0)
    found = Memory(above + METHODS).apply(change)["p"]
    assert found.state == state
