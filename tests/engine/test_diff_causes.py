"""A diff as people make them is read rightly, and a refusal names its true cause."""

import hashlib
from dataclasses import replace
from difflib import unified_diff
from pathlib import Path

import pytest

from patcher.errors import CannotRun
from patcher.registry.load import parse_patch
from tests.memory import FILE, Memory, patch

OLD = "".join(f"v{number} = {number}\n" for number in range(30))
NEW = OLD.replace("v5 = 5\n", "v5 = 50\n")


def diff_of(old, new, path=FILE):
    return "".join(
        unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}")
    )


def added(path):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+B = 2\n"


def load(text, name="p"):
    return parse_patch(text, Path(f"{name}.diff"))


def blob(text):
    return hashlib.sha1(f"blob {len(text)}\0{text}".encode()).hexdigest()[:9]


@pytest.fixture
def namesakes():
    """vLLM has a folder with the name of another installed package."""
    packages = ["vllm", "vllm/tokenizers", "tokenizers"]
    return Memory({FILE: OLD} | {f"{package}/__init__.py": "" for package in packages})


def test_a_new_file_goes_where_the_rest_of_its_diff_goes(namesakes):
    made = load(diff_of(OLD, NEW, "m.py") + added("tokenizers/k.py"))
    assert namesakes.apply(made)["p"].state == "pending"
    assert (namesakes.code(), namesakes.code("vllm/tokenizers/k.py")) == (NEW, "B = 2\n")
    assert "tokenizers/k.py" not in namesakes.data
    assert namesakes.states(made) == {"p": "applied"}


def test_a_new_file_that_could_go_in_either_package_is_refused(namesakes):
    with pytest.raises(CannotRun, match=r"could also be vllm/tokenizers/k\.py.*root"):
        namesakes.plan(load(added("tokenizers/k.py")))


@pytest.mark.parametrize("folder", ["tokenizers", "vllm/tokenizers"])
def test_an_edit_goes_to_the_package_whose_file_it_fits(namesakes, folder):
    namesakes.data |= {"tokenizers/t.py": b"a = 1\n", "vllm/tokenizers/t.py": b"a = 1\n"}
    namesakes.data[f"{folder}/t.py"] = OLD.encode()
    namesakes.apply(load(diff_of(OLD, NEW, "tokenizers/t.py")))
    assert namesakes.code(f"{folder}/t.py") == NEW


def test_a_new_folder_goes_under_the_folder_of_vllm_that_it_names():
    target = Memory({"vllm/__init__.py": "", "vllm/core/__init__.py": ""})
    target.apply(load(added("core/extra/__init__.py") + added("core/extra/k.py")))
    assert target.code("vllm/core/extra/k.py") == "B = 2\n"


def test_a_diff_may_not_make_a_package():
    with pytest.raises(CannotRun, match=r"no package `extra`.*root"):
        Memory(OLD).plan(load(added("extra/__init__.py")))


def test_a_diff_may_not_delete_the_package():
    text = "--- a/vllm/__init__.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-A = 1\n"
    with pytest.raises(CannotRun, match="and with it the package"):
        Memory({"vllm/__init__.py": "A = 1\n"}).plan(load(text))


def test_a_git_header_that_stands_twice_counts_once():
    target = Memory(OLD)
    target.apply(load(f"diff --git a/{FILE} b/{FILE}\n" * 2 + diff_of(OLD, NEW)))
    assert target.code() == NEW


@pytest.mark.parametrize(("old", "new"), [("c/", "i/"), ("a/", "b/"), ("", "")])
def test_a_rename_alone_is_read_under_any_prefixes(old, new):
    moves = f"similarity index 100%\nrename from {FILE}\nrename to vllm/n.py\n"
    target = Memory(OLD)
    target.apply(load(f"diff --git {old}{FILE} {new}vllm/n.py\n{moves}"))
    assert FILE not in target.data
    assert target.code("vllm/n.py") == OLD


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("v5 = 50", "pending"),
        ("v5 = 50  # type: ignore", "pending"),
        ("v5 = 50  # type: ignore[assignment]", "pending"),
        ("v5 = 51", "drifted"),
    ],
)
def test_the_index_line_allows_the_comment_that_the_type_check_advises(line, state):
    header = f"diff --git a/{FILE} b/{FILE}\nindex {blob(OLD)}..{blob(NEW)} 100644\n"
    made = load(header + diff_of(OLD, NEW).replace("+v5 = 50", f"+{line}"))
    assert Memory(OLD).states(made) == {"p": state}


def test_a_hunk_that_lacks_its_last_lines_is_blamed_and_not_upstream():
    text = diff_of(OLD, NEW).removesuffix(" v7 = 7\n v8 = 8\n")
    assert "cut short" in Memory(OLD).plan(load(text)).outcomes[0].detail


def test_a_diff_that_ends_inside_a_new_line_is_unsure():
    text = diff_of(OLD, OLD + "v30 = 3000\n")
    assert Memory(OLD).states(load(text)) == {"p": "pending"}
    assert Memory(OLD).states(load(text[:-2])) == {"p": "unsure"}


def test_a_marker_may_not_push_a_coding_line_out_of_its_place():
    old = "#!/usr/bin/env python\n# coding: latin-1\n"
    target = Memory(old.encode() + b'S = "\xe9"\n')
    planned = target.plan(load(diff_of(old, old.replace("python", "python3"))))
    assert "`coding` line" in planned.outcomes[0].detail
    assert not planned.writes


@pytest.mark.parametrize("first", [diff_of(OLD, NEW), added("vllm/k.py")])
def test_a_diff_that_builds_on_another_is_told_to_make_a_series(first):
    second = diff_of(NEW, NEW.replace("v5 = 50", "v5 = 51"))
    if "k.py" in first:
        second = diff_of("B = 2\n", "B = 3\n", "vllm/k.py")
    (problem,) = Memory(OLD).plan(load(first, "a"), load(second, "b")).by_id["b"].problems
    assert problem.rival == "a"
    assert "`series`" in problem.lines[0]


def test_a_diff_whose_lines_an_unrelated_patch_changes_is_a_conflict_with_it():
    lower = load(added("vllm/k.py"), "lower")
    upper = replace(load(diff_of(OLD, NEW), "upper"), follows=frozenset({"lower"}))
    other = patch("other", {"find": "v5 = 5", "replace": "v5 = 6"})
    outcome = Memory(OLD).plan(lower, other, upper).by_id["upper"]
    assert (outcome.state, outcome.problems[0].rival) == ("conflict", "other")


def test_a_diff_on_top_of_a_drifted_one_says_to_mend_that_first():
    lower = load(diff_of(OLD, NEW), "lower")
    upper = load(diff_of(NEW, NEW.replace("v5 = 50", "v5 = 51")), "upper")
    upper = replace(upper, follows=frozenset({"lower"}))
    outcome = Memory(OLD.replace("v5 = 5\n", "v5 = 7\n")).plan(lower, upper).by_id["upper"]
    assert "it follows lower, which is drifted, so mend that one first" in outcome.notes
