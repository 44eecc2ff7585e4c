"""A report shows what really differs, and users' text stays text in it."""

import subprocess
import sys
from difflib import unified_diff

import pytest

from tests.memory import FILE, patch_text
from tests.targets.trees import distribution, lay_out

TABLE = 'TYPES = {\n    "a": 1,\n    "b": 1,\n    "c": 1,\n    "d": 1,\n}\n\nOTHER = 2\n'


def install(folder, files):
    return lay_out(folder, distribution({"vllm/__init__.py": ""} | files))


def write_patch(folder, *edits, **keys):
    (folder / "patches/mine").mkdir(parents=True)
    (folder / "patches/mine/patch.toml").write_text(patch_text(*edits, **keys))


def test_a_line_that_upstream_added_in_the_context_is_shown(cli, tmp_path):
    mine = TABLE.replace('    "d"', '    "mine": 1,\n    "d"')
    lines = unified_diff(TABLE.splitlines(True), mine.splitlines(True), f"a/{FILE}", f"b/{FILE}")
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/mine.diff").write_text("".join(lines))
    site = install(tmp_path / "site", {FILE: TABLE.replace("}", '    "e": 1,\n}')})
    report = cli("check", "mine", "--target", site).out
    assert '"e": 1' in report
    assert '"b": 1' not in report


def test_a_change_of_a_neighbour_is_not_called_the_fix(cli, tmp_path):
    header = "def make(share: float = 0.92, {}spill: int = 0):"
    edit = {"find": header.format(""), "replace": header.format("gb: float | None = None, ")}
    write_patch(tmp_path, edit)
    site = install(
        tmp_path / "site", {FILE: "def make(share: float | None = None, spill: int = 0): pass\n"}
    )
    ran = cli("check", "mine", "--target", site)
    assert ran.code == 1
    assert "upstream's own fix" not in ran.out


@pytest.mark.parametrize("command", ["::error::no kernel", "  ::stop-commands::x", "a ##[error]b"])
def test_a_patchs_text_is_no_command_to_githubs_runner(cli, tmp_path, monkeypatch, command):
    need = {"why": f"It printed:\n{command}", "file": "vllm/none.py"}
    write_patch(tmp_path, {"append": "X = 1"}, need=[need])
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    ran = cli("check", "mine", "--target", install(tmp_path / "site", {FILE: TABLE}))
    *report, annotation = ran.out.splitlines()
    assert annotation.startswith("::error ")
    assert [line for line in report if line.lstrip().startswith("::") or "##[" in line] == []


def test_apply_with_standard_output_closed_exits_as_it_did_its_work(tmp_path):
    write_patch(tmp_path, {"append": "X = 1"})
    site = install(tmp_path / "site", {FILE: TABLE})
    line = '"$0" -m patcher apply mine --no-type-check --target "$1" >&-'
    assert subprocess.run(["sh", "-c", line, sys.executable, site], cwd=tmp_path).returncode == 0
    assert "X = 1" in (site / FILE).read_text()
