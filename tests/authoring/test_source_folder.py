"""A target's sources with some patches, in a folder."""

import pytest

from patcher.authoring.source_folder import write_metadata, write_sources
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
def target(tmp_path, cli):
    """An install that has a patch in place."""
    write(tmp_path / "site", INSTALL)
    write_patch(tmp_path / "patches", "a", {"find": "A = 1", "replace": "A = 10"})
    assert cli("apply", "a", "--target", "site").code == 0
    return open_target("site", TargetOptions("vllm"))


def test_the_folder_has_copies_with_the_given_files_in_their_place(tmp_path, target):
    write_sources(target, {"vllm/m.py": b"A = 1\n\n\nB = 20\n"}, tmp_path / "out")
    assert contents(tmp_path / "out/vllm") == {
        "__init__.py": b"",
        "m.py": b"A = 1\n\n\nB = 20\n",
        "chat.jinja": b"hello\n",
    }
    for file in (tmp_path / "out/vllm").iterdir():
        assert not file.is_symlink()
        assert file.stat().st_nlink == 1


def test_a_folder_of_links_has_the_compiled_parts(tmp_path, target):
    unpatched = {"vllm/m.py": INSTALL["vllm/m.py"].encode()}
    write_sources(target, unpatched, tmp_path / "out", link=True)
    assert (tmp_path / "out/vllm/_C.so").samefile(tmp_path / "site/vllm/_C.so")
    assert (tmp_path / "out/vllm/m.py").read_text() == INSTALL["vllm/m.py"]
    assert "patcher:begin" in (tmp_path / "site/vllm/m.py").read_text()


def test_the_folder_can_be_given_the_targets_version(tmp_path, target):
    write_sources(target, {}, tmp_path / "out")
    write_metadata(target, tmp_path / "out")
    assert open_target("out", TargetOptions("vllm")).version("vllm") == "0.31.0"
