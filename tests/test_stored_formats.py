"""What users stored in format 1 (patches, configuration, markers, undo data) still opens."""

import json
import re
import shutil

import pytest

from tests.files import ROOT, contents

FIXTURE = ROOT / "fixtures" / "format-1"


def without_markers(folder):
    """A block that has not changed keeps its markers, in the format that they have."""
    files = contents(folder).items()
    return {path: re.sub(rb"(?m)^ *# patcher:.*\n", b"", data or b"") for path, data in files}


def test_an_install_patched_in_format_1_is_applied_and_reverts(cli, tmp_path):
    site = shutil.copytree(FIXTURE / "after", tmp_path / "site")
    ids, config = ["lower", "removal", "upper"], FIXTURE / "patcher.toml"
    checked = cli("check", "--applied", *ids, "--config", config, "--target", site, "--json")
    assert (checked.code, checked.states) == (0, dict.fromkeys(ids, "applied"))
    assert cli("revert", "--target", site).code == 0
    assert contents(site) == contents(FIXTURE / "before")


def test_a_series_and_the_later_keys_of_format_1(cli, tmp_path):
    stacked = FIXTURE / "stacked"
    site = shutil.copytree(stacked / "after", tmp_path / "site")
    options = ["--config", stacked / "patcher.toml", "--target", site]
    checked = cli("check", "--applied", *options, "--json")
    applied = dict.fromkeys(["add-middle", "appended", "raise-middle", "rooted"], "applied")
    assert checked.code == 0
    assert checked.states.items() >= (applied | {"old-fix": "upstream"}).items()
    assert cli("revert", *options).code == 0
    assert contents(site) == contents(stacked / "before")


@pytest.fixture
def patched_by_default(release):
    """vLLM 0.31.0, with what the first release of patcher wrote into it by default."""
    site, stored = release("0.31.0"), FIXTURE / "default-patches"
    shutil.copytree(stored / "_patcher", site / "vllm" / "_patcher")
    for path, changes in json.loads((stored / "changes.json").read_text()).items():
        lines = (site / path).read_bytes().decode().splitlines(keepends=True)
        for change in reversed(changes):
            lines[change["start"] : change["stop"]] = change["lines"]
        (site / path).write_bytes("".join(lines).encode())
    return site


def test_the_default_patches_of_format_1_revert(cli, patched_by_default, release):
    assert cli("revert", "--target", patched_by_default).code == 0
    assert contents(patched_by_default) == contents(release("0.31.0"))


def test_the_default_patches_of_format_1_are_brought_up_to_date(cli, patched_by_default, release):
    fresh = release("0.31.0")
    for site in (patched_by_default, fresh):
        assert cli("apply", "--target", site).code == 0
    assert without_markers(patched_by_default / "vllm") == without_markers(fresh / "vllm")
    assert cli("revert", "--target", patched_by_default).code == 0
    assert contents(patched_by_default) == contents(release("0.31.0"))


@pytest.mark.parametrize("name", ["sizes_backup.py", "mine.py"])
def test_a_copy_with_markers_of_format_1_is_left_alone(cli, tmp_path, name):
    site = shutil.copytree(FIXTURE / "after", tmp_path / "site")
    copy = shutil.copy(site / "vllm/sizes.py", site / "vllm" / name)
    assert cli("revert", "--config", FIXTURE / "patcher.toml", "--target", site).code == 0
    assert copy.read_bytes() == (FIXTURE / "after/vllm/sizes.py").read_bytes()
    assert (site / "vllm/sizes.py").read_bytes() == (FIXTURE / "before/vllm/sizes.py").read_bytes()


def test_such_a_copy_is_known_by_its_name_where_the_patches_are_lost(cli, tmp_path):
    site = shutil.copytree(FIXTURE / "after", tmp_path / "site")
    copy = shutil.copy(site / "vllm/sizes.py", site / "vllm/sizes_backup.py")
    assert cli("revert", "--target", site).code == 0
    assert copy.read_bytes() == (FIXTURE / "after/vllm/sizes.py").read_bytes()
