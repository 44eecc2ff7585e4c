"""Ask a Python where it would import a package from, without importing it."""

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass

from patcher.errors import CannotRun

_TIMEOUT_SECONDS = 60
_ANSWER = "patcher-answer:"
# `-c` puts the working folder first on the path, where the `vllm` command would not look.
_QUESTION = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json
spec = importlib.util.find_spec(sys.argv[1])
print("\\n{_ANSWER}" + json.dumps([spec and spec.origin, sys.path]))
"""


@dataclass(frozen=True)
class Imports:
    """What one Python sees."""

    origin: str | None
    """The package's `__init__.py`, if it has the package."""
    sites: list[str]


def imports_of(python: str, package: str) -> Imports:
    # Under `python -m patcher`, a checkout in the working folder would hide the server's install.
    if _is_running(python) and not os.path.isdir(package):
        spec = importlib.util.find_spec(package)
        return Imports(spec.origin if spec else None, [os.path.abspath(p) for p in sys.path])
    advice = "Give --target a Python 3 executable, a venv, or the folder that holds the package."
    try:
        output = subprocess.run(
            [python, "-B", "-c", _QUESTION, package],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        ).stdout.decode(errors="replace")
    except OSError as error:
        raise CannotRun(f"Cannot run {python}: {error.strerror}. {advice}") from error
    except subprocess.TimeoutExpired as error:
        raise CannotRun(f"{python} gave no answer in {_TIMEOUT_SECONDS} s. {advice}") from error
    # Start-up hooks may print too.
    for line in output.splitlines():
        if line.startswith(_ANSWER):
            return Imports(*json.loads(line.removeprefix(_ANSWER)))
    raise CannotRun(f"{python} did not answer as a Python would. {advice}")


def python_of(script: str) -> str | None:
    """The Python that runs a console script."""
    try:
        with open(script, "rb") as stream:
            first_line = os.fsdecode(stream.readline(4096))
        words = shlex.split(first_line[2:]) if first_line.startswith("#!") else []
    except (OSError, ValueError):
        words = []
    for word in words:
        if os.path.basename(word).startswith("python"):
            return shutil.which(word)
    # For a long or relocatable path, pip and uv write a shell script that starts its neighbour.
    return shutil.which("python3", path=os.path.dirname(os.path.realpath(script)))


def _is_running(python: str) -> bool:
    # Every venv links to the same executable: the folder tells them apart.
    same_folder = os.path.dirname(python) == os.path.dirname(sys.executable)
    return same_folder and os.path.realpath(python) == os.path.realpath(sys.executable)
