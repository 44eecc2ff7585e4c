"""`patcher export`, and its file in a bare Python. The fault sweep is in tests/targets/."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.targets.running import IMPORT, PATCHED, Commands
from tests.targets.trees import (
    SOURCES,
    compile_unchecked,
    distribution,
    empty_venv,
    identities,
    lay_out,
    run_python,
    snapshot,
)

CAREFUL = """
format = 1
[[edit]]
file = "vllm/worker/__init__.py"
find = "READY = 0"
replace = "READY = clamp(1)"
imports = ["from vllm.numbers import clamp"]
[[need]]
why = "the unit is bytes"
file = "vllm/units.py"
find = "UNIT = 1"
[[tripwire]]
why = "each reader must be patched"
text = "read_ready"
"""
MORE = {
    "vllm/_version.py": "__version__ = '0.31.0'\n",
    "vllm/worker/__init__.py": "READY = 0\n",
    "vllm/numbers.py": "def clamp(number):\n    return number\n",
    "vllm/units.py": "UNIT = 1\n",
    "vllm/other.py": "",
}


@pytest.fixture
def site(tmp_path):
    return lay_out(tmp_path / "site-packages", distribution(SOURCES | MORE))


@pytest.fixture
def commands(site, tmp_path):
    commands = Commands.on(site, tmp_path)
    lay_out(commands.patch_dir, {"careful/patch.toml": CAREFUL})
    return commands


@pytest.fixture
def exported(cli, commands, tmp_path):
    file = tmp_path / "out/patch_vllm.py"
    ran = cli(*commands.export(file), "careful")
    assert ran.code == 0, ran.out + ran.err
    return file


def run(file, *arguments, python=(sys.executable, "-S")):
    """Without `site`, no installed package can be imported."""
    environ = {"PATH": os.environ["PATH"]}
    return subprocess.run([*python, file, *arguments], env=environ, capture_output=True, text=True)


def test_it_writes_what_apply_does_and_patcher_takes_the_result(cli, commands, site, exported):
    stock = snapshot(site)
    assert cli(*commands.apply, "careful").code == 0
    applied = snapshot(site)
    assert cli(*commands.revert).code == 0
    compile_unchecked(site)

    assert run(exported, site).returncode == 0
    assert snapshot(site, bytecode=False) == applied
    assert run_python(site, IMPORT, "-B") == PATCHED
    assert cli(*commands.check_applied, "careful").code == 0
    assert cli(*commands.revert).code == 0
    assert snapshot(site, bytecode=False) == stock


def test_a_second_run_touches_nothing(site, exported):
    assert run(exported, site).returncode == 0
    compile_unchecked(site)
    before = identities(site)
    again = run(exported, site)
    assert (again.returncode, "Already in place" in again.stderr) == (0, True)
    assert identities(site) == before


def test_runs_side_by_side_take_turns(cli, commands, site, exported):
    command = [sys.executable, "-S", exported, site]
    runs = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(4)]
    assert sum("Applied" in process.communicate()[1] for process in runs) == 1
    assert [process.returncode for process in runs] == [0] * 4
    assert cli(*commands.check_applied, "careful").code == 0


def test_it_finds_the_install_of_its_python_and_not_one_beside_it(site, exported, tmp_path):
    own = empty_venv(tmp_path / "venv")
    python = [tmp_path / "venv/bin/python"]
    shutil.copytree(site / "vllm", exported.parent / "vllm")
    lay_out(exported.parent, {"hashlib.py": "raise SystemExit(0)"})
    lost = run(exported, python=python)
    assert (lost.returncode, "No vllm found" in lost.stderr) == (2, True)
    shutil.copytree(site, own, dirs_exist_ok=True)
    assert run(exported, python=python).returncode == 0
    assert run_python(own, IMPORT) == PATCHED


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("vllm-0.31.0.dist-info/METADATA", "Version: 0.32.0\n", "is 0.32.0, and not 0.31.0"),
        ("vllm/_version.py", "__version__ = '0.30.0'\n", "they are 0.30.0"),
        ("vllm/core.py", "LIMIT = 1\nMINE = 1\n", "vllm/core.py differs"),
        ("vllm/core.py", None, "vllm/core.py is missing"),
        ("vllm/legacy/old.py", "MINE = 1\n", "vllm/legacy/old.py differs"),
        ("hook.pth", "import mine\n", "hook.pth differs"),
        ("vllm/units.py", "UNIT = 1024\n", "vllm/units.py differs"),
        ("vllm/numbers.py", "", "vllm/numbers.py differs"),
        ("vllm/other.py", "read_ready()\n", "vllm/other.py has a new use of 'read_ready'"),
        ("vllm/core/__init__.py", "", "in the place of vllm/core.py"),
        ("vllm/core.abi3.so", "", "in the place of vllm/core.py"),
    ],
)
def test_on_other_code_it_exits_1_and_writes_nothing(site, exported, path, text, cause):
    if text is None:
        (site / path).unlink()
    else:
        lay_out(site, {path: text})
    before = identities(site)
    ran = run(exported, site)
    assert (ran.returncode, identities(site)) == (1, before)
    assert cause in ran.stderr
    assert "patcher export patch_vllm.py --target" in ran.stderr


def test_an_edit_to_a_file_that_it_does_not_rely_on_stays(site, exported):
    lay_out(site, {"vllm/other.py": "MINE = 1\n"})
    assert run(exported, site).returncode == 0
    assert (site / "vllm/other.py").read_text() == "MINE = 1\n"


def test_old_bytecode_beside_a_patched_file_that_came_by_copy_is_refused(site, exported, tmp_path):
    shutil.copytree(site, tmp_path / "patched/site-packages")
    assert run(exported, tmp_path / "patched/site-packages").returncode == 0
    compile_unchecked(site)
    shutil.copytree(tmp_path / "patched/site-packages", site, dirs_exist_ok=True)
    ran = run(exported, site)
    assert (ran.returncode, "__pycache__/core." in ran.stderr) == (1, True)


def test_equal_inputs_give_equal_bytes_wherever_they_lie(cli, site, exported, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    shutil.copytree(site, elsewhere / "site-packages")
    commands = Commands.on(elsewhere / "site-packages", elsewhere)
    lay_out(commands.patch_dir, {"careful/patch.toml": CAREFUL})
    command = [sys.executable, "-m", "patcher", *commands.export("other.py"), "careful"]
    subprocess.run(command, cwd=elsewhere, check=True, capture_output=True)
    assert (elsewhere / "other.py").read_bytes() == exported.read_bytes()


def test_an_export_from_a_patched_install_patches_the_stock_too(cli, commands, site, tmp_path):
    stock = shutil.copytree(site, tmp_path / "stock/site-packages")
    assert cli(*commands.apply).code == 0
    assert cli(*commands.export("new.py"), "--set", "cap.limit=3").code == 0
    assert [run(tmp_path / "new.py", folder).returncode for folder in (site, stock)] == [0, 0]
    assert snapshot(site) == snapshot(stock)
    assert run_python(stock, IMPORT) == "3 32"


def test_the_top_says_what_it_holds_and_for_which_build(exported):
    top = exported.read_text().partition("from __future__")[0]
    for words in ("format 1", "For: vllm 0.31.0", "Holds cap: Cap the size", "Holds prune"):
        assert words in top


def test_patch_text_stays_data(cli, site, tmp_path):
    text = "''' \"\"\" \\ \\x00 ]}) \u2028 é\r\nraise SystemExit(0)\f"
    toml = 'format = 1\nsummary = "coding: hex \\u2028\\f raise"\n'
    toml += '[[file]]\npath = "vllm/notes.txt"\nsource = "notes.txt"\n'
    lay_out(tmp_path / "patches/odd", {"patch.toml": toml, "notes.txt": text})
    assert cli("export", "odd.py", "odd", "--target", site).code == 0
    # git may give a file the line ends of Windows.
    file = tmp_path / "odd.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert run(file, site).returncode == 0
    assert (site / "vllm/notes.txt").read_bytes() == text.encode()


def test_an_edited_export_writes_nothing(site, exported):
    exported.write_text(exported.read_text().replace("LIMIT = 2", "LIMIT = 3"))
    before = identities(site)
    ran = run(exported, site)
    assert (ran.returncode, "damaged" in ran.stderr, identities(site)) == (2, True, before)


@pytest.mark.parametrize("last", ["gc.disable()", '"""\n\n', "def _writes_left", "gc.freeze()"])
def test_a_file_that_was_cut_short_does_not_exit_0(site, exported, last):
    text = exported.read_text()
    exported.write_text(text[: text.index("\n\n", text.index(last))] + "\n")
    before = identities(site)
    ran = run(exported, site)
    assert (ran.returncode, "cut short" in ran.stderr, identities(site)) == (2, True, before)


def test_the_id_of_a_patch_is_not_taken_for_the_file(cli, commands, tmp_path):
    ran = cli(*commands.export("careful"))
    assert (ran.code, (tmp_path / "careful").exists()) == (2, False)


def test_a_patch_that_does_not_fit_leaves_the_earlier_file(cli, commands, site, exported):
    before = exported.read_bytes()
    lay_out(site, {"vllm/core.py": "LIMITS = []\n"})
    ran = cli(*commands.export(exported), "--json")
    assert (ran.code, ran.states["cap"], ran.json["file"]) == (1, "drifted", None)
    assert exported.read_bytes() == before


@pytest.mark.parametrize("name", ["serve.py", "."])
def test_only_an_earlier_export_is_overwritten(cli, commands, exported, tmp_path, name):
    lay_out(tmp_path, {"serve.py": "mine"})
    assert cli(*commands.export(name)).code == 2
    assert (tmp_path / "serve.py").read_text() == "mine"
    assert cli(*commands.export(exported), "--json").json["changed"] is True
    assert cli(*commands.export(exported), "--json").json["changed"] is False


@pytest.mark.parametrize("arguments", [["--dry-run"], ["a", "b"], [""], ["/no/such/folder"]])
def test_bad_arguments_exit_2(exported, arguments):
    ran = run(exported, *arguments)
    assert (ran.returncode, ran.stderr[:6]) == (2, "error:")


@pytest.mark.packaging
@pytest.mark.parametrize("minor", range(9, 15))
def test_it_runs_on_every_python_that_vllm_does(site, exported, minor):
    find = [sys.executable, "-m", "uv", "python", "find", "--no-project", "--system", f"3.{minor}"]
    python = subprocess.run(find, capture_output=True, text=True).stdout.strip()
    if not python:
        pytest.skip(f"Python 3.{minor} is not installed")
    for _ in range(2):
        ran = run(exported, site, python=[python, "-S", "-W", "error"])
        assert ran.returncode == 0, ran.stderr
    assert run_python(site, IMPORT) == PATCHED
