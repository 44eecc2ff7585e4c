"""`check` on a Dockerfile, against what buildah, pip, uv and `apply` really make of it.

The base image holds only a venv with a small vLLM. Its shell and its Python are this machine's,
which are mounted into each step.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.files import ROOT
from tests.packaging.tools import call
from tests.targets.releases.fixtures import home, index
from tests.targets.releases.wheels import zipped
from tests.targets.trees import lay_out

__all__ = ["home", "index"]

pytestmark = pytest.mark.image

SITE = f"/opt/venv/lib/python3.{sys.version_info.minor}/site-packages"
MOUNTED = sorted({"/usr", sys.base_prefix, sys.prefix, str(ROOT)})
FITS, MOVED = "LIMIT = 1\n", "BOUND = 1\n"
RELEASES = {"1.0": FITS, "2.0": MOVED, "3.0": FITS}
CONTEXT = {
    "patches/p.diff": "--- a/vllm/core.py\n+++ b/vllm/core.py\n@@ -1 +1 @@\n"
    "-LIMIT = 1\n+LIMIT = 2\n",
    "fits/core.py": FITS,
    "moved/core.py": MOVED,
    "ignored/core.py": MOVED,
    "ignored/note.txt": "",
    ".dockerignore": "ignored/*.py\n",
    "fork/vllm/__init__.py": "",
    "fork/vllm/core.py": MOVED,
    "requirements.txt": "vllm==2.0\n",
    "mods.sh": f"sed -i s/LIMIT/BOUND/ {SITE}/vllm/core.py\n",
}
APPLY = "RUN --mount=type=bind,target=/recipe,rw cd /recipe && patcher apply p"

# Each shape has whether the built image serves the fix, and whether `check` has a doubt instead.
SHAPES = {
    "the base alone": ("APPLY", True, False),
    "a copy that breaks the fit": ("COPY moved/core.py SITE/vllm/\nAPPLY", False, False),
    "a copy that restores the fit": (
        "ARG V=2.0\nRUN pip install vllm==$V\nWORKDIR SITE\nCOPY fits vllm\nAPPLY",
        True,
        False,
    ),
    "an ignored file": ("COPY ignored SITE/vllm\nAPPLY", True, False),
    "requirements": ("COPY *.txt /\nRUN pip install -r requirements.txt\nAPPLY", False, False),
    "a constraint in a variable": (
        "COPY *.txt /\nRUN PIP_CONSTRAINT=/requirements.txt pip install vllm\nAPPLY",
        False,
        False,
    ),
    "a requirement that is met": ("RUN pip install 'vllm>=1'\nAPPLY", True, False),
    "uv and a branch": (
        "ARG NEW=1\n"
        'RUN if [ -n "$NEW" ]; then uv pip install --python /opt/venv vllm==2.0; fi\nAPPLY',
        False,
        False,
    ),
    "a wheel": ("COPY vllm-2*.whl /w/\nRUN pip install /w/*.whl\nAPPLY", False, False),
    "a wheel that pip passes over": (
        "COPY moved/core.py SITE/vllm/\nRUN --mount=target=/c pip install /c/vllm-1.0-*.whl\nAPPLY",
        False,
        False,
    ),
    "a wheel that uv reinstalls": (
        "COPY moved/core.py SITE/vllm/\n"
        "RUN --mount=target=/c uv pip install -p /opt/venv /c/vllm-1.0-*.whl\nAPPLY",
        True,
        False,
    ),
    "a venv from another stage": (
        "RUN uv venv /v && uv pip install -p /v vllm==3.0\n"
        "FROM $BASE\nRUN rm -r /opt/venv\nCOPY --from=0 /v /v\nENV PATH=/v/bin:$PATH\nAPPLY",
        True,
        False,
    ),
    "a fork on PYTHONPATH": ("COPY fork /fork\nENV PYTHONPATH=/fork\nAPPLY", False, False),
    "cp through a link": (
        "COPY moved /m\nRUN ln -s SITE /s && cd /s && cp /m/* vllm\nAPPLY",
        False,
        False,
    ),
    "a here-document": ("COPY <<EOF SITE/vllm/core.py\nBOUND = 1\nEOF\nAPPLY", False, False),
    "a script in a here-document": (
        "ARG V=v2.0\nENV V=${V#v}\nRUN <<EOF\nset -e\npip install vllm==$V\nEOF\nAPPLY",
        False,
        False,
    ),
    "a script": ("COPY mods.sh /\nRUN sh /mods.sh\nAPPLY", False, True),
    "a fork that a .pth file puts first": (
        "COPY fork /fork\nRUN echo 'import sys; sys.path.insert(0, \"/fork\")' > SITE/a.pth\nAPPLY",
        False,
        True,
    ),
    "a release after the patches": ("APPLY\nFROM first\nRUN pip install vllm==3.0", False, True),
    "a copy after the patches": ("APPLY\nCOPY fits SITE/vllm", False, True),
}

SAMPLE = ("the base alone", "a copy that breaks the fit")


def wheel_of(version):
    info = f"vllm-{version}.dist-info"
    files = {
        "vllm/__init__.py": "",
        "vllm/core.py": RELEASES[version],
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return f"vllm-{version}-py3-none-any.whl", zipped(files)


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    if not shutil.which("buildah") or os.geteuid() != 0:
        pytest.skip("this needs buildah, and root")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a builder needs a mount namespace, and none can be made here")
    folder = tmp_path_factory.mktemp("buildah")
    yield ["buildah", "--storage-driver", "vfs", "--root", folder, "--runroot", folder / "run"]
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def base(buildah, tmp_path_factory):
    """The base image, by a name that both buildah and patcher take."""
    root = tmp_path_factory.mktemp("root")
    venv = root / "opt/venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    name, data = wheel_of("1.0")
    (root / name).write_bytes(data)
    call(sys.executable, "-m", "pip", "--python", venv, "install", "--no-index", root / name)
    python = f"#!/bin/sh\nexec {sys.executable} -m"
    tools = {
        "pip": f'{python} pip --python /opt/venv "$@"\n',
        "uv": f'{python} uv "$@"\n',
        "patcher": f'#!/bin/sh\nexec {Path(sys.executable).with_name("patcher")} "$@"\n',
    }
    lay_out(root / "opt/tools", tools)
    for tool in (root / "opt/tools").iterdir():
        tool.chmod(0o755)
    for link in "bin", "lib", "lib64":
        (root / link).symlink_to(f"usr/{link}")
    container = call(*buildah, "from", "scratch").strip()
    call(*buildah, "copy", container, root, "/")
    call(*buildah, "config", "--env", "PATH=/opt/venv/bin:/opt/tools:/usr/bin", container)
    image = f"docker-archive:{tmp_path_factory.mktemp('saved')}/base.tar"
    call(*buildah, "commit", "--quiet", container, image)
    return image


def serves_the_fix(buildah, base, folder):
    """Build the Dockerfile, with one more step that imports the patched module."""
    probe = "RUN python3 -c 'import vllm.core; print(\"served\", vllm.core.LIMIT)'\n"
    (folder / "Probed").write_text((folder / "Dockerfile").read_text() + probe)
    options = ["--isolation", "chroot", "--build-arg", f"BASE={base}", "--file", folder / "Probed"]
    # By default a newer buildah asks for higher limits than a container may have.
    options += ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=4096:4096"]
    for mounted in MOUNTED:
        options += ["--volume", f"{mounted}:{mounted}:ro"]
    command = [*buildah, "build", *options, folder]
    log = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    # A build that fails for any other reason proves nothing.
    assert re.search(r"^served \d|drifted +p", log, re.MULTILINE), log
    return "served 2" in log


@pytest.mark.parametrize(
    "shape",
    [pytest.param(each, marks=pytest.mark.sample) if each in SAMPLE else each for each in SHAPES],
)
def test_check_agrees_with_the_build_or_has_a_doubt(cli, buildah, base, index, home, shape):
    steps, has_fix, is_doubted = SHAPES[shape]
    version = re.search(r"(\d+)\.(\d+)", call("buildah", "--version"))
    if "<<" in steps and tuple(map(int, version.groups())) < (1, 35):
        pytest.skip("this buildah reads no here-documents")
    index.files |= dict(map(wheel_of, RELEASES))
    for name, data in index.files.items():
        (home / name).write_bytes(data)
    start = f"ARG BASE\nFROM $BASE AS first\nENV PIP_INDEX_URL={index.url} UV_INDEX_URL={index.url}"
    text = f"{start}\n{steps}\n".replace("APPLY", APPLY).replace("SITE", SITE)
    lay_out(home, CONTEXT | {"Dockerfile": text})

    checked = cli("check", "p", "--target", "Dockerfile", "--build-arg", f"BASE={base}", "--json")

    assert serves_the_fix(buildah, base, home) == has_fix
    expected = "unsure" if is_doubted else "pending" if has_fix else "drifted"
    assert (checked.code, checked.states["p"]) == (0 if has_fix else 1, expected)
