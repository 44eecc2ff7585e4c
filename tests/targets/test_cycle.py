"""What `apply` and `revert` leave on disk, through the command line."""

import pytest

from tests.targets.running import IMPORT, PATCHED, UNPATCHED, Commands
from tests.targets.trees import (
    SOURCES,
    compile_unchecked,
    distribution,
    identities,
    lay_out,
    run_python,
    snapshot,
)


@pytest.mark.parametrize("files", [distribution(), SOURCES], ids=["installed", "source-tree"])
def test_a_second_apply_writes_nothing_and_revert_gives_back_every_byte(cli, tmp_path, files):
    site = lay_out(tmp_path / "site-packages", files)  # elsewhere, a `.pth` file is never read
    commands, before = Commands.on(site, tmp_path), snapshot(site)
    assert cli(*commands.apply).code == 0
    patched = identities(site)
    assert cli(*commands.apply).code == 0
    assert cli(*commands.check_applied).code == 0
    assert identities(site) == patched
    assert cli(*commands.revert).code == 0
    assert snapshot(site) == before


def test_equal_inputs_give_equal_bytes_wherever_they_lie(cli, tmp_path):
    for place in tmp_path / "one", tmp_path / "another":
        assert (
            cli(*Commands.on(lay_out(place / "site-packages", distribution()), place).apply).code
            == 0
        )
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "another")


@pytest.mark.parametrize("flags", [[], ["-OO"]], ids=["plain", "optimised"])
@pytest.mark.parametrize("prefix", [False, True], ids=["beside", "under-a-prefix"])
def test_the_next_import_runs_the_new_code(
    cli, site, commands, tmp_path, monkeypatch, flags, prefix
):
    variables = {"PYTHONPYCACHEPREFIX": str(tmp_path / "prefix") if prefix else ""}
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", variables["PYTHONPYCACHEPREFIX"])

    def import_after(arguments):
        compile_unchecked(site, *flags, **variables)
        assert cli(*arguments).code == 0
        return run_python(site, IMPORT, "-B", *flags, **variables)

    assert import_after(commands.apply) == PATCHED
    lay_out(commands.patch_dir, {"cap/cap.py": "def capped(size):\n    return min(size, 16)\n"})
    assert import_after(commands.apply) == "2 16"
    assert import_after(commands.revert) == UNPATCHED


def test_others_edits_survive_and_check_mentions_them(cli, site, commands):
    core = site / "vllm/core.py"
    core.write_text("BEFORE = 1\n" + core.read_text())
    assert cli(*commands.apply).code == 0
    core.write_text(core.read_text() + "AFTER = 1\n")
    report = cli(*commands.check_applied).out
    assert "vllm/core.py" in report
    assert "vllm/legacy/old.py" not in report
    assert cli(*commands.apply, "--set", "cap.limit=3").code == 0
    assert run_python(site, "from vllm.core import *; print(BEFORE, LIMIT, AFTER)") == "1 3 1"
    assert cli(*commands.revert).code == 0
    assert core.read_text() == "BEFORE = 1\nLIMIT = 1\nAFTER = 1\n"


def test_a_symlinked_folder_does_not_carry_a_patch_out_of_the_package(
    cli, site, commands, tmp_path
):
    (site / "vllm/worker").symlink_to((site / "vllm/worker").rename(tmp_path / "outside"))
    before = snapshot(tmp_path)
    result = cli(*commands.apply)
    assert result.code == 2
    assert "outside its package" in result.err
    assert snapshot(tmp_path) == before
