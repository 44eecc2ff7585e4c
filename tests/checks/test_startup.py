"""A `.pth` file lies where Python reads it."""

import pytest

from tests.memory import patch_text


@pytest.mark.parametrize(
    ("folder", "is_installed", "state", "objects"),
    [
        ("site-packages", True, "applied", False),
        ("dist-packages", False, "applied", False),
        ("pip-target", True, "unsure", True),
        ("checkout", False, "drifted", True),
    ],
)
def test_where_a_pth_file_may_go(folder, is_installed, state, objects, cli, tmp_path):
    files = {
        f"{folder}/vllm/__init__.py": "",
        "patches/p/hook.pth": "import sys\n",
        "patches/p/patch.toml": patch_text(file=[{"path": "hook.pth", "source": "hook.pth"}]),
    }
    if is_installed:
        files[f"{folder}/vllm-0.31.0.dist-info/METADATA"] = "Version: 0.31.0\n"
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    ran = cli("apply", "p", "--target", tmp_path / folder, "--json")
    assert ran.states == {"p": state}
    assert ("does not read hook.pth outside a site-packages folder" in ran.out) == objects
    assert (tmp_path / folder / "hook.pth").exists() == (state == "applied")
