"""Small installs on disk, and snapshots to compare them by."""

import base64
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

SOURCES = {
    "vllm/__init__.py": "",
    "vllm/core.py": "LIMIT = 1\n",
    "vllm/worker/__init__.py": "",
    "vllm/worker/gpu.py": "def size():\n    return 64\n",
    "vllm/legacy/old.py": "OLD = True\n",
}


def lay_out(folder, files):
    for path, text in files.items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
    return folder


def distribution(files=SOURCES, name="vllm", version="0.31.0"):
    """The files with their dist-info, as pip leaves them."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    rows = [f"{path},sha256={digest(text)},{len(text)}\r\n" for path, text in files.items()]
    return files | {f"{info}/RECORD": "".join(rows) + f"{info}/RECORD,,\r\n"}


def digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def record_in(site):
    return next(site.glob("vllm-*.dist-info")) / "RECORD"


def empty_venv(folder):
    """Makes a venv, and returns its site-packages."""
    venv.create(folder, symlinks=True)
    return site_of(folder)


def site_of(environment):
    return next(environment.glob("lib/python*/site-packages"))


def snapshot(folder, *, bytecode=True):
    """Every file and folder, with its bytes, mode and owner."""
    found = {}
    for file in Path(folder).rglob("*"):
        if bytecode or "__pycache__" not in file.parts:
            status = file.stat()
            content = file.read_bytes() if file.is_file() else None
            found[str(file.relative_to(folder))] = (content, status.st_mode, status.st_uid)
    return found


def identities(folder):
    """What changes whenever a file or folder is written to, even with the same bytes."""
    files = [folder, *folder.rglob("*")]
    return {file: (file.lstat().st_ino, file.lstat().st_mtime_ns) for file in files}


def run_python(site, code, *flags, **variables):
    """What a new Python prints, with the site on its path and bytecode at its defaults."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    env = inherited | {"PYTHONPATH": str(site)} | variables
    command = [sys.executable, "-S", *flags, "-c", code]
    return subprocess.check_output(command, env=env, text=True).strip()


def compile_unchecked(site, *flags, **variables):
    code = (
        "import compileall, py_compile\n"
        "mode = py_compile.PycInvalidationMode.UNCHECKED_HASH\n"
        f"compileall.compile_dir({str(site)!r}, quiet=1, force=True, invalidation_mode=mode)"
    )
    run_python(site, code, "-B", *flags, **variables)
