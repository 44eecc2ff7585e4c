"""Start a process on a copy of the target, and say how it ended."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

from patcher.authoring.source_folder import Files
from patcher.errors import CannotRun
from patcher.testing.copies import Copies
from patcher.testing.python import Python
from patcher.testing.scratch import Scratch

SKIP_CODE = 77
_HERE = Path(__file__).parent
_SHOWN_LINES = 20
# Each process gets new, empty folders for these. Code that one compiles must not serve another.
_PRIVATE_FOLDERS = (
    "DG_JIT_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "VLLM_ASSETS_CACHE",
    "VLLM_CACHE_ROOT",
    "VLLM_CONFIG_ROOT",
    "VLLM_XLA_CACHE_PATH",
)


@dataclass(frozen=True)
class Failure:
    """Why a test or an import did not succeed."""

    message: str
    output: str = ""
    """The end of what it printed."""
    missing: str = ""
    """The module that could not be found, if that was the error."""
    raised_in: str = ""
    """The module that was being imported last."""


@dataclass(frozen=True)
class Ended:
    """How a process ended."""

    status: int | None
    """The exit code, the negative number of a signal, or None if it was stopped for its time."""
    seconds: float
    failure: Failure
    """What to tell of it if it did not pass."""

    @property
    def passed(self) -> bool:
        return self.status == 0

    @property
    def skipped(self) -> bool:
        return self.status == SKIP_CODE


class Runner:
    """Runs processes, from any thread, until it is stopped."""

    def __init__(
        self,
        python: Python,
        copies: Copies,
        packages: Collection[str],
        scratch: Scratch,
        timeout: float,
    ) -> None:
        """Every module of `packages` must come from the copy."""
        self.python = python
        self.packages = packages
        self.timeout = timeout
        self._copies = copies
        self._scratch = scratch
        self._lifeline, self._our_end = os.pipe()

    def stop(self) -> None:
        """End every process that is running, and any that is started from now on."""
        os.close(self._our_end)

    def close(self) -> None:
        os.close(self._lifeline)

    def test(self, script: Path, files: Files, variables: Mapping[str, str]) -> Ended:
        """Run a test on the target with these files."""
        ended, notes = self._run(files, variables, script=str(script.absolute()))
        for note in notes:
            if note.pop("kind") == "error" and ended.status == 1:
                return replace(ended, failure=replace(ended.failure, **note))
        return ended

    def imports(self, modules: Sequence[str], files: Files) -> dict[str, Failure]:
        """Import modules in one process, and return why each that failed did so."""
        failures = {}
        waiting = list(modules)
        while waiting:
            ended, notes = self._run(files, {}, modules=waiting)
            for note in notes:
                if note.pop("kind") == "import":
                    module = waiting.pop(0)
                    if note:
                        failures[module] = Failure(**note | {"output": _end_of(note["output"])})
            if waiting:  # This module has ended the process, so the others need a new one.
                failures[waiting.pop(0)] = ended.failure
        return failures

    def _run(
        self,
        files: Files,
        variables: Mapping[str, str],
        script: str = "",
        modules: Sequence[str] = (),
    ) -> tuple[Ended, list[dict[str, Any]]]:
        """Run `inside.py`, and return how it ended and what it noted."""
        work = self._scratch.new_folder()
        notes_file, order_file = work / ".notes", work / ".order"
        notes_file.touch()
        with self._copies.holding(files) as copy:
            order = {"copy": str(copy), "notes": str(notes_file), "packages": list(self.packages)}
            order_file.write_text(json.dumps(order | {"script": script, "modules": modules}))
            command = [self.python.path, str(_HERE / "inside.py"), str(order_file)]
            ended = self._keep(command, work, self._environment(copy, work) | dict(variables))
        notes = [json.loads(line) for line in _plain(notes_file.read_text(), copy).splitlines()]
        shutil.rmtree(work, ignore_errors=True)
        self._refuse_if_void(ended, notes)
        output = _end_of(_plain(ended.failure.output, copy))
        return replace(ended, failure=replace(ended.failure, output=output)), notes

    def _keep(self, command: list[str], work: Path, environment: dict[str, str]) -> Ended:
        started = monotonic()
        keeper = subprocess.run(
            [sys.executable, "-I", "-S", str(_HERE / "keeper.py"), str(self.timeout), *command],
            stdin=self._lifeline,
            capture_output=True,
            cwd=work,
            env=environment,
            pass_fds=[self._scratch.hold],
            start_new_session=True,
        )
        if keeper.returncode:
            cause = keeper.stderr.decode(errors="replace").strip() or "it was killed"
            raise CannotRun(f"Cannot run {self.python.path}: {cause}.")
        answer = json.loads(keeper.stdout)
        failure = Failure(self._in_words(answer["status"]), answer["output"])
        return Ended(answer["status"], monotonic() - started, failure)

    def _environment(self, copy: Path, work: Path) -> dict[str, str]:
        environment = dict(os.environ)
        environment.pop("PYTHONOPTIMIZE", None)  # It would turn a test's assertions off.
        for name in _PRIVATE_FOLDERS:
            environment[name] = str(work / name.lower())
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        path = [str(copy), *self.python.extra_path, *map(os.path.abspath, inherited)]
        programs = [os.path.dirname(self.python.path), *os.get_exec_path()]
        return environment | {
            "PATH": os.pathsep.join(programs),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONPATH": os.pathsep.join(path),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(work),
            "VLLM_NO_USAGE_STATS": "1",
        }

    def _in_words(self, status: int | None) -> str:
        if status is None:
            return f"stopped after {self.timeout:g} s"
        if status < 0:
            return f"ended by a signal ({signal.strsignal(-status)})"
        return f"exit code {status}"

    def _refuse_if_void(self, ended: Ended, notes: list[dict[str, Any]]) -> None:
        """Raise if a process can say nothing of any patch."""
        if ended.status == -signal.SIGKILL:
            raise CannotRun(
                "A test's process was killed, most likely for want of memory, so it shows nothing. "
                "Free some memory, or name one patch at a time."
            )
        if not notes:
            raise CannotRun(
                f"{self.python.path} did not start as a Python would ({ended.failure.message}). "
                f"Give --python a Python 3.9 or later.\n{indented(_end_of(ended.failure.output))}"
            )
        for note in notes:
            if note["kind"] == "foreign":
                raise CannotRun(
                    f"{self.python.path} imported {note['origin']}, which is not in the copy under "
                    "test. Keep the test from changing `sys.path`, or give --python one that does "
                    "not have that file."
                )


def indented(output: str) -> str:
    """Return a process's output as a message quotes it."""
    return "\n".join(f"  {line}" for line in output.splitlines())


def _plain(text: str, copy: Path) -> str:
    """Return a text with its paths as they are in the target, since the copy will be gone."""
    return text.replace(f"{copy}/", "")


def _end_of(output: str) -> str:
    return "\n".join(output.rstrip().splitlines()[-_SHOWN_LINES:])
