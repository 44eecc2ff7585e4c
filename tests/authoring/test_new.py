"""`patcher new` from the command line."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from patcher.authoring.wanted import from_hand_edit
from patcher.targets.wheel import Contents, Release
from tests.files import write_patch
from tests.memory import FILE, Memory

TEXT = "def size(count):\n    return count // 2\n\n\ndef name():\n    return str(1)\n"
DIFF = f"""\
--- a/{FILE}
+++ b/{FILE}
@@ -1,2 +1,2 @@
 def size(count):
-    return count // 2
+    return count // 4
"""
NEW = ("new", "fix", "--target", "edited", "--base", "clean")


@pytest.fixture(autouse=True)
def installs(tmp_path):
    """Two like installs, `clean` and `edited`, in the working folder."""
    for folder in (tmp_path / "clean", tmp_path / "edited"):
        (folder / "vllm").mkdir(parents=True)
        (folder / "vllm/__init__.py").write_text('__version__ = "0.1.dev1+g12ab"\n')
        (folder / FILE).write_text(TEXT)


@pytest.fixture
def edit(tmp_path):
    def edit(old="// 2", new="// 4", file=tmp_path / "edited" / FILE):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    return edit


def toml_of(folder):
    return (folder / "patch.toml").read_text()


def test_the_manuals_three_commands_make_a_checked_patch(cli, release, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/new.md").read_text()
    script, toml = (re.search(f"```{kind}\n(.*?)```", manual, re.S)[1] for kind in ("sh", "toml"))
    install = str(release("0.31.0"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environ = os.environ | {"SITE": install, "PATCHER_TARGET": install, "PATH": path}
    out = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environ, text=True)
    assert toml_of(tmp_path / "patches/plain-cdiv") == toml
    assert "vllm 0.31.0" in (tmp_path / "patches/plain-cdiv/README.md").read_text()
    assert "pending  plain-cdiv" in out
    assert "warning" not in out.partition("Wrote")[0]

    assert "The target still holds your edit, so there the patch reads `upstream`" in out
    (suggested,) = [line.split()[1:] for line in out.splitlines() if "--dry-run" in line]
    assert "+    return (a + b - 1) // b" in cli(*suggested).out


def test_a_releases_data_files_are_not_downloaded_to_compare_them():
    name, data = "vllm/configs/E=8,N=1.json", b"{}"
    row = f'"{name}",sha256=RBNvo1WzZ4oRRq0W9-hknpT7T8If536DEMBg9hyq_4o,2\n'
    held = {"vllm-1.dist-info/RECORD": row.encode()}
    fetched = []
    base = Release(
        "", Contents("1", frozenset({name}), held), lambda p: fetched.append(p) or data, "vllm"
    )
    assert not from_hand_edit(base, Memory({name: data}), [], [], []).changes
    assert not fetched
    assert from_hand_edit(base, Memory({name: b"[]"}), [], [], []).changes


def test_json(cli, edit, tmp_path):
    edit()
    report = cli(*NEW, "--json").json
    assert (report["ok"], report["files"]) == (True, {FILE: "patterns"})
    assert report["folder"] == str(tmp_path / "patches/fix")
    assert [(p["id"], p["state"]) for p in report["patches"]] == [("fix", "upstream")]


def test_it_goes_beside_the_configuration_or_into_the_first_patch_dir(cli, edit, tmp_path):
    edit()
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/patcher.toml").write_text("format = 1\n")
    assert cli(*NEW, "--config", "recipe/patcher.toml").code == 0
    assert "patcher apply fix --patch-dir mine" in cli(*NEW, "--patch-dir", "mine").out
    assert toml_of(tmp_path / "recipe/patches/fix") == toml_of(tmp_path / "mine/fix")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["fix"]


@pytest.mark.parametrize("name", ["fix", "bare", "notes", "memory-cap", "../up", "a b"])
def test_an_id_that_is_taken_or_bad_is_refused(cli, edit, tmp_path, name):
    edit()
    cli(*NEW)
    (tmp_path / "patches/bare.diff").write_text(DIFF)
    (tmp_path / "patches/notes").mkdir()
    before = toml_of(tmp_path / "patches/fix"), sorted(tmp_path.rglob("*"))
    edit("str(1)", "str(2)")
    ran = cli("new", name, *NEW[2:])
    assert ran.code == 2
    assert name in ran.err
    assert (toml_of(tmp_path / "patches/fix"), sorted(tmp_path.rglob("*"))) == before


def test_a_build_that_is_on_no_index_asks_for_a_base(cli):
    ran = cli("new", "fix", "--target", "edited")
    assert ran.code == 2
    assert "--base" in ran.err


def test_no_edit_is_an_error(cli, edit, tmp_path):
    edit("// 2", "// 2  # half")
    (tmp_path / "edited/vllm/m.py.orig").write_text(TEXT)
    (tmp_path / "edited/vllm/.m.py.swp").write_text(TEXT)
    with (tmp_path / "edited/vllm/vllm-rs").open("wb") as program:
        program.truncate(2**25)
    ran = cli(*NEW)
    assert ran.code == 2
    assert f"Left out (only comments or layout differ): {FILE}" in ran.err
    assert not (tmp_path / "patches").exists()


def test_a_refused_file_is_named_and_can_be_excluded(cli, edit, tmp_path):
    edit()
    (tmp_path / "edited/vllm/n.py").write_text("missing()\n")
    ran = cli(*NEW, "--json")
    assert (ran.code, ran.json["ok"]) == (1, False)
    assert "vllm/n.py: the new code reads `missing`" in ran.err
    assert not (tmp_path / "patches").exists()
    assert cli(*NEW, "--exclude", "vllm/n.py", "--json").json["files"] == {FILE: "patterns"}


def test_blocks_in_place_are_no_part_of_the_edit(cli, edit, tmp_path):
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/other.diff").write_text(
        DIFF + "--- /dev/null\n+++ b/vllm/t.jinja\n@@ -0,0 +1 @@\n+text\n"
    )
    assert cli("apply", "other", "--target", "edited").code == 0
    edit("str(1)", "str(2)")
    assert cli(*NEW, "--json").json["files"] == {FILE: "patterns"}
    assert "count" not in toml_of(tmp_path / "patches/fix")

    edit("// 4", "// 8")
    ran = cli("new", "second", *NEW[2:])
    assert ran.code == 1
    assert f"{FILE}:2: a block of other was edited" in ran.err


def test_a_second_patch_holds_only_the_second_edit(cli, edit, tmp_path):
    edit()
    cli(*NEW)
    edit("str(1)", "str(2)")
    assert cli("new", "second", *NEW[2:]).code == 0
    text = toml_of(tmp_path / "patches/second")
    assert 'follows = ["fix"]' in text
    assert "count" not in text
    states = cli("apply", "fix", "second", "--target", "clean", "--json").states
    assert states == {"fix": "applied", "second": "applied"}


def test_a_second_patch_does_not_list_the_first_ones_file_as_left_out(cli, edit, tmp_path):
    edit("(count):", "(\n    count,\n    by=2,  # mine\n):")
    assert cli(*NEW).code == 0
    (tmp_path / "edited/vllm/n.py").write_text("X = 1\n")
    assert cli("new", "second", *NEW[2:], "--json").json["left_out"] == {}


def test_an_edit_that_fails_the_type_check_can_be_left_out_of_it(cli, edit, tmp_path):
    edit("str(1)", "size(1, 2)")
    assert cli(*NEW).code == 1
    assert cli(*NEW, "--no-type-check").code == 0
    assert "type_check = false" in toml_of(tmp_path / "patches/fix")


def test_another_package(cli, edit, tmp_path):
    for side in ("clean", "edited"):
        shutil.copytree(tmp_path / side / "vllm", tmp_path / side / "flashinfer")
    edit(file=tmp_path / "edited/flashinfer/m.py")
    assert cli(*NEW, "--package", "triton").code == 2
    report = cli(*NEW, "--package", "flashinfer", "--json").json
    assert report["files"] == {"flashinfer/m.py": "patterns"}


def test_a_diff_becomes_anchors_that_outlive_its_context(cli, edit, tmp_path):
    mail = "Subject: [PATCH] Quarter the size\n\n" + DIFF + DIFF.replace("vllm/", "tests/")
    (tmp_path / "pr.patch").write_text(mail)
    ran = cli("new", "fix", "--from-diff", "pr.patch", "--target", "clean")
    assert "Left out (not installed, or excluded): tests/m.py" in ran.out
    assert 'summary = "Quarter the size"' in toml_of(tmp_path / "patches/fix")
    edit("(count):", "(count: int):")
    assert cli("check", "fix", "--target", "edited", "--json").states == {"fix": "pending"}


@pytest.mark.parametrize(("code", "exit_code"), [("// 4", 2), ("// 3", 1)])
def test_a_diff_needs_a_base_that_it_fits(cli, edit, tmp_path, code, exit_code):
    (tmp_path / "pr.diff").write_text(DIFF)
    edit("// 2", code)
    ran = cli("new", "fix", "--from-diff", "pr.diff", "--target", "edited")
    assert ran.code == exit_code
    assert "--base" in ran.err
    assert cli(*NEW, "--from-diff", "pr.diff").code == 0


def test_an_edit_below_a_block_stays_below_it(cli, edit, tmp_path):
    write_patch(
        tmp_path / "patches", "other", {"file": FILE, "find": "def size($$$):", "after": "half = 2"}
    )
    assert cli("apply", "other", "--target", "edited").code == 0
    edit("    return count", "    print(half)\n    return count")
    assert cli(*NEW).code == 0
    assert cli("apply", "other", "fix", "--target", "clean").code == 0
    text = (tmp_path / "clean" / FILE).read_text()
    assert text.index("half = 2") < text.index("print(half)")


FAST_PATH = "(count):\n    if count < 0:\n        return 0\n"
UPSTREAMS_FAST_PATH = "(count):\n    if count < 0:\n        raise ValueError(count)\n"


def test_a_new_insertion_is_refused_once_upstream_has_it_in_other_words(cli, edit, tmp_path):
    edit("(count):\n", FAST_PATH)
    assert cli(*NEW).code == 0
    assert cli("check", "fix", "--target", "clean").code == 0
    edit("(count):\n", UPSTREAMS_FAST_PATH, tmp_path / "clean" / FILE)
    ran = cli("check", "fix", "--target", "clean")
    assert ran.code == 1
    assert "raise ValueError(count)" in ran.out + ran.err


def test_a_doubt_on_the_authors_own_code_is_answered_and_shown(cli, edit, tmp_path):
    for install in ("clean", "edited"):
        edit("(count):\n", UPSTREAMS_FAST_PATH, tmp_path / install / FILE)
    edit("(count):\n", "(count):\n    if count < 0:\n        print(count)\n    print()\n")
    ran = cli(*NEW)
    assert "Accepted in accepted.toml" in ran.out
    assert cli("check", "fix", "--target", "clean").code == 0
    (tmp_path / "patches/accepted.toml").unlink()
    assert cli("check", "fix", "--target", "clean", "--json").states["fix"] == "unsure"
