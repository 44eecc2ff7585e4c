"""Where patches are found, and what is never passed over in silence."""

import pytest

from patcher.errors import CannotRun
from patcher.registry.discovery import discover
from tests.files import ROOT, write, write_patch

EDIT = {"find": "a = 1", "replace": "a = 2"}


def test_a_users_patch_joins_or_replaces_the_built_in_ones(tmp_path):
    write_patch(tmp_path / "patches", "mine", EDIT, precedes=["mamba-seed-fix"])
    write_patch(tmp_path / "more", "memory-cap", EDIT)
    write(tmp_path / "patches", {"README.md": "", ".hidden.py": "", "notes/todo.md": ""})
    registry = discover(tmp_path, [tmp_path / "more", tmp_path / "patches"])
    assert registry.folders == (tmp_path / "patches", tmp_path / "more")
    assert registry.replaced == {"memory-cap"}
    assert not registry.get("memory-cap").built_in
    assert registry.get("mamba-seed-fix").follows == {"mine"}


def test_the_built_in_folder_is_never_the_users():
    registry = discover(ROOT, [ROOT / "patches"])
    assert (registry.folders, registry.replaced) == ((), frozenset())


@pytest.mark.parametrize(
    "stray",
    ["fix.py", "fix.sh", "fix.PATCH", "fix.diff.txt", "patch.toml", "p/Patch.TOML", "p/a/b.diff"],
)
def test_a_stray_file_is_named(tmp_path, stray):
    write(tmp_path / "patches", {stray: ""})
    with pytest.raises(CannotRun, match=stray):
        discover(tmp_path)


def test_one_id_in_two_folders_is_refused(tmp_path):
    for folder in ("patches", "more"):
        write_patch(tmp_path / folder, "mine", EDIT)
    with pytest.raises(CannotRun, match="same ID"):
        discover(tmp_path, [tmp_path / "more"])


def test_an_order_must_name_a_patch(tmp_path):
    write_patch(tmp_path / "patches", "mine", EDIT, follows=["memory-cop"])
    with pytest.raises(CannotRun, match="Did you mean `memory-cap`"):
        discover(tmp_path)
