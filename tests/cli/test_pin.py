"""`pin` names the target of `check`, and `patch_dirs` the folders of patches."""

import pytest

from patcher.registry.config import load_config
from tests.files import write_patch

EDIT = {"file": "vllm/m.py", "find": "X = 1", "replace": "X = 2"}


def install(folder, version, source="X = 1\n"):
    (folder / "vllm").mkdir(parents=True)
    (folder / "vllm/__init__.py").touch()
    (folder / "vllm/m.py").write_text(source)
    record = folder / f"vllm-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: vllm\nVersion: {version}\n")
    (record / "RECORD").write_text("vllm/__init__.py,,\n")
    return folder


def configure(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "patcher.toml").write_text(f"format = 1\n{text}\n")
    write_patch(folder / "patches", "fix", EDIT)
    return folder / "patcher.toml"


def test_check_takes_the_pin_where_no_target_is_given(cli, tmp_path):
    config = configure(tmp_path / "recipe", 'pin = "base"')
    install(tmp_path / "recipe/base", "0.31.0")
    other = install(tmp_path / "other", "0.32.0", "X = 3\n")
    assert cli("check", "fix", "--config", config, "--json").json["target"]["version"] == "0.31.0"
    assert cli("check", "fix", "--config", config, "--target", other).code == 1


@pytest.mark.parametrize("command", [["apply"], ["check", "--applied"], ["revert"]])
def test_commands_on_the_install_warn_of_another_release(cli, tmp_path, command):
    configure(tmp_path, 'pin = "vllm==0.31.0"')
    site = install(tmp_path / "site", "0.32.0")
    cli("apply", "fix", "--target", site)
    ran = cli(*command, "fix", "--target", site)
    assert ran.code == 0
    assert "The pin is vllm==0.31.0" in ran.err


@pytest.mark.parametrize(
    "pin", ["vllm==0.31.0", "vllm>=0.31", "dist/vllm-0.31.0+cu130-cp38-abi3-any.whl", "Dockerfile"]
)
def test_a_build_of_the_pinned_release_gets_no_warning(cli, tmp_path, pin):
    configure(tmp_path, f'pin = "{pin}"')
    ran = cli("apply", "fix", "--target", install(tmp_path / "site", "0.31.0+cu130"))
    assert (ran.code, ran.err) == (0, "")


def test_a_strict_run_on_another_release_writes_nothing(cli, tmp_path):
    configure(tmp_path, 'pin = "vllm-0.31.0-cp38-abi3-any.whl"')
    site = install(tmp_path / "site", "dev")
    assert cli("apply", "fix", "--strict", "--target", site).code == 1
    assert (site / "vllm/m.py").read_text() == "X = 1\n"


def test_apply_takes_the_install_and_names_it_in_its_advice(cli, tmp_path, monkeypatch):
    configure(tmp_path, 'pin = "base"')
    install(tmp_path / "base", "0.31.0")
    site = install(tmp_path / "site", "0.31.0", "X = 3\n")
    diff = "--- a/vllm/m.py\n+++ b/vllm/m.py\n@@ -1 +1 @@\n-X = 1\n+X = 2\n"
    (tmp_path / "patches/drifted.diff").write_text(diff)
    monkeypatch.syspath_prepend(site)
    ran = cli("apply", "drifted")
    assert ran.code == 1
    assert f"--target {site}/vllm" in ran.out


@pytest.mark.parametrize(
    ("pin", "expected"),
    [
        ("vllm==0.31.0", "vllm==0.31.0"),
        ("docker://example.org/vllm:1", "docker://example.org/vllm:1"),
        ("Dockerfile#/opt/venv", "{}/Dockerfile#/opt/venv"),
        ("oci-archive:base.tar", "oci-archive:{}/base.tar"),
        ("/opt/venv", "/opt/venv"),
    ],
)
def test_a_path_in_a_pin_starts_at_the_configuration(tmp_path, pin, expected):
    config = load_config(configure(tmp_path, f'pin = "{pin}"'), {})
    assert config.pin == expected.format(tmp_path)


def test_patch_dirs_start_at_the_configuration(cli, tmp_path):
    config = configure(tmp_path / "recipe", 'patch_dirs = ["../shared"]')
    assert "patch_dirs: there is no folder" in cli("list", "--config", config).err
    write_patch(tmp_path / "shared", "common", EDIT)
    ran = cli("check", "common", "--config", config, "--target", install(tmp_path / "s", "0.31.0"))
    assert ran.code == 0
