"""What the guard is tried on: a small vLLM, a memory cgroup, and a server that eats memory."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]

# Four processes, some of them orphans in a session of their own. Each stops at 1 GiB.
HUNGRY_SERVER = """
import mmap, os, time
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
os.fork()
flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
held = [mmap.mmap(-1, 2**24, flags) for _ in range(64)]
time.sleep(10)
"""

_DIFF = "--- a/vllm/model.py\n+++ b/vllm/model.py\n@@ -1 +1 @@\n-size = 1\n+size = 2\n"


def patcher_run(folder: Path, *options: str) -> list[str]:
    """Write a small vLLM with one patch, and return `patcher run` for it, up to the `--`."""
    (folder / "site/vllm").mkdir(parents=True, exist_ok=True)
    (folder / "mine").mkdir(exist_ok=True)
    if not (folder / "mine/size.diff").exists():
        (folder / "site/vllm/__init__.py").write_text("")
        (folder / "site/vllm/_version.py").write_text("__version__ = version = '0.20.0'\n")
        (folder / "site/vllm/model.py").write_text("size = 1\n")
        (folder / "mine/size.diff").write_text(_DIFF)
        (folder / "only.toml").write_text('format = 1\nselect = ["size"]\n')
    command = [sys.executable, "-m", "patcher", "run", "--no-type-check", *options]
    command += ["--config", str(folder / "only.toml")]
    command += ["--target", str(folder / "site"), "--patch-dir", str(folder / "mine")]
    return [*command, "--"]


@dataclass(frozen=True)
class Cgroup:
    folder: Path
    events: str

    def entering(self, command: Sequence[str]) -> list[str]:
        """Return a command that moves itself into the cgroup and becomes `command`."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', f"{self.folder}/cgroup.procs", *command]

    def run(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.entering(command), capture_output=True, text=True, timeout=120)

    def processes(self) -> list[int]:
        return list(map(int, (self.folder / "cgroup.procs").read_text().split()))

    def kernel_kills(self) -> int:
        """Return how many processes the kernel's OOM killer has ended here."""
        lines = (self.folder / self.events).read_text().splitlines()
        return int(dict(map(str.split, lines))["oom_kill"])


@contextmanager
def memory_cgroup(limit: int) -> Iterator[Cgroup]:
    """Make a limited cgroup inside this process's own. Raise OSError if that is not allowed."""
    paths = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths[controllers] = path
    name = f"guard-trial-{os.getpid()}"
    if "memory" in paths:
        cgroup = Cgroup(Path(f"/sys/fs/cgroup/memory{paths['memory']}", name), "memory.oom_control")
        limit_file = "memory.limit_in_bytes"
    else:
        cgroup = Cgroup(Path(f"/sys/fs/cgroup{paths['']}", name), "memory.events")
        limit_file = "memory.max"
    cgroup.folder.mkdir()
    try:
        # Opening for update fails where the folder is no memory cgroup.
        with open(cgroup.folder / limit_file, "r+") as file:
            file.write(str(limit))
        try:
            yield cgroup
        finally:
            while processes := cgroup.processes():
                for process in processes:
                    with suppress(ProcessLookupError):
                        os.kill(process, signal.SIGKILL)
                time.sleep(0.1)
    finally:
        cgroup.folder.rmdir()
