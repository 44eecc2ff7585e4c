"""The guard of `patcher run`, as a process."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from bench.guard_inputs import HUNGRY_SERVER, NAMESPACE, memory_cgroup, patcher_run
from tests.watchdog.watching import GIB, Machine, until

# A child, and an orphan in a session of its own. Each prints its PID.
FAMILY = """
sleep 600 & echo $!
(setsid sleep 600 & echo $!)
echo $$; exec sleep 600
"""

ECHOES_SIGNALS = """
import signal
wanted = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("up", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(number.name, flush=True)
raise SystemExit(5)
"""


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path / "machine")
    machine.meminfo(0.5)
    return machine


@pytest.fixture
def guarded(tmp_path, machine):
    """Starts a server under a floor of 4 GiB, on a made-up machine of 100 GiB."""
    with ExitStack() as stack:

        def start(*server, before=(), **settings):
            command = patcher_run(tmp_path, "--min-available", "4G", "--rootfs", str(machine.root))
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
            process = subprocess.Popen([*before, *command, *server], text=True, **streams)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def need_namespaces():
    if subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a PID namespace")


@pytest.mark.parametrize("may_grow", [True, False], ids=["plain", "with no memory to be had"])
def test_kills_every_descendant_and_says_why(guarded, machine, may_grow):
    run = guarded("sh", "-c", FAMILY)
    family = [int(run.stdout.readline()) for _ in range(3)]
    assert all(map(is_running, family))
    if not may_grow:
        resource.prlimit(run.pid, resource.RLIMIT_AS, (0, 0))
    machine.meminfo(0.97)
    assert run.wait(60) == 98
    assert not any(map(is_running, family))
    assert "3.00 GiB available of 100.00 GiB, under the floor of 4.00 GiB" in run.stderr.read()


def test_spares_what_a_script_started_before_patcher(guarded, machine):
    before = ["sh", "-c", 'sleep 600 & echo $!; exec "$@"', "sh"]
    run = guarded("sh", "-c", "echo up; exec sleep 600", before=before)
    bystander = int(run.stdout.readline())
    assert run.stdout.readline() == "up\n"
    machine.meminfo(0.97)
    assert run.wait(60) == 98
    assert is_running(bystander)
    os.kill(bystander, signal.SIGKILL)


def test_starts_nothing_if_memory_is_short_already(guarded, machine):
    machine.meminfo(0.97)
    run = guarded("echo", "up")
    out, err = run.communicate()
    assert (run.returncode, out) == (98, "")
    assert "The server was not started" in err


def test_a_cgroups_file_cache_counts_as_available(guarded, machine):
    machine.write("proc/self/cgroup", "0::/")
    machine.write("sys/fs/cgroup/memory.max", 20 * GIB)
    machine.write("sys/fs/cgroup/memory.current", 20 * GIB)
    machine.write("sys/fs/cgroup/memory.stat", f"inactive_file {GIB}\nactive_file {9 * GIB}")
    run = guarded("sh", "-c", "echo up; exec sleep 600")
    assert run.stdout.readline() == "up\n"
    machine.write("sys/fs/cgroup/memory.stat", f"inactive_file {GIB}\nactive_file {GIB}")
    assert run.wait(60) == 98
    assert "cgroup / has 2.00 GiB available of 20.00 GiB" in run.stderr.read()


def test_outlives_a_lost_reading(guarded, machine):
    run = guarded("sh", "-c", "echo up; exec sleep 600")
    assert run.stdout.readline() == "up\n"
    machine.write("proc/meminfo", "?")
    assert any("Cannot read host memory" in line for line in run.stderr)
    machine.meminfo(0.97)
    assert run.wait(60) == 98


@pytest.mark.parametrize(
    ("script", "code"), [("exit 0", 0), ("exit 7", 7), ("kill $$", -15), ("kill -KILL $$", -9)]
)
def test_ends_as_the_server_does(guarded, script, code):
    assert guarded("sh", "-c", script).wait(60) == code


def test_the_server_inherits_nothing_from_the_guard(guarded):
    script = (
        "cat /proc/$$/environ /proc/$$/oom_score_adj; nice; ls /proc/self/fd; "
        "exec grep -E 'Sig(Ign|Blk)' /proc/self/status"
    )
    environ = {"PATH": os.environ["PATH"], "LANG": "C"}
    alone = subprocess.check_output(["sh", "-c", script], env=environ, text=True)
    assert guarded("sh", "-c", script, env=environ).communicate()[0] == alone


def test_passes_signals_on(guarded):
    run = guarded(sys.executable, "-c", ECHOES_SIGNALS)
    assert run.stdout.readline() == "up\n"
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        run.send_signal(number)
        assert run.stdout.readline() == f"{number.name}\n"
    run.terminate()
    assert run.wait(60) == 5


def test_ctrl_c_reaches_the_server_once(guarded):
    keyboard, terminal = pty.openpty()
    run = guarded(sys.executable, "-c", ECHOES_SIGNALS, before=["setsid", "-c"], stdin=terminal)
    assert run.stdout.readline() == "up\n"
    # The guard is held back, so that a second SIGINT could not merge with the first.
    run.send_signal(signal.SIGSTOP)
    os.write(keyboard, b"\x03")
    assert run.stdout.readline() == "SIGINT\n"
    run.send_signal(signal.SIGCONT)
    run.terminate()
    assert run.communicate()[0] == ""
    os.close(keyboard)
    os.close(terminal)


def test_killing_the_guard_kills_the_server(guarded):
    run = guarded("sh", "-c", "echo $$; exec sleep 600")
    server = int(run.stdout.readline())
    run.kill()
    until(lambda: not is_running(server))


def test_as_pid_1_it_reports_a_signal_as_a_shell_does(guarded):
    need_namespaces()
    assert guarded("sh", "-c", "kill $$", before=NAMESPACE).wait(60) == 128 + signal.SIGTERM


def test_as_pid_1_it_needs_no_proc_of_its_own(guarded, machine):
    need_namespaces()
    run = guarded("sh", "-c", "echo up; exec sleep 600", before=NAMESPACE[:-1])
    assert run.stdout.readline() == "up\n"
    machine.meminfo(0.97)
    assert run.wait(60) == 98


@pytest.mark.parametrize("before", [[], NAMESPACE], ids=["a process", "PID 1"])
def test_beats_the_kernel_in_a_real_cgroup(tmp_path, before):
    need_namespaces()
    with ExitStack() as stack:
        try:
            cgroup = stack.enter_context(memory_cgroup(GIB))
        except OSError:
            pytest.skip("needs the right to make a memory cgroup")
        command = patcher_run(tmp_path, "--min-available", "768M")
        ended = cgroup.run([*before, *command, sys.executable, "-S", "-c", HUNGRY_SERVER])
        assert (ended.returncode, cgroup.kernel_kills(), cgroup.processes()) == (98, 0, [])
        assert "Killed the server" in ended.stderr


@pytest.mark.parametrize(
    ("options", "variable", "floor"),
    [
        ([], "", 4 * GIB),
        ([], "1.5gib", 1.5 * GIB),
        ([], "0", None),
        (["--min-available", "512M"], "8G", GIB / 2),
    ],
)
def test_the_option_outranks_the_recipes_floor(container, options, variable, floor):
    ended = container.run(options=["--json", *options], ONE_SPARK_MIN_AVAILABLE=variable)
    assert (ended.code, json.loads(ended.out)["min_available"]) == (0, floor)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--min-available", "4"], "such as 4G"),
        (["--min-available", "5%"], "such as 4G"),
        (["--min-available", "1T"], "not less than all of host memory, 100.00 GiB"),
        (["--rootfs", "nowhere"], "Cannot read host memory"),
    ],
)
def test_a_floor_that_cannot_be_guarded_is_refused(container, options, cause):
    assert cause in container.refusal(options=options)


@pytest.mark.parametrize("ending", ["exit 0", "exit 7", "kill -KILL $$"])
def test_what_the_server_leaves_ends_with_it(guarded, ending):
    run = guarded("sh", "-c", f"sleep 600 & echo $!; (setsid sleep 600 & echo $!); {ending}")
    workers = [int(run.stdout.readline()) for _ in range(2)]
    assert run.wait(60) == {"exit 0": 0, "exit 7": 7}.get(ending, -9)
    assert not any(map(is_running, workers))
    assert "stops the processes that it left (2)" in run.stderr.read()


@pytest.mark.parametrize(("pressure", "code"), [(0.5, 7), (0.97, 98)])
def test_a_worker_that_ignores_sigterm_is_guarded_until_it_is_killed(
    guarded, machine, pressure, code
):
    run = guarded("sh", "-c", "trap '' TERM; sleep 600 & echo $!; exit 7")
    worker = int(run.stdout.readline())
    assert any("stops the processes" in line for line in run.stderr)
    machine.meminfo(pressure)
    assert run.wait(60) == code
    assert not is_running(worker)


def test_a_cgroup_is_guarded_at_the_limit_where_it_would_stall(guarded, machine):
    machine.write("proc/self/cgroup", "0::/")
    machine.write("sys/fs/cgroup/memory.max", "max")
    machine.write("sys/fs/cgroup/memory.high", 20 * GIB)
    machine.write("sys/fs/cgroup/memory.current", 10 * GIB)
    machine.write("sys/fs/cgroup/memory.stat", "")
    run = guarded("sh", "-c", "echo up; exec sleep 600")
    assert run.stdout.readline() == "up\n"
    machine.write("sys/fs/cgroup/memory.current", 18 * GIB)
    assert run.wait(60) == 98
    assert "cgroup / (memory.high) has 2.00 GiB available of 20.00 GiB" in run.stderr.read()
