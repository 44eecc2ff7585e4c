"""Measure the guard of `patcher run`: whether it beats the kernel, how fast, and at what cost.

Needs root, `unshare` and `earlyoom`. earlyoom runs with --dryrun, alone in a PID namespace.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from guard_inputs import HUNGRY_SERVER, NAMESPACE, memory_cgroup, patcher_run

GIB = 2**30
FLOOR = 4 * GIB
RESTING_SERVER = ["sh", "-c", "echo ready; exec sleep 600"]


class Meminfo:
    """A made-up /proc/meminfo, so that the moment at which the floor is crossed is known."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.file = root / "proc/meminfo"
        self.file.parent.mkdir()
        self._descriptor = os.open(self.file, os.O_WRONLY | os.O_CREAT)

    def set(self, available: float) -> None:
        sizes = {"MemTotal": 128 * GIB, "MemAvailable": available, "SwapTotal": 0, "SwapFree": 0}
        lines = [f"{name}: {int(size) // 1024:12} kB\n" for name, size in sizes.items()]
        # earlyoom keeps the file open, so it is rewritten in place.
        os.pwrite(self._descriptor, "".join(lines).encode(), 0)


@contextmanager
def started(command: Sequence[str], ready: str) -> Iterator[subprocess.Popen[str]]:
    """Start a command, and wait for a line of its output that holds `ready`."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            wait_for(process, ready)
            yield process
        finally:
            process.kill()


def wait_for(process: subprocess.Popen[str], text: str) -> None:
    assert process.stdout
    if not any(text in line for line in process.stdout):
        raise SystemExit(f"{process.args!r} ended without saying {text!r}")


def guard(meminfo: Meminfo) -> tuple[list[str], str, str]:
    """Return the command, what it says when it is ready, and what it says when it has acted."""
    options = ("--min-available", str(FLOOR), "--rootfs", str(meminfo.root))
    return [*patcher_run(meminfo.root, *options), *RESTING_SERVER], "ready\n", "Killed the server"


def earlyoom(meminfo: Meminfo) -> tuple[list[str], str, str]:
    """Return the same for earlyoom, which says "low memory" before it looks for a victim."""
    floor = f"{FLOOR // 1024},{FLOOR // 1024}"
    script = f'mount --bind "$0" /proc/meminfo && exec earlyoom --dryrun -p -r 0 -M {floor}'
    return [*NAMESPACE, "sh", "-c", script, str(meminfo.file)], "SIGKILL when", "low memory"


def reaction(meminfo: Meminfo, watcher: tuple[list[str], str, str], rate: float) -> float:
    """Return the seconds from crossing the floor to the reaction, as memory falls at `rate`."""
    command, ready, acted = watcher
    headroom = random.uniform(4, 8) * GIB
    meminfo.set(FLOOR + headroom)
    crossed = []

    def fall() -> None:
        start = time.perf_counter()
        while (left := headroom - (time.perf_counter() - start) * rate) > 0:
            meminfo.set(FLOOR + left + 1024)
            time.sleep(0.002)
        crossed.append(time.perf_counter())
        meminfo.set(FLOOR - 2**20)

    with started(command, ready) as process:
        time.sleep(random.uniform(0.2, 1.2))
        # On a busy machine the stopwatch must not wait for a core. No child inherits this.
        niceness = os.getpriority(os.PRIO_PROCESS, 0)
        os.setpriority(os.PRIO_PROCESS, 0, -20)
        falling = threading.Thread(target=fall)
        falling.start()
        wait_for(process, acted)
        seconds = time.perf_counter() - crossed[0]
        os.setpriority(os.PRIO_PROCESS, 0, niceness)
        return seconds


def print_reactions(meminfo: Meminfo, trials: int) -> None:
    print("| Memory falls at | Guard, median (worst) | earlyoom, median (worst) |\n|---|---|---|")
    for rate in (4, 16):
        ours, theirs = [], []
        for _ in range(trials):
            ours.append(reaction(meminfo, guard(meminfo), rate * GIB) * 1000)
            theirs.append(reaction(meminfo, earlyoom(meminfo), rate * GIB) * 1000)
        cells = [f"{statistics.median(ms):.0f} ms ({max(ms):.0f})" for ms in (ours, theirs)]
        print(f"| {rate} GiB/s | {' | '.join(cells)} |", flush=True)


def print_costs(folder: Path, seconds: float) -> None:
    print("| At rest, above the floor by | Share of a core | Resident memory |\n|---|---|---|")
    for limit, headroom in ((4 * GIB, "3 GiB"), (GIB + 2**28, "under 256 MiB")):
        command = [*patcher_run(folder, "--min-available", "1G"), *RESTING_SERVER]
        with memory_cgroup(limit) as cgroup, started(cgroup.entering(command), "ready\n") as run:
            proc = Path(f"/proc/{run.pid}")
            before = int((proc / "schedstat").read_text().split()[0])
            time.sleep(seconds)
            spent = (int((proc / "schedstat").read_text().split()[0]) - before) / 1e9
            resident = int((proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        print(f"| {headroom} | {spent / seconds:.2%} | {resident / 1e6:.0f} MB |", flush=True)


def print_races(folder: Path, trials: int) -> None:
    print("| Started as | Stopped by the guard | Kills by the kernel |\n|---|---|---|")
    server = [sys.executable, "-S", "-c", HUNGRY_SERVER]
    guarded = [*patcher_run(folder, "--min-available", "512M"), *server]
    rows = {
        "a process": (guarded, trials),
        "PID 1": ([*NAMESPACE, *guarded], trials),
        "PID 1, with no floor": ([*NAMESPACE, *patcher_run(folder), *server], 1),
    }
    for name, (command, count) in rows.items():
        stopped = 0
        with memory_cgroup(GIB) as cgroup:
            for _ in range(count):
                if cgroup.run(command).returncode == 98 and not cgroup.processes():
                    stopped += 1
            print(f"| {name} | {stopped} of {count} | {cgroup.kernel_kills()} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--rest", type=float, default=20, help="seconds to measure at rest")
    parser.add_argument("--reactions", type=int, default=10, help="trials for each rate")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print_costs(folder, arguments.rest)
        print()
        print_races(folder, arguments.trials)
        print()
        print_reactions(Meminfo(folder), arguments.reactions)


if __name__ == "__main__":
    main()
