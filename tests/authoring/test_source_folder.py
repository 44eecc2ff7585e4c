"""A target's sources with some patches, in a folder."""

import pytest

from patcher.authoring.source_folder import patched_files, write_metadata, write_sources
from patcher.errors import PatchFailed
from patcher.registry.discovery import discover
from patcher.targets.kinds import open_target
from patcher.targets.target import TargetOptions
from tests.files import contents, write, write_patch

INSTALL = {
    "vllm/__init__.py": "",
    "vllm/m.py": "A = 1\n\n\nB = 2\n",
    "vllm/chat.jinja": "hello\n",
    "vllm/_C.so": b"\0\1",
    "vllm-0.31.0.dist-info/METADATA": "Name: vllm\nVersion: 0.31.0\n",
}


@pytest.fixture
def patches(tmp_path, cli):
    """Three patches, of which `a` is in place in `site`, and `lost` does not fit."""
    write(tmp_path / "site", INSTALL)
    for name, old, new in [("a", "A = 1", "A = 10"), ("b", "B = 2", "B = 20"), ("lost", "C", "D")]:
        write_patch(tmp_path / "patches", name, {"find": old, "replace": new})
    assert cli("apply", "a", "--target", "site").code == 0
    return discover(tmp_path, (), "vllm").patches


@pytest.fixture
def target(patches):
    return open_target("site", TargetOptions("vllm"))


def test_the_folder_has_copies_with_the_chosen_patches_alone(tmp_path, patches, target):
    write_sources(target, patched_files(target, [patches["b"]]), tmp_path / "out")
    assert contents(tmp_path / "out/vllm") == {
        "__init__.py": b"",
        "m.py": b"A = 1\n\n\nB = 20\n",
        "chat.jinja": b"hello\n",
    }
    for file in (tmp_path / "out/vllm").iterdir():
        assert not file.is_symlink()
        assert file.stat().st_nlink == 1


def test_a_folder_of_links_has_the_compiled_parts(tmp_path, target):
    write_sources(target, patched_files(target, []), tmp_path / "out", link=True)
    assert (tmp_path / "out/vllm/_C.so").samefile(tmp_path / "site/vllm/_C.so")
    assert (tmp_path / "out/vllm/m.py").read_text() == INSTALL["vllm/m.py"]
    assert "patcher:begin" in (tmp_path / "site/vllm/m.py").read_text()


def test_a_patch_that_does_not_fit_is_not_left_out_in_silence(patches, target):
    with pytest.raises(PatchFailed, match="lost is drifted"):
        patched_files(target, [patches["lost"]])


def test_the_folder_can_be_given_the_targets_version(tmp_path, target):
    write_sources(target, {}, tmp_path / "out")
    write_metadata(target, tmp_path / "out")
    assert open_target("out", TargetOptions("vllm")).version("vllm") == "0.31.0"
