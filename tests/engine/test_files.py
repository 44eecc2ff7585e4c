"""Whole files: added, laid over their base, deleted and renamed."""

import hashlib

import pytest

from patcher.registry.load import load_patch
from tests.memory import FILE, Memory, patch

BASE, OVERLAY = "a = 1\nb = 2\nc = 3\n", "a = 1\nb = 20\nc = 3\n"
OTHER = "vllm/n.py"
ADD = f"--- /dev/null\n+++ b/{OTHER}\n@@ -0,0 +1 @@\n+d = 4\n"
DELETE = f"--- a/{FILE}\n+++ /dev/null\n@@ -1,3 +0,0 @@\n-a = 1\n-b = 2\n-c = 3\n"
RENAME = (
    f"diff --git a/{FILE} b/{OTHER}\nrename from {FILE}\nrename to {OTHER}\n"
    f"--- a/{FILE}\n+++ b/{OTHER}\n@@ -1,3 +1,3 @@\n a = 1\n-b = 2\n+b = 20\n c = 3\n"
)


@pytest.fixture
def whole(tmp_path):
    def whole(path, content, base=None):
        (tmp_path / "p").mkdir(exist_ok=True)
        (tmp_path / "p" / "content").write_text(content)
        tied = {"base": hashlib.sha256(base.encode()).hexdigest()} if base else {}
        return patch("p", folder=tmp_path, file=[{"path": path, "source": "content", **tied}])

    return whole


@pytest.fixture
def diff(tmp_path):
    def diff(text):
        (tmp_path / "p.diff").write_text(text)
        return load_patch(tmp_path / "p.diff")

    return diff


def cycle(files, made):
    """The files that a patch gives, once it has been seen to stay in place and to revert."""
    target = Memory(files)
    before = dict(target.data)
    outcome = target.apply(made)["p"]
    assert outcome.state == "pending", outcome.detail
    after = {path: target.code(path) for path in target.data if "/_patcher/" not in path}
    assert target.states(made) == {"p": "applied"}
    target.revert()
    assert target.data == before
    return after


def judged(files, made):
    return Memory(files).plan(made).outcomes[0]


def test_an_overlay_replaces_the_file_that_it_was_made_from(whole):
    assert cycle(BASE, whole(FILE, OVERLAY, BASE)) == {FILE: OVERLAY}
    assert judged(OVERLAY, whole(FILE, OVERLAY, BASE)).state == "upstream"


def test_an_overlay_made_for_another_base_is_drifted(whole):
    found = judged(BASE + "d = 4\n", whole(FILE, OVERLAY, BASE))
    assert found.state == "drifted"
    assert f"made for another {FILE}" in found.detail
    assert judged({OTHER: BASE}, whole(FILE, OVERLAY, BASE)).state == "drifted"


@pytest.mark.parametrize(
    ("path", "content"),
    [(OTHER, "d = 4\n"), ("vllm/p/__init__.py", ""), ("vllm/t.json", "{}"), ("hook.pth", "x\n")],
)
def test_a_file_is_added(whole, path, content):
    assert cycle(BASE, whole(path, content)) == {FILE: BASE, path: content}
    assert judged({path: content}, whole(path, content)).state == "upstream"


def test_a_new_file_never_replaces_one_that_is_there(whole, diff):
    for made in (whole(OTHER, "d = 4\n"), diff(ADD)):
        assert judged({OTHER: BASE}, made).detail == f"{OTHER} is there already, with other content"


def test_an_added_file_is_checked(whole):
    assert "reads `missing`" in judged(BASE, whole(OTHER, "missing()\n")).detail


def test_a_diff_adds_a_file_with_or_without_its_final_newline(diff):
    assert cycle(BASE, diff(ADD))[OTHER] == "d = 4\n"
    bare = ADD.replace("n.py", "t.jinja") + "\\ No newline at end of file\n"
    assert cycle(BASE, diff(bare))["vllm/t.jinja"] == "d = 4"


def test_a_diff_deletes_only_the_very_file(diff):
    assert cycle(BASE, diff(DELETE)) == {}
    assert judged(OVERLAY, diff(DELETE)).detail == f"{FILE} is not the file that the diff deletes"


def test_a_missing_file_is_a_miss_and_beside_a_merged_change_a_doubt(diff):
    assert judged({OTHER: "d = 4\n"}, diff(DELETE)).state == "drifted"
    assert judged({OTHER: "d = 4\n"}, diff(DELETE + ADD)).state == "unsure"


def test_a_rename_carries_the_files_other_lines(diff):
    assert cycle(BASE + "d = 4\n", diff(RENAME)) == {OTHER: OVERLAY + "d = 4\n"}


@pytest.mark.parametrize(
    ("files", "state"),
    [
        ({OTHER: OVERLAY}, "upstream"),
        ({OTHER: BASE}, "drifted"),
        ({FILE: "b = 3\n"}, "drifted"),
        ({FILE: BASE, OTHER: "d = 4\n"}, "drifted"),
        ({"vllm/else.py": ""}, "drifted"),
    ],
)
def test_the_states_of_a_rename(diff, files, state):
    assert judged(files, diff(RENAME)).state == state
