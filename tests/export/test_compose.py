"""The entry point of `examples/compose`, on a real release in a Python without patcher."""

import subprocess

import yaml

from patcher.registry.config import load_config
from tests.files import ROOT
from tests.targets.trees import empty_venv, lay_out

EXAMPLE = ROOT / "examples/compose"
SERVICE = yaml.safe_load((EXAMPLE / "compose.yaml").read_text())["services"]["vllm"]


def test_the_pin_is_the_services_image():
    assert load_config(EXAMPLE / "patcher.toml", {}).pin == f"docker://{SERVICE['image']}"


def test_the_server_starts_patched_or_not_at_all(cli, release, tmp_path):
    version = SERVICE["image"].rpartition(":v")[2]
    lay_out(tmp_path, {"patcher.toml": f'format = 1\npin = "vllm=={version}"\n'})
    assert cli("export", "patch_vllm.py").code == 0
    site = empty_venv(tmp_path / "venv")
    for entry in release(version).iterdir():
        entry.rename(site / entry.name)
    lay_out(tmp_path, {"venv/bin/vllm": '#!/bin/sh\necho "$@"\n'})
    (tmp_path / "venv/bin/vllm").chmod(0o755)

    def up():
        # Compose reads `$$` as `$`.
        words = [word.replace("$$", "$").replace(" /", " ./") for word in SERVICE["entrypoint"]]
        environ = {"PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin"}
        ran = subprocess.run([*words, "MODEL"], env=environ, stdout=subprocess.PIPE, text=True)
        return ran.returncode, ran.stdout

    assert up() == (0, "serve MODEL\n")
    assert cli("check", "--applied", "--target", site).code == 0
    lay_out(site, {"vllm/config/cache.py": ""})
    assert up() == (1, "")
