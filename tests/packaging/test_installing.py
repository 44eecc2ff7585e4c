"""Install patcher as users do, and run its main job on a real release."""

import os
import shutil
import sys
import zipfile

import pytest

from tests.packaging.tools import PIP, UV, call, pip, uv_pip
from tests.targets.running import IMPORT, PATCHED, Commands
from tests.targets.trees import distribution, empty_venv, identities, lay_out, snapshot

pytestmark = pytest.mark.packaging


@pytest.fixture(scope="session")
def git_url(project, tmp_path_factory):
    repository = shutil.copytree(project, tmp_path_factory.mktemp("git") / "patcher")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Ship"]:
        call(*git, *step)
    return f"git+{repository.as_uri()}"


def path_of(environment):
    """PATH, as the environment's `activate` sets it."""
    return f"{environment / 'bin'}:{os.defpath}"


def with_pip(source, server, _tools):
    pip(server, "install", source)
    return server / "bin/patcher"


def with_uv_tool(source, _server, tools):
    folders = {"UV_TOOL_DIR": tools, "UV_TOOL_BIN_DIR": tools / "bin"}
    call(*UV, "tool", "install", "--python", sys.executable, source, **folders)
    return tools / "bin/patcher"


def with_pipx(source, _server, tools):
    folders = {"PIPX_HOME": tools, "PIPX_BIN_DIR": tools / "bin", "PIPX_MAN_DIR": tools / "man"}
    call(sys.executable, "-m", "pipx", "install", source, **folders)
    return tools / "bin/patcher"


def assert_the_main_job(patcher, server, site):
    def run(*arguments, expect=0):
        return call(patcher, *arguments, expect=expect, PATH=path_of(server))

    def vllm(look):
        return [look(folder) for folder in sorted(site.glob("vllm*"))]

    before = vllm(lambda folder: snapshot(folder, bytecode=False))
    run("check", "--applied", expect=1)
    assert f"vllm 0.31.0 at {site / 'vllm'}" in run("apply")
    assert "patcher:begin memory-cap" in (site / "vllm/v1/worker/gpu_worker.py").read_text()
    patched = vllm(identities)
    assert "RECORD" not in run("check", "--applied")
    run("apply")
    assert vllm(identities) == patched
    run("revert")
    assert vllm(lambda folder: snapshot(folder, bytecode=False)) == before


def test_pip_installs_the_project_beside_the_real_wheel(project, tmp_path):
    server = tmp_path / "server"
    site = empty_venv(server)
    pip(server, "install", "--no-deps", "--only-binary=:all:", "vllm==0.31.0")
    patcher = with_pip(shutil.copytree(project, tmp_path / "project"), server, None)
    assert_the_main_job(patcher, server, site)
    assert not (site / "vllm/_patcher").exists()
    shutil.rmtree(server)  # a gigabyte, which pytest would keep


@pytest.mark.parametrize("source", ["wheel", "git_url"])
@pytest.mark.parametrize("installer", [with_pip, with_uv_tool, with_pipx])
def test_every_installer_gives_a_patcher_that_works(installer, source, release, tmp_path, request):
    server = tmp_path / "server"
    site = empty_venv(server)
    shutil.copytree(release("0.31.0"), site, dirs_exist_ok=True)
    patcher = installer(request.getfixturevalue(source), server, tmp_path / "tools")
    assert_the_main_job(patcher, server, site)


@pytest.mark.sample
def test_a_patched_vllm_runs_after_patcher_is_uninstalled(wheel, tmp_path):
    server = tmp_path / "server"
    lay_out(empty_venv(server), distribution())
    uv_pip(server, "install", wheel)
    call(server / "bin/patcher", *Commands.on(server, tmp_path).apply)
    uv_pip(server, "uninstall", "vllm-patcher")
    assert "No module named" in call(server / "bin/python", "-c", "import patcher", expect=1)
    assert call(server / "bin/python", "-c", IMPORT).strip() == PATCHED


@pytest.mark.sample
def test_a_wheel_holds_the_built_in_patches_as_they_are_now(project, tmp_path):
    source = shutil.copytree(project, tmp_path / "source")
    added = {"patch.toml": "", "chat.jinja": "", "configs/a.json": "", "__pycache__/a.pyc": ""}
    lay_out(source / "patches/added", added)
    lay_out(source / "build/lib/patcher/_patches/removed", {"patch.toml": ""})
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = [name.removeprefix("patcher/_patches/") for name in wheel.namelist()]
    ours = {name for name in names if name.startswith(("added/", "removed/"))}
    assert ours == {"added/patch.toml", "added/chat.jinja", "added/configs/a.json"}


@pytest.mark.sample
def test_uvx_runs_patcher_by_the_name_of_its_distribution(wheel):
    uvx = [*UV, "tool", "run", "--python", sys.executable, "--from", wheel]
    assert "memory-cap" in call(*uvx, "vllm-patcher", "list")


def resolved(tmp_path, requirement, *options):
    """The `name==version` pins that an install would have. Only metadata is downloaded."""
    lay_out(tmp_path, {"wanted.in": str(requirement)})
    quietly = ["--quiet", "--no-header", "--no-annotate", "--only-binary", ":all:"]
    output = call(
        *UV, "pip", "compile", "wanted.in", "--python", sys.executable, *quietly, *options
    )
    return {line.split("==")[0]: line for line in output.splitlines() if "==" in line}


@pytest.mark.parametrize(
    ("vllm", "options"),
    [("vllm==0.11.0", ["--exclude-newer", "2025-10-10"]), ("vllm==0.11.0", []), ("vllm", [])],
    ids=["oldest-as-released", "oldest-today", "newest"],
)
def test_beside_vllms_dependencies_nothing_is_upgraded(wheel, release, tmp_path, vllm, options):
    theirs = resolved(tmp_path, vllm, *options)
    lay_out(tmp_path, {"theirs.txt": "\n".join(theirs.values())})
    # With every version of vLLM's held fast, this resolves only if nothing has to move.
    ours = resolved(tmp_path, wheel, "--constraint", "theirs.txt")

    shared = {theirs[name] for name in ours.keys() & theirs.keys()}
    assert theirs["pydantic"] in shared
    server = tmp_path / "server"
    empty_venv(server)
    uv_pip(server, "install", "--no-deps", *shared)
    before = set(pip(server, "freeze").split())
    patcher = with_pip(wheel, server, None)
    assert before <= set(pip(server, "freeze").split())
    call(patcher, "apply", "--target", release("0.31.0"))
