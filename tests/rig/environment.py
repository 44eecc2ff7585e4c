"""Build, once, what the rig runs on: a Python with torch, real vLLM releases and tiny models.

In a folder that `prepare.py` has made, the Python is the machine's own, and nothing is downloaded.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
INSIDE = HERE / "inside"
REQUIREMENTS = HERE / "requirements.txt"


@dataclass(frozen=True)
class Environment:
    python: Path
    release: Path  # holds vllm/ as pip installed it; never patched
    models: Path
    gpu: bool
    import_path: tuple[Path, ...] = ()  # what the Python needs beside its own packages


class NotPrepared(Exception):
    """The prepared folder lacks the release that a test asks for."""


def environment(version, gpu=False):
    """Return the cached environment for a release. The first call takes minutes."""
    if prepared_folder():
        return _prepared_environment(version, gpu)
    if gpu:
        venv = _built(f"gpu-{version}", lambda folder: _venv(folder, f"vllm=={version}"))
    else:
        venv = _cpu_venv()
    python = venv / "bin" / "python"
    release = _built(
        f"{venv.name}-vllm-{version}",
        lambda folder: _pip(python, "--no-deps", "--target", folder, f"vllm=={version}"),
    )
    return Environment(python, release, _models(python, venv.name), gpu)


def python_with_pytest():
    """Return a Python that has torch, and a folder from which it can import pytest."""
    if prepared_folder():
        return Path(sys.executable), prepared_folder() / "packages"
    venv = _cpu_venv()
    python = venv / "bin" / "python"
    folder = _built(f"{venv.name}-pytest", lambda into: _pip(python, "--target", into, "pytest"))
    return python, folder


def prepared_folder():
    """Return the prepared folder that the tests run from, or None."""
    if folder := os.environ.get("RIG_PREPARED"):
        return Path(folder)
    return None


def _prepared_environment(version, gpu):
    python, release = Path(sys.executable), prepared_folder() / f"vllm-{version}"
    if not release.exists():
        raise NotPrepared(f"this folder was not prepared for vLLM {version}")
    packages = prepared_folder() / "packages"
    return Environment(python, release, _models(python, "prepared"), gpu, (packages,))


def _cpu_venv():
    return _built(f"cpu-{_digest(REQUIREMENTS)}", lambda folder: _venv(folder, "-r", REQUIREMENTS))


def _models(python, owner):
    maker = INSIDE / "make_models.py"
    return _built(f"{owner}-models-{_digest(maker)}", lambda into: _run(python, maker, into))


def _cache_folder():
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "patcher-rig"
    folder = Path(os.environ.get("RIG_CACHE_DIR") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _built(name, build):
    folder = _cache_folder() / name
    finished = folder / ".finished"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            finished.touch()
    return folder


def _venv(folder, *requirements):
    _run(sys.executable, "-m", "venv", folder)
    _pip(folder / "bin" / "python", *requirements)


def _pip(python, *arguments):
    _run(python, "-m", "pip", "install", "--quiet", *arguments)


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"Building the rig failed at {command}:\n{done.stderr[-4000:]}")


def _digest(file):
    text = f"{sys.version_info[:2]}".encode() + file.read_bytes()
    return hashlib.sha256(text).hexdigest()[:10]
