"""The temporary folder of one run, which is removed even if patcher is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_SWEEPER = """
import shutil, sys
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@dataclass(frozen=True)
class Scratch:
    folder: Path
    hold: int
    """A file descriptor. The folder stays for as long as any process has it open."""

    def new_folder(self) -> Path:
        """Make a folder with a short path, since the paths of vLLM's sockets will start with it."""
        return Path(tempfile.mkdtemp(prefix="", dir=self.folder))


@contextmanager
def scratch_folder() -> Iterator[Scratch]:
    """Make the folder, and start the process that removes it once nothing holds it."""
    folder = Path(tempfile.mkdtemp(prefix="patcher-")).resolve()
    command = [sys.executable, "-I", "-S", "-c", _SWEEPER, str(folder)]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as sweeper:
        assert sweeper.stdin is not None
        yield Scratch(folder, sweeper.stdin.fileno())
