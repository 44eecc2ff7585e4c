"""Prepare a folder from which the rig runs on a machine that has its own torch and no network."""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rig.conftest import PINNED_RELEASE
from tests.rig.environment import HERE, REQUIREMENTS

CHECKOUT = HERE.parents[1]
TO_BUILD_PATCHER = ("patcher", "patches", "pyproject.toml", "setup.py", "README.md")
TO_RUN_TESTS = (
    "patches",
    "pyproject.toml",
    "tests/conftest.py",
    "tests/device",
    "tests/files.py",
    "tests/memory.py",
    "tests/rig",
)
# These are built for one another and for the machine's driver, so the machine brings them.
COMES_WITH_TORCH = ("torch", "torchaudio", "torchvision")

RUN = """\
#!/bin/sh
# Run pytest on the rig. Set PYTHON to the Python that has torch, if that is not python3.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=$(command -v "${{PYTHON:-python3}}") || {{
    echo "There is no ${{PYTHON:-python3}}. Set PYTHON to a Python that has torch." >&2
    exit 2
}}
case $python in /*) ;; *) python=$PWD/$python ;; esac
"$python" -c '
import importlib.util, sys
if "%d.%d" % sys.version_info[:2] != "{python_version}":
    sys.exit(f"This folder is for Python {python_version}, which {{sys.executable}} is not.")
if not importlib.util.find_spec("torch"):
    sys.exit(f"{{sys.executable}} has no torch. Set PYTHON to a Python that has.")
' || exit 2
export RIG_PREPARED="$here" RIG_CACHE_DIR="$here/cache" RIG_RELEASES={release}
export PYTHONPATH="$here/packages${{PYTHONPATH:+:$PYTHONPATH}}"
cd "$here/checkout"
exec "$python" -m pytest "$@"
"""


def prepare(folder, release, python_version, platform=None, gpu=False):
    """Fill a new folder with patcher, the rig, a release, and all that they need but torch."""

    def install(into, *arguments):
        command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
        command += ["--python-version", python_version, "--target", folder / into]
        if platform:
            command += ["--python-platform", platform]
        subprocess.run([*command, "--quiet", "--link-mode=copy", *arguments], check=True)

    needs, left_out = ["--requirements", REQUIREMENTS], COMES_WITH_TORCH
    if gpu:
        # The faked device needs a certain Triton, and a real one that of its torch.
        needs, left_out = [f"vllm=={release}"], (*COMES_WITH_TORCH, "triton")
    _copy(TO_RUN_TESTS, folder / "checkout")
    with tempfile.TemporaryDirectory() as scratch:
        # A build leaves files in its source.
        source, excludes = Path(scratch, "source"), Path(scratch, "excludes.txt")
        _copy(TO_BUILD_PATCHER, source)
        excludes.write_text("\n".join(left_out))
        install("packages", "--excludes", excludes, source, "pytest", *needs)
    install(f"vllm-{release}", "--no-deps", f"vllm=={release}")
    # The tests must import the copy of vLLM that they patch, and no other.
    for copy in [*folder.glob("packages/vllm"), *folder.glob("packages/vllm-*.dist-info")]:
        shutil.rmtree(copy)
    # This comes last, so that a folder that has it is whole.
    run = folder / "run"
    run.write_text(RUN.format(python_version=python_version, release=shlex.quote(release)))
    run.chmod(0o755)


def _copy(names, folder):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (CHECKOUT / name).is_dir():
            without_bytecode = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / name, folder / name, ignore=without_bytecode)
        else:
            shutil.copy(CHECKOUT / name, folder / name)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rig.prepare", description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--release", default=PINNED_RELEASE, help="default: %(default)s")
    parser.add_argument(
        "--python-version",
        default=f"{sys.version_info.major}.{sys.version_info.minor}",
        help="that of the other machine; default: %(default)s",
    )
    parser.add_argument("--platform", help="that of the other machine, as uv names it")
    parser.add_argument("--gpu", action="store_true", help="take vLLM's GPU libraries too")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists. Delete it, or name another folder.")
    minor_version = ".".join(options.python_version.split(".")[:2])
    folder = options.folder.absolute()
    try:
        prepare(folder, options.release, minor_version, options.platform, options.gpu)
    except subprocess.CalledProcessError:
        shutil.rmtree(folder)
        sys.exit("uv could not install the packages, so nothing was prepared. Its error is above.")
    print(f"Copy {folder} to the other machine, and start its `run` there with pytest's options.")


if __name__ == "__main__":
    main()
