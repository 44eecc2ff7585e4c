"""Call real installers, away from the checkout and from the user's own set-up."""

import os
import subprocess
import sys

PIP = [sys.executable, "-m", "pip"]
UV = [sys.executable, "-m", "uv"]


def call(*command, expect=0, **variables):
    """A command's output, once it has exited as expected."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PATCHER_"))}
    env = inherited | {"UV_PYTHON_DOWNLOADS": "never"} | {k: str(v) for k, v in variables.items()}
    words = list(map(str, command))
    result = subprocess.run(
        words,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == expect, result.stdout
    return result.stdout


def pip(environment, *arguments):
    return call(*PIP, "--python", environment / "bin/python", *arguments)


def uv_pip(environment, *arguments):
    return call(*UV, "pip", *arguments, "--python", environment / "bin/python")
