"""Build, once, what the rig runs on: a Python with torch, real vLLM releases and tiny models."""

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


@dataclass(frozen=True)
class Environment:
    python: Path
    release: Path  # holds vllm/ and bin/vllm as pip installed them; never patched
    models: Path
    gpu: bool


def environment(version, gpu=False):
    """Return the cached environment for a release. The first call takes minutes."""
    if gpu:
        venv = _built(f"gpu-{version}", lambda folder: _venv(folder, f"vllm=={version}"))
    else:
        requirements = HERE / "requirements.txt"
        venv = _built(
            f"cpu-{_digest(requirements)}", lambda folder: _venv(folder, "-r", requirements)
        )
    python = venv / "bin" / "python"
    release = _built(
        f"{venv.name}-vllm-{version}",
        lambda folder: _pip(python, "--no-deps", "--target", folder, f"vllm=={version}"),
    )
    maker = INSIDE / "make_models.py"
    models = _built(f"{venv.name}-models-{_digest(maker)}", lambda into: _run(python, maker, into))
    return Environment(python, release, models, gpu)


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
