"""Where patches are found, and what is never passed over in silence."""

from difflib import unified_diff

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
    [
        "fix.py",
        "fix.sh",
        "fix.patch.1",
        "fix.mbox",
        "series.txt",
        "fix.PATCH",
        "fix.diff.txt",
        "patch.toml",
        "p/Patch.TOML",
        "p/a/b.diff",
    ],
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


def diff(old, new, file="vllm/m.py"):
    return "".join(unified_diff(old.splitlines(True), new.splitlines(True), file, file))


FIRST, ON_TOP = diff("a = 1\n", "a = 2\n"), diff("a = 2\n", "a = 2\nb = 1\n")
APART = diff("a = 2\ny = 1\n", "a = 2\ny = 2\n")


def users(home, *patch_dirs):
    """Return what each of the user's patches follows, with `?` after the ID of an opt-in one."""
    patches = discover(home, patch_dirs).patches.values()
    return {p.id + "?" * p.opt_in: set(p.follows) for p in patches if not p.built_in}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_series_gives_the_order_and_leaves_out_what_it_does_not_list(tmp_path, end):
    series = ["# Ours", "z.patch -p1", "", "sub/apart.txt  # why", "a.diff", "# off.patch"]
    files = {"z.patch": FIRST, "a.diff": ON_TOP, "sub/apart.txt": APART, "off.patch": APART}
    write(tmp_path / "patches", files | {"broken.diff": "", "series": end.join(series).encode()})
    assert users(tmp_path) == {"z": set(), "a": {"z"}, "apart.txt": set(), "off?": set()}
    assert discover(tmp_path).not_in_series == ["off"]


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ("fix.path", "series:1: there is no file 'fix.path' .* Did you mean `fix.patch`"),
        ("", "series is empty"),
        ("fix.patch -R", "series:1: `-R` is not supported"),
        ("fix.patch\nfix.patch", "series:2: fix.patch is listed twice"),
    ],
)
def test_a_bad_series(tmp_path, series, message):
    write(tmp_path / "patches", {"fix.patch": FIRST, "series": series})
    with pytest.raises(CannotRun, match=message):
        discover(tmp_path)


def test_numbered_diffs_stack_where_they_build_on_one_another(tmp_path):
    files = {"9-a.patch": FIRST, "10-b.patch": ON_TOP, "11-c.patch": APART}
    letter = {"0000-cover-letter.patch": "Subject: [PATCH v2 0/3] Fixes\n"}
    write(tmp_path / "patches", files | letter)
    assert users(tmp_path) == {"9-a": set(), "10-b": {"9-a"}, "11-c": set()}


def test_a_diff_is_known_by_its_text_unless_its_name_switches_it_off(tmp_path):
    write(tmp_path / "patches", {"a.patch.disabled": FIRST, "README.md": FIRST, "LICENSE": "MIT"})
    assert users(tmp_path) == {}
    write(tmp_path / "patches", {"download": FIRST})
    with pytest.raises(CannotRun, match="download looks meant as a patch"):
        discover(tmp_path)


@pytest.mark.parametrize("link", ["patches", "patches/two", "patches/series"])
def test_a_dangling_link_is_refused(tmp_path, link):
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to("../shared")
    with pytest.raises(CannotRun, match="which is not there"):
        discover(tmp_path)


def test_one_of_several_folders_under_patches_can_be_chosen(tmp_path):
    write(tmp_path / "patches/vllm", {"v1/old.patch": FIRST, "v2/new.patch": FIRST})
    assert users(tmp_path, tmp_path / "patches/vllm/v2") == {"new": set()}


def test_what_a_user_puts_among_a_clones_built_in_patches_is_read(tmp_path):
    write(tmp_path, {"patcher/registry/discovery.py": "", "patches/mine.diff": FIRST})
    write_patch(tmp_path / "patches", "memory-cap", EDIT)
    assert users(tmp_path) == {"mine": set()}


def test_another_main_package_has_no_built_in_patches(tmp_path):
    assert discover(tmp_path, package="sglang").patches == {}
