"""`merged`, `optional`, `count = "all"` and `append`."""

import pytest

from patcher.checks import checked_plan
from patcher.errors import CannotRun
from patcher.registry.load import load_patch
from patcher.registry.patch import Selection
from tests.memory import FILE, Memory, outcome, patch, rewritten, source

STEP = {"find": "n // 16", "replace": "n // 64"}
FITS = "def size(n):\n    return n // 16\n"
DRIFTED = "def size(n):\n    return n >> 4\n"


@pytest.mark.parametrize(("text", "state"), [(FITS, "unsure"), (DRIFTED, "upstream")])
@pytest.mark.parametrize("version", ["0.28.0", "0.28.0+cu128", "0.28.1rc1.dev4+g3f5a", "0.35.0"])
def test_a_merged_patch_is_upstream_unless_its_anchor_still_fits(text, state, version):
    assert outcome(text, STEP, merged="0.28.0", version=version).state == state


@pytest.mark.parametrize("version", ["0.27.1", "0.28.0rc1", "0.1.dev20051+g487e", "dev", None])
def test_an_earlier_or_unplaceable_version_goes_by_the_code(version):
    merged = "0.0.1" if "0.1.dev" in str(version) else "0.28.0"
    assert outcome(FITS, STEP, merged=merged, version=version).state == "pending"
    assert outcome(DRIFTED, STEP, merged=merged, version=version).state == "drifted"


def test_a_patch_that_becomes_merged_is_taken_out():
    target = Memory(FITS)
    target.apply(patch("p", STEP))
    assert target.apply(*target.accept(patch("p", STEP, merged="0.31.0")))["p"].state == "outdated"
    assert target.text() == FITS


@pytest.mark.parametrize("keys", [{"merged": "0.20.0"}, {"unaffected": "<0.25"}])
def test_a_version_excuses_nothing_where_the_sources_give_another(keys):
    def judged(stated):
        files = {FILE: DRIFTED, "vllm/_version.py": f"__version__ = version = '{stated}'\n"}
        return outcome(files, STEP, version="0.24.0", **keys)

    assert not judged("0.24.0+cu128").fails
    assert judged("0.19.0").state == "drifted"
    assert "_version.py says 0.19.0" in judged("0.19.0").detail


@pytest.mark.parametrize("merged", [">=0.28", "latest", "28"])
def test_merged_takes_one_release(merged):
    with pytest.raises(CannotRun, match="merged: expected one release"):
        patch("p", STEP, merged=merged)


@pytest.mark.parametrize(
    ("header", "merged"),
    [
        ("Applied-Upstream: 0.28.0", "0.28.0"),
        ("# applied-upstream: 0.28.0, commit:3f5a1e1", "0.28.0"),
        ("Applied-Upstream: commit:3f5a1e1", ""),
    ],
)
def test_a_diff_has_the_keys_in_its_header(tmp_path, header, merged):
    path = tmp_path / "p.diff"
    body = f"--- a/{FILE}\n+++ b/{FILE}\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"
    path.write_text(f"Origin: https://example.org/pull/7\n{header}\n{body}")
    loaded = load_patch(path)
    assert (loaded.origin, loaded.merged) == ("https://example.org/pull/7", merged)


OPTIONAL = {"name": "extra", "find": "gone()", "after": "n = 1", "optional": True}


def test_an_optional_edit_that_misses_is_a_warning():
    assert "n // 64" in rewritten(FITS, STEP, OPTIONAL)
    (warning,) = outcome(FITS, STEP, OPTIONAL).warnings
    assert "`extra` is left out: expected 1 site" in warning.message


def test_a_patch_with_no_edit_left_is_unaffected():
    found = outcome(FITS, OPTIONAL, OPTIONAL | {"name": "other", "file": "flashinfer/a.py"})
    assert (found.state, len(found.warnings)) == ("unaffected", 2)


def test_an_optional_edit_excuses_no_other():
    assert outcome(DRIFTED, STEP, OPTIONAL).state == "drifted"


def test_an_optional_edit_yields_to_another_patch_and_stays_so():
    target = Memory(FITS)
    patches = patch("a", STEP | {"replace": "n // 8", "optional": True}), patch("b", STEP)
    assert "same lines as b" in target.apply(*patches)["a"].warnings[0].message
    assert "n // 64" in target.code()
    assert target.states(*patches) == {"a": "unaffected", "b": "applied"}


def test_an_optional_edit_whose_code_a_check_refuses_is_left_out():
    found = outcome(FITS, STEP | {"replace": "n // missing", "optional": True})
    assert found.state == "unaffected"
    assert "`missing`" in found.warnings[0].message


@pytest.mark.parametrize("order", [1, -1])
def test_a_bad_optional_edit_takes_no_other_with_it(order):
    edits = [
        {"name": "user", "find": "c = 3", "replace": "c = d", "optional": True},
        {"name": "bad", "find": "a = 1", "replace": "a = missing", "optional": True},
        {"name": "maker", "find": "b = 2", "after": "d = 4", "optional": True},
    ]
    target = Memory("a = 1\nb = 2\nc = 3\n")
    (warning,) = target.apply(patch("p", *edits[::order]))["p"].warnings
    assert "`bad` is left out: the new code reads `missing`" in warning.message
    assert target.code() == "a = 1\nb = 2\nd = 4\nc = d\n"


def test_a_strict_plan_fails_on_a_warning_and_writes_nothing():
    planned = checked_plan(Memory(FITS), Selection((patch("p", STEP, OPTIONAL),), strict=True))
    assert (planned.ok, planned.writes, planned.outcomes[0].state) == (False, (), "pending")


@pytest.mark.parametrize("sites", [1, 3])
def test_count_all_takes_every_site(sites):
    edit = {"find": "len($X)", "replace": "abs($X)", "count": "all"}
    assert rewritten("len(1)\n" * sites, edit) == "abs(1)\n" * sites


def test_count_all_wants_one_site_and_takes_what_upstream_left():
    edit = {"find": "len($X)", "replace": "abs(len($X))", "count": "all"}
    assert outcome("x = 1\n", edit).state == "drifted"
    assert outcome("abs(len(1))\nabs(len(2))\n", edit).state == "upstream"
    assert rewritten("abs(len(1))\nlen(2)\n", edit) == "abs(len(1))\nabs(len(2))\n"


@pytest.mark.parametrize("count", [0, "any", True])
def test_a_bad_count_says_what_is_allowed(count):
    with pytest.raises(CannotRun, match='a number from 1 up, or "all"'):
        patch("p", STEP | {"count": count})


CLASS = "class W:\n    n = 1\n\n\nlast = 0\n"


def test_append_goes_to_the_end_of_its_scope():
    method = {"scope": "W", "append": "def size(self):\n    return 2"}
    assert rewritten(CLASS, method, {"append": "more = last"}) == source("""
        class W:
            n = 1

            def size(self):
                return 2


        last = 0
        more = last
        """)
    assert rewritten("", {"append": "x = 1"}) == "x = 1\n"


def test_appended_code_is_upstream_anywhere_in_its_scope_but_not_deeper():
    assert outcome(CLASS, {"scope": "W", "append": "n = 1"}).state == "upstream"
    assert outcome("def f():\n    print(1)\n", {"append": "print(1)"}).state == "pending"
    assert outcome(CLASS, {"scope": "V", "append": "n = 1"}).state == "drifted"


def test_append_keeps_its_place_above_a_later_edit_of_someone_else():
    target = Memory({FILE: "a = 1\n", "vllm/t.jinja": "a"})
    made = patch("p", {"append": "b = 2"}, {"file": "vllm/t.jinja", "append": "b"})
    target.apply(made)
    assert target.text("vllm/t.jinja") == "a\nb"
    target.data[FILE] += b"c = 3\n"
    assert target.states(made) == {"p": "applied"}
    target.revert()
    assert target.data == {FILE: b"a = 1\nc = 3\n", "vllm/t.jinja": b"a"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"append": "x = 1", "find": "y"}, "takes no anchor"),
        ({"append": "x = $X"}, "bound by no anchor"),
        ({"append": "if x:"}, "whole statements"),
        ({"append": "x = 1", "after": "y"}, "exactly one of"),
    ],
)
def test_a_bad_append_is_refused_at_load(keys, message):
    with pytest.raises(CannotRun, match=message):
        patch("p", keys)


LIMIT = {"find_text": "LIMIT = 16", "replace": "LIMIT = 64"}


@pytest.mark.parametrize("value", ["16384", "16.5", "16_000", "16e3", "640"])
def test_exact_text_never_splits_a_number(value):
    assert outcome(f"LIMIT = {value}\n", LIMIT).state == "drifted"


def test_exact_text_is_doubted_where_it_splits_a_name():
    assert not outcome("LIMIT = 16\n", LIMIT).fails
    assert "only a part of `MAX_LIMIT`" in outcome("MAX_LIMIT = 16\n", LIMIT).problems[0].message


def test_an_only_with_text_that_is_nowhere_is_pointed_out_while_the_anchor_fits():
    assert not outcome(FITS, STEP | {"only_with": "def size"}).notes
    assert "`only_with`" in outcome(FITS, STEP | {"only_with": "def  size"}).notes[0]
