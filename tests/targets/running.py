"""Patches for the small install, and runs in a child process that a test may disturb."""

import gc
import os
import runpy
import sys
import tempfile
import traceback
from dataclasses import dataclass

from patcher.cli.main import invoke
from tests.targets.trees import lay_out

PATCHER = [sys.executable, "-m", "patcher"]

# Between them: a helper, edits in two files, a parameter, a new file and a deletion.
PATCHES = {
    "cap/patch.toml": """
format = 1
summary = "Cap the size"
helpers = ["cap.py"]

[param.limit]
type = "int"
default = 2

[[edit]]
file = "vllm/worker/gpu.py"
scope = "size"
find = "return 64"
replace = "return capped(64)"
imports = ["from vllm._patcher.cap import capped"]

[[edit]]
file = "vllm/core.py"
find = "LIMIT = 1"
replace = "LIMIT = $limit"

[[file]]
path = "hook.pth"
source = "hook.pth"
""",
    "cap/README.md": "# cap\n",
    "cap/cap.py": "def capped(size):\n    return min(size, 32)\n",
    "cap/hook.pth": "import sys\n",
    "prune.diff": "--- a/vllm/legacy/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-OLD = True\n",
}
IMPORT = "from vllm.core import LIMIT; from vllm.worker.gpu import size; print(LIMIT, size())"
UNPATCHED, PATCHED = "1 64", "2 32"


@dataclass(frozen=True)
class Result:
    code: int
    """Negative for a signal."""
    output: str


@dataclass(frozen=True)
class Child:
    pid: int
    log: object

    def output(self):
        return os.pread(self.log.fileno(), 2**20, 0).decode()

    def wait(self):
        with self.log:
            return Result(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]), self.output())


@dataclass(frozen=True)
class Commands:
    """Command lines for the patches above, on one target."""

    target: object
    patch_dir: object

    @classmethod
    def on(cls, target, tmp_path):
        return cls(target, lay_out(tmp_path / "own-patches", PATCHES))

    @property
    def apply(self):
        return ["apply", "--no-type-check", *self._selection]

    @property
    def check_applied(self):
        return ["check", "--applied", *self._selection]

    def export(self, file):
        return ["export", str(file), "--no-type-check", *self._selection]

    @property
    def revert(self):
        return ["revert", "--target", str(self.target)]

    @property
    def _selection(self):
        return ["cap", "prune", "--target", str(self.target), "--patch-dir", str(self.patch_dir)]


def start(arguments, prepare=lambda: None):
    """Start a command of patcher's, or an exported file if that is the first argument.

    Fork rather than spawn: these tests make hundreds of runs, and imports are most of one.
    """
    log = tempfile.TemporaryFile()  # noqa: SIM115
    if pid := os.fork():
        return Child(pid, log)
    code = 70
    try:
        gc.disable()
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1)
        prepare()
        words = [str(argument) for argument in arguments]
        code = _run_file(words) if words[0].endswith(".py") else invoke(words)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


def _run_file(words):
    sys.argv = words
    sys.path.insert(0, os.path.dirname(words[0]))
    try:
        runpy.run_path(words[0], run_name="__main__")
    except SystemExit as ended:
        return ended.code
