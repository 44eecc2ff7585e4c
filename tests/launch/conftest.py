import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.launch.tree import write_tree
from tests.watchdog.watching import Machine

RECIPE = Path(__file__).parents[2] / "examples/one-spark"

SERVER = f"""#!{sys.executable} -IS
import json, sys
with open("started.json", "w") as record:
    json.dump(sys.argv[1:], record)
"""


@dataclass(frozen=True)
class Ended:
    code: int
    out: str
    err: str
    arguments: list | None
    """What the server got after `serve MODEL`. None if it never started."""


class Container:
    """A small vLLM, a `vllm` command that records its arguments, and the one-Spark recipe."""

    def __init__(self, folder):
        self.folder = folder
        self.site = write_tree(folder / "site")
        self.machine = Machine(folder / "machine")
        self.machine.meminfo(0.1)
        self.write("patcher.toml", (RECIPE / "patcher.toml").read_text())
        self.write("bin/vllm", SERVER).chmod(0o755)

    def write(self, path, text):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def files(self):
        return {file: file.read_bytes() for file in self.site.rglob("*") if file.is_file()}

    def environ(self, **variables):
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return {"PATH": path, "PATCHER_TARGET": str(self.site), **variables}

    def patcher_run(self, *options):
        # The small vLLM has no site for this patch.
        usual = ["--skip", "pinned-kv-profiling", "--rootfs", self.machine.root]
        return [sys.executable, "-m", "patcher", "run", *usual, *options]

    def run(self, *flags, options=(), command=("vllm", "serve", "MODEL"), **variables):
        record = self.folder / "started.json"
        record.unlink(missing_ok=True)
        done = subprocess.run(
            [*self.patcher_run(*options), "--", *command, *flags],
            cwd=self.folder,
            env=self.environ(**variables),
            capture_output=True,
            text=True,
        )
        arguments = json.loads(record.read_text())[2:] if record.exists() else None
        return Ended(done.returncode, done.stdout, done.stderr, arguments)

    def refusal(self, *flags, **settings):
        """What a run says that exits 97, having started nothing and written nothing."""
        before = self.files()
        ended = self.run(*flags, **settings)
        assert (ended.code, ended.arguments) == (97, None), ended.err
        assert self.files() == before
        assert "Traceback" not in ended.err
        return ended.err


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path)
