"""Measure what `patcher test` of one patch costs beyond the processes that run vLLM's code."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.rig.environment import environment

RELEASE = "0.31.0"
PATCH = "mamba-seed-fix"

# This stands in for the Python, and notes what the real one takes.
TIMER = """#!{own} -IS
import os, sys, time
started = time.monotonic()
status = os.spawnv(os.P_WAIT, {real!r}, [{real!r}, *sys.argv[1:]])
with open({log!r}, "a") as log:
    print(sum(os.times()[:4]), time.monotonic() - started, file=log)
sys.exit(status)
"""


def measure(target: str, python: Path) -> tuple[float, float, float]:
    """Return the CPU seconds of the processes, and the CPU and clock seconds beyond them."""
    with tempfile.TemporaryDirectory() as folder:
        timer, log = Path(folder, "timer"), Path(folder, "log")
        timer.write_text(TIMER.format(own=sys.executable, real=str(python), log=str(log)))
        timer.chmod(0o755)
        command = [sys.executable, "-m", "patcher", "test", PATCH, "--target", target]
        cpu_before, started = sum(os.times()[2:4]), time.monotonic()
        subprocess.run([*command, "--python", timer], cwd=folder, check=True, capture_output=True)
        cpu, clock = sum(os.times()[2:4]) - cpu_before, time.monotonic() - started
        rows = [[float(cell) for cell in line.split()] for line in log.read_text().splitlines()]
    # With one patch the processes run one after another, so their times add up.
    their_cpu, their_clock = map(sum, zip(*rows, strict=True))
    return their_cpu, cpu - their_cpu, clock - their_clock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    built = environment(RELEASE)
    print("| Target | Its processes, CPU | Beyond them, CPU | Beyond them, clock |")
    print("|---|---|---|---|")
    for name, target in ("An install", str(built.release)), ("A release", f"vllm=={RELEASE}"):
        results = [measure(target, built.python) for _ in range(rounds)]
        medians = [f"{statistics.median(column):.2f}" for column in zip(*results, strict=True)]
        print(f"| {name} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    main()
