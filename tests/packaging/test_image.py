"""Build `examples/Dockerfile` with buildah, on a Debian base with a real release's sources."""

import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.packaging.tools import call
from tests.targets.trees import identities

pytestmark = pytest.mark.image

SEED_SITE = "vllm/v1/worker/gpu/model_states/mamba_hybrid.py"


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    """A root file system with Python and pip, which trusts the certificates that this host does."""
    for tool in "buildah", "debootstrap":
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a builder needs a mount namespace, and none can be made here")
    root = tmp_path_factory.mktemp("debian")
    call("debootstrap", "--variant=minbase", "--include=python3-pip", "bookworm", root)
    if certificates := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
        shutil.copy(certificates, root / "etc/ssl/certs/ca-certificates.crt")
    yield root
    shutil.rmtree(root)


@pytest.fixture
def buildah(tmp_path):
    storage = tmp_path / "storage"
    options = ["--storage-driver", "vfs", "--root", storage, "--runroot", tmp_path / "run"]
    yield lambda *arguments, **expected: call("buildah", *options, *arguments, **expected).strip()
    shutil.rmtree(storage, ignore_errors=True)


@pytest.fixture
def site(debian):
    """Where the official image has vLLM."""
    return next(debian.glob("usr/local/lib/python3*")).relative_to(debian) / "dist-packages"


@pytest.fixture
def build(buildah, debian, site, project):
    def build_on(vllm, **expected):
        base = buildah("from", "--name", "base", "scratch")
        buildah("copy", base, debian, "/")
        buildah("copy", base, vllm, f"/{site}")
        if index := os.environ.get("PIP_INDEX_URL"):
            buildah("config", "--env", f"PIP_INDEX_URL={index}", base)
        buildah("commit", "--quiet", base, "localhost/base")
        options = ["--isolation", "chroot", "--pull-never", "--build-arg", "BASE=localhost/base"]
        recipe = ["--file", project / "examples/Dockerfile", "--tag", "localhost/patched", project]
        return buildah("build", *options, *recipe, **expected)

    return build_on


def test_the_image_has_the_patches_and_nothing_else_new(cli, build, buildah, site, release):
    assert "applied  mamba-seed-fix" in build(release("0.31.0"))
    base = Path(buildah("mount", "base"))
    image = Path(buildah("mount", buildah("from", "--pull-never", "localhost/patched")))
    assert cli("check", "--applied", "--target", image / site).code == 0

    def files(root):
        return {file.relative_to(root) for file in identities(root) if file.is_file()}

    builders_own = {Path("etc/hosts"), Path("etc/resolv.conf"), Path("run/.containerenv")}
    added = files(image) - files(base) - builders_own
    assert added
    assert [file for file in added if site / "vllm/_patcher" not in file.parents] == []


def test_the_build_fails_with_a_readable_log_when_an_anchor_has_moved(build, release):
    vllm = release("0.31.0")
    source = (vllm / SEED_SITE).read_text()
    (vllm / SEED_SITE).write_text(source.replace(".num_computed_tokens", ".num_cached_tokens"))
    log = build(vllm, expect=1)
    assert "drifted  mamba-seed-fix" in log
    assert SEED_SITE in log
    assert "Nothing was written" in log
    assert "\x1b" not in log
    assert "Traceback" not in log
