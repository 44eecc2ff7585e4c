"""Disturb each file operation of `apply`, `revert` and an exported file in turn."""

import errno
import itertools
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.targets.running import start
from tests.targets.trees import compile_unchecked, record_in, snapshot

# Python's audit events see every such call, whichever function of ours makes it.
READS = {"open", "os.listdir", "os.scandir"}
CHANGES = {"os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir", "os.chmod", "os.chown"}
EVERY = READS | CHANGES | {"create", "fsync"}
FAULT = "(fault injected)"

pytestmark = [
    pytest.mark.parametrize("command", ["apply", "revert", "exported"]),
    pytest.mark.parametrize(
        "events",
        [
            pytest.param({"os.rename"}, id="renames"),
            pytest.param(EVERY, id="every-operation", marks=pytest.mark.packaging),
        ],
    ),
]


@dataclass(frozen=True)
class Trial:
    """One command, from a state that can be put back."""

    site: Path
    origin: Path
    arguments: list
    events: set
    states: dict
    """What each command leads to, without bytecode."""

    def disturbed_runs(self, fault, sparing=frozenset()):
        """The command's result with the fault at its first operation, its second, and so on."""
        events = self.events - sparing
        for number in itertools.count():
            copy_over(self.origin, self.site)
            result = start(self.arguments, lambda n=number: self._arm(fault, events, n)).wait()
            if FAULT not in result.output:
                assert result.code == 0, result.output
                assert number >= 4
                return
            assert "Traceback" not in result.output, result.output
            yield result

    def _arm(self, fault, events, number):
        counter, fsync = itertools.count(), os.fsync

        def observe(event, arguments):
            ours = event == "fsync" or (arguments and str(self.site) in str(arguments[0]))
            if event == "open" and arguments[2] & os.O_CREAT:
                event = "create"
            if event in events and ours and next(counter) == number:
                print(FAULT, event, arguments[0])
                fault()

        os.fsync = lambda descriptor: observe("fsync", [descriptor]) or fsync(descriptor)
        sys.addaudithook(lambda event, arguments: event in EVERY and observe(event, arguments))


def copy_over(source, destination):
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(source, destination)


@pytest.fixture
def trial(cli, site, commands, tmp_path, command, events):
    states = {"revert": snapshot(site)}
    assert cli(*commands.apply).code == 0
    states["apply"] = snapshot(site)
    if command != "revert":
        assert cli(*commands.revert).code == 0
    runs = {"apply": commands.apply, "revert": commands.revert}
    if command == "exported":
        assert cli(*commands.export(tmp_path / "exported.py")).code == 0
        runs["exported"] = [tmp_path / "exported.py", site]
        states["exported"] = states["apply"]
    compile_unchecked(site)
    copy_over(site, tmp_path / "origin")
    return Trial(site, tmp_path / "origin", runs[command], events, states)


def test_an_error_leaves_every_file_as_it_was(trial):
    def fail():
        raise OSError(errno.EIO, "Input/output error")

    before = snapshot(trial.origin)
    for result in trial.disturbed_runs(fail):
        assert result.code == 2, result.output
        assert "Input/output error" in result.output
        assert snapshot(trial.site) == before, result.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_rolls_back(trial, command, number):
    before = snapshot(trial.origin)
    for result in trial.disturbed_runs(lambda: os.kill(os.getpid(), number), sparing=READS):
        assert result.code != 0, result.output
        if snapshot(trial.site) != before:
            # Once the journal is going, the run is complete.
            assert "os.remove " + str(trial.site / "vllm/.patcher-journal") in result.output
            assert snapshot(trial.site, bytecode=False) == trial.states[command]


def test_after_a_kill_files_are_whole_and_any_command_finishes(cli, trial, commands, tmp_path):
    # A kill at a read leaves the disk as one at the next change does.
    for result in trial.disturbed_runs(lambda: os.kill(os.getpid(), signal.SIGKILL), sparing=READS):
        assert result.code == -signal.SIGKILL
        assert_safe(trial)
        complete = snapshot(trial.site, bytecode=False) == trial.states["apply"]
        assert cli(*commands.check_applied).code == (0 if complete else 1), result.output
        copy_over(trial.site, tmp_path / "killed")
        for finisher, state in trial.states.items():
            copy_over(tmp_path / "killed", trial.site)
            if finisher == "exported":
                assert start(trial.arguments).wait().code == 0
            else:
                assert cli(*getattr(commands, finisher)).code == 0
            assert snapshot(trial.site, bytecode=False) == state, (finisher, result.output)
            assert not list(trial.site.rglob(".patcher-*"))


def assert_safe(trial):
    now, origin = snapshot(trial.site, bytecode=False), snapshot(trial.origin)
    listed = record_in(trial.site).read_text()
    for path in trial.states["apply"].keys() | trial.states["revert"].keys():
        entry, file = now.get(path), trial.site / path
        if not file.is_dir():
            assert entry in [state.get(path) for state in trial.states.values()], f"{path} is torn"
            assert entry is None or f"{path}," in listed, f"an uninstall would miss {path}"
            stale = list(file.parent.glob(f"__pycache__/{file.stem}.*.pyc"))
            assert entry == origin.get(path) or not stale, f"{path} has stale bytecode"
    if b"capped" in now["vllm/worker/gpu.py"][0]:
        assert "vllm/_patcher/cap.py" in now, "an edit is in place without its helper"
