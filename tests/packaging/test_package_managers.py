"""A patched vLLM under real pip, and under real uv in each link mode."""

import os
import zipfile

import pytest

from tests.packaging.tools import call, pip, uv_pip
from tests.targets.running import IMPORT, PATCHED, UNPATCHED, Commands
from tests.targets.trees import SOURCES, distribution, empty_venv, lay_out, site_of, snapshot

pytestmark = pytest.mark.packaging

LINK_MODES = ["hardlink", "symlink", "copy", "clone"]


@pytest.fixture(params=["pip", *LINK_MODES])
def manager(request, tmp_path, monkeypatch):
    if request.param == "pip":
        return pip
    monkeypatch.setenv("UV_LINK_MODE", request.param)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    return uv_pip


def small_wheel(folder, version):
    wheel = folder / f"vllm-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in distribution(version=version).items():
            archive.writestr(path, text)
    return wheel


def installed(manager, environment, *what):
    # pip removes a site folder that it has emptied.
    lay_out(empty_venv(environment), {"neighbour.py": ""})
    manager(environment, "install", *what)
    return environment


def imported(environment):
    """Also writes bytecode, as a server would."""
    return call(environment / "bin/python", "-c", IMPORT).strip()


def contents(folder):
    return {path: entry[0] for path, entry in snapshot(folder, bytecode=False).items()}


@pytest.mark.parametrize(
    "step", ["uninstall", "reinstall", pytest.param("upgrade", marks=pytest.mark.sample)]
)
def test_the_manager_leaves_nothing_of_ours(cli, manager, tmp_path, step):
    wheel = small_wheel(tmp_path, "0.31.0")
    patched, control = (installed(manager, tmp_path / name, wheel) for name in ("patched", "plain"))
    commands = Commands.on(patched, tmp_path)
    assert cli(*commands.apply).code == 0
    assert (imported(patched), imported(control)) == (PATCHED, UNPATCHED)

    arguments = {
        "uninstall": ["uninstall", "vllm", *(["--yes"] if manager is pip else [])],
        "reinstall": ["install", "--force-reinstall", wheel],
        "upgrade": ["install", small_wheel(tmp_path, "0.32.0")],
    }[step]
    for environment in patched, control:
        manager(environment, *arguments)
    assert contents(site_of(patched)).keys() == contents(site_of(control)).keys()

    result = cli(*commands.check_applied)
    if step == "uninstall":
        assert (result.code, os.listdir(site_of(patched))) == (2, ["neighbour.py"])
        assert "No vLLM" in result.err
    else:
        assert (result.code, imported(patched)) == (1, UNPATCHED)
        assert result.out.count("pending") >= 2
        assert cli(*commands.apply).code == 0
        assert imported(patched) == PATCHED


@pytest.mark.parametrize("manager", LINK_MODES, indirect=True)
def test_uvs_cache_and_other_venvs_keep_their_bytes(cli, manager, tmp_path, request):
    wheel = small_wheel(tmp_path, "0.31.0")
    patched, other = (installed(manager, tmp_path / name, wheel) for name in ("patched", "other"))
    linked = (site_of(patched) / "vllm/core.py").samefile(site_of(other) / "vllm/core.py")
    assert linked or request.node.callspec.params["manager"] in ("copy", "clone")
    cache, before = snapshot(tmp_path / "uv-cache"), snapshot(site_of(patched))
    commands = Commands.on(patched, tmp_path)

    assert cli(*commands.apply).code == 0
    assert (imported(patched), imported(other)) == (PATCHED, UNPATCHED)
    assert snapshot(tmp_path / "uv-cache") == cache
    assert imported(installed(manager, tmp_path / "later", wheel)) == UNPATCHED

    assert cli(*commands.revert).code == 0
    assert snapshot(site_of(patched), bytecode=False) == before


PYPROJECT = """
[build-system]
requires = ["setuptools>=64"]
[project]
name = "vllm"
version = "0.1.dev1"
[tool.setuptools]
"""


@pytest.mark.parametrize("manager", [pip, uv_pip])
@pytest.mark.parametrize(
    ("root", "setting", "mechanism"),
    [
        (".", 'packages = ["vllm", "vllm.worker"]', "__editable___*_finder.py"),
        ("src", 'package-dir = { "" = "src" }', "__editable__.*.pth"),
    ],
    ids=["finder", "pth"],
)
def test_an_editable_install_is_patched_in_its_source_tree(
    cli, manager, tmp_path, root, setting, mechanism
):
    checkout = lay_out(tmp_path / "checkout", {"pyproject.toml": PYPROJECT + setting})
    lay_out(checkout / root, SOURCES)
    environment = installed(manager, tmp_path / "venv", "--editable", checkout)
    assert list(site_of(environment).glob(mechanism))
    before = contents(checkout), contents(site_of(environment))

    for target in environment, environment / "bin/python":
        commands = Commands.on(target, tmp_path)
        assert f"vllm 0.1.dev1 at {checkout / root / 'vllm'}" in cli(*commands.apply).out
        assert imported(environment) == PATCHED
        assert cli(*commands.revert).code == 0
        assert (contents(checkout), contents(site_of(environment))) == before
