"""Which state a patch is in. Above all: absence is never taken for a fix."""

import pytest

from patcher.errors import CannotRun
from tests.memory import FILE, Memory, outcome, patch

WORKER = "class W:\n    def run(self, a):\n        return a.size // 2\n"
HALVE = {"scope": "W.run", "find": "$A.size // 2", "replace": "$A.size // 4"}


@pytest.mark.parametrize(
    ("text", "state"),
    [
        (WORKER, "pending"),
        ("class Other: pass\n" + WORKER + "def run(a): return a.size // 2\n", "pending"),
        ("if True:\n" + "".join("  " + line for line in WORKER.splitlines(True)), "pending"),
        (WORKER.replace("// 2", "// 4"), "upstream"),
        (WORKER.replace("size", "length"), "drifted"),
        (WORKER.replace("run", "start"), "drifted"),
        (WORKER.replace("return a.size // 2", "pass  # a.size // 2"), "drifted"),
        (WORKER.replace("a.size // 2", "'a.size // 2'"), "drifted"),
        (WORKER.replace("a.size // 2", "a.size // 2, a.size // 2"), "drifted"),
        (WORKER.replace("a.size // 2", "a.size // 4, a.size // 4"), "drifted"),
        (WORKER + "    def run(self, a): pass\n", "drifted"),
        (WORKER + "class W: pass\n", "drifted"),
        (WORKER + "def (", "drifted"),
        (WORKER + "a = " + "(" * 500 + ")" * 500, "drifted"),
    ],
)
def test_shape_decides(text, state):
    assert outcome(text, HALVE).state == state


def test_a_source_too_deep_to_compare_is_refused():
    deep = " + ".join("1" * 900)
    with pytest.raises(CannotRun, match="nested too deeply"):
        outcome(f"max({deep}, {deep})\n", {"find": "max($X, $X)", "replace": "$X"})


def test_overloads_and_setters_are_one_scope():
    stub = "class W:\n    @overload\n    def run(self): ...\n"
    assert outcome(stub + WORKER.removeprefix("class W:\n"), HALVE).state == "pending"


def test_a_miss_names_the_scope_the_counts_and_each_line():
    found = outcome(WORKER + "        return a.size // 2\n", HALVE)
    assert found.detail == "expected 1 site in W.run, found 2"
    assert found.problems[0].lines[:4:2] == (f"{FILE}:3", f"{FILE}:4")


def test_too_many_sites_are_shown_with_what_tells_them_apart():
    text = WORKER + f"    def stop(self, b):\n        log(\n            b.size // 2, {'x' * 80})\n"
    found = outcome(text, {"scope": "W", "find": "$A.size // 2", "before": "pass"})
    assert found.problems[0].lines[:4] == (
        f"{FILE}:3, in W.run",
        "  return a.size // 2",
        f"{FILE}:6, in W.stop",
        f"  b.size // 2, {'x' * 48}...",
    )


def test_a_result_that_is_there_already_is_pointed_out_while_the_anchor_still_fits():
    twin = WORKER + "        return a.size // 4\n"
    found = outcome(twin, HALVE)
    assert found.state == "unsure"
    assert f"{FILE}:4" in found.detail and "would pass for fixed" in found.detail
    assert outcome(WORKER, HALVE).detail == ""
    narrowed = twin.replace("return a.size // 2", "if a:\n            return a.size // 2")
    assert outcome(narrowed, HALVE | {"under": ["if a:"]}).detail == ""


def test_lines_are_those_of_the_file_on_disk():
    target = Memory("a = 1\n" + WORKER)
    target.apply(patch("first", {"find": "a = 1", "after": "b = 2"}))
    line = target.plan(patch("p", HALVE)).outcomes[1].sites[0].line
    assert "a.size // 2" in target.text().splitlines()[line - 1]


def test_a_file_that_moved_is_never_read_as_fixed():
    fixed = {"vllm/moved.py": WORKER.replace("// 2", "// 4")}
    assert outcome(fixed, HALVE | {"fixed": ["$A.size // 4"]}).state == "drifted"


def test_fixed_needs_every_pattern_and_no_anchor():
    edit = HALVE | {"fixed": ["n = 4", "$A.size // n"]}
    fixed = WORKER.replace("return a.size // 2", "n = 4\n        return a.size // n")
    assert outcome(fixed, edit).state == "upstream"
    assert outcome(fixed.replace("n = 4", "n = 2"), edit).state == "drifted"
    assert outcome(fixed.replace("n = 4", "n = 4; a.size // 2"), edit).state == "pending"


@pytest.mark.parametrize(
    ("text", "edit"),
    [
        ("b = 1\n", {"find": "assert b", "replace": ""}),
        ("b = None\n", {"find": "abs(1)", "replace": "None"}),
        ("b = max(1, 2)\n", {"find": "max($$$A, key=abs)", "replace": "max($$$A)"}),
        ("b = 1  # on\n", {"find_text": "off", "replace": "on"}),
    ],
)
def test_absence_is_no_evidence(text, edit):
    assert outcome(text, edit).state == "drifted"


def test_an_absent_deletion_is_a_doubt_beside_an_edit_that_is_upstream():
    assert (
        outcome(WORKER.replace("// 2", "// 4"), HALVE, {"find": "assert 1", "replace": ""}).state
        == "unsure"
    )
    assert outcome(WORKER, HALVE, {"find": "assert 1", "replace": ""}).state == "drifted"


@pytest.mark.parametrize(
    "edit",
    [
        {"find": "max($$$A)", "replace": "max($$$A, key=abs)"},
        {"find": "max($$$)", "after": "print(1)"},
        {"find": "max($$$)", "before": "print(1)"},
        {"find_text": "2", "after": ", 3"},
    ],
)
def test_a_result_that_holds_its_anchor_is_not_made_twice(edit):
    target, made = Memory("max(1, 2)\n"), patch("p", edit)
    target.apply(made)
    assert outcome(target.code(), edit).state == "upstream"


def test_a_result_without_its_import_is_not_upstream():
    edit = {"find": "a = 1", "replace": "a = os.sep", "imports": "import os"}
    assert outcome("import os\na = os.sep\n", edit).state == "upstream"
    assert outcome("a = os.sep\n", edit).state == "pending"


def test_swapping_arguments_is_never_taken_as_done():
    assert (
        outcome("max(1, 2)\n", {"find": "max($A, $B)", "replace": "max($B, $A)"}).state == "pending"
    )


def test_edits_that_are_upstream_are_left_out_and_named():
    target = Memory(WORKER.replace("// 2", "// 4") + "b = 1\n")
    found = target.apply(
        patch("p", HALVE | {"name": "halve"}, {"find": "b = 1", "replace": "b = 2"})
    )
    assert "halve" in found["p"].detail
    assert target.code().endswith("// 4\nb = 2\n")


@pytest.mark.parametrize(
    ("version", "state"),
    [
        ("0.24.0", "unaffected"),
        ("0.14.0+rocm700", "unaffected"),
        ("0.19.0+6bc3197f.nv26.04.48680843", "unaffected"),
        ("0.25.0", "drifted"),
        ("0.1.dev20051+g487ecf187", "drifted"),
        ("0.23.1rc1", "drifted"),
        ("dev", "drifted"),
        (None, "drifted"),
    ],
)
def test_a_version_only_excuses_a_miss_and_only_a_final_one(version, state):
    assert outcome("a = 1\n", HALVE, version=version, unaffected="<0.25").state == state
    assert outcome(WORKER, HALVE, version=version, unaffected="<0.25").state == "pending"


def test_a_version_excuses_no_wrong_count():
    edit = HALVE | {"count": 2}
    assert outcome(WORKER, edit, version="0.24.0", unaffected="<0.25").state == "drifted"


def test_exactly_one_variant_may_match():
    edit = {"after": "c = 3", "variant": [{"find": "a = 1"}, {"find": "b = 2"}]}
    assert outcome("a = 1\n", edit).state == outcome("b = 2\n", edit).state == "pending"
    assert "2 variants" in outcome("a = 1\nb = 2\n", edit).detail
    assert outcome("d = 4\n", edit).state == "drifted"


def test_exactly_one_candidate_file_may_have_the_site():
    edit = HALVE | {"file": ["vllm/a.py", "vllm/b.py"]}
    assert outcome({"vllm/a.py": "", "vllm/b.py": WORKER}, edit).sites[0].file == "vllm/b.py"
    assert outcome({"vllm/a.py": WORKER, "vllm/b.py": WORKER}, edit).state == "drifted"


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("if x:\n    a = 1\nelse:\n    a = 1\n", "pending"),
        ("if y:\n    pass\nelif x:\n    if y:\n        a = 1\n", "pending"),
        ("if x:\n    pass\nelse:\n    a = 1\n", "drifted"),
        ("a = 1\n", "drifted"),
    ],
)
def test_a_site_must_sit_under_its_condition(text, state):
    assert outcome(text, {"find": "a = 1", "after": "b = 2", "under": ["if x:"]}).state == state


def test_a_need_is_checked_unless_the_patch_is_needless():
    need = [{"why": "it calls reset", "file": "vllm/n.py", "find": "def reset($$$):"}]
    assert (
        outcome({FILE: WORKER, "vllm/n.py": "def reset(): ..."}, HALVE, need=need).state
        == "pending"
    )
    assert "it calls reset" in outcome({FILE: WORKER, "vllm/n.py": ""}, HALVE, need=need).detail
    assert outcome(WORKER.replace("// 2", "// 4"), HALVE, need=need).state == "upstream"


@pytest.mark.parametrize("again", ["n += 1", "for n in a: pass", "n, m = a", "print(n := 2)"])
def test_a_need_counts_every_way_to_bind_a_name(again):
    need = [{"file": FILE, "binds": "n", "count": 1}]
    assert outcome(f"{WORKER}n = 1\n", HALVE, need=need).state == "pending"
    assert outcome(f"{WORKER}n = 1\n{again}\n", HALVE, need=need).state == "drifted"


def test_a_tripwire_counts_others_code_and_not_ours():
    edit = {"find": "a = 1", "after": "a.set_limit()"}
    made = patch("p", edit, tripwire=[{"text": "set_limit", "allow": {"vllm/n.py": 1}}])
    target = Memory({FILE: "a = 1\n", "vllm/n.py": "set_limit()\n"})
    target.apply(made)
    assert target.states(made) == {"p": "applied"}
    target.data["vllm/new.py"] = b"set_limit()\n"
    (found,) = target.plan(made).outcomes
    assert found.state == "drifted"
    assert "vllm/new.py" in found.problems[0].lines[0]


def test_an_edit_is_excused_only_where_its_text_is_nowhere():
    optional = {
        "file": "vllm/n.py",
        "find": "limit(1)",
        "replace": "limit(0)",
        "only_with": "limit",
    }
    assert outcome(WORKER, HALVE, optional).state == "pending"
    assert (
        outcome({FILE: WORKER, "vllm/moved.py": "limit(1)\n"}, HALVE, optional).state == "drifted"
    )


def test_every_failing_patch_is_reported_and_nothing_is_written():
    fine, miss = patch("fine", HALVE), {"find": "gone()", "after": "pass"}
    planned = Memory(WORKER).plan(fine, patch("one", miss), patch("two", miss))
    assert [found.state for found in planned.outcomes] == ["pending", "drifted", "drifted"]
    assert planned.writes == ()


def test_no_file_is_written_when_another_of_the_patch_has_drifted():
    define = {"file": "vllm/a.py", "find": "old = 1", "after": "def helper(): pass"}
    use = {"file": "vllm/b.py", "find": "b = 1", "after": "from vllm.a import helper"}
    assert (
        outcome({"vllm/a.py": "old = 1\n", "vllm/b.py": "b = 1\n"}, define, use).state == "pending"
    )
    assert (
        outcome({"vllm/a.py": "new = 1\n", "vllm/b.py": "b = 1\n"}, define, use).state == "drifted"
    )


def test_a_parameter_is_a_literal_and_never_code():
    edit = {"find": "a = 1", "replace": "a = $text, $n ** 2"}
    made = patch("p", edit, param={"text": {"type": "str"}, "n": {"type": "int"}})
    text = "'\nimport os # $X \\"
    target, seen = Memory("a = 1\n"), {}
    target.apply(made.bind({"text": text, "n": -3}))
    exec(target.text(), seen)
    assert seen["a"] == (text, 9)
