"""A made-up machine, and `patcher watch` running on it as a user starts it."""

import json
import os
import subprocess
import sys
import time

GIB = 2**30
COMMAND = [sys.executable, "-m", "patcher", "watch"]


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class Machine:
    """A folder that stands for /sys and /proc."""

    def __init__(self, root):
        self.root = root

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".new").write_text(f"{text}\n")
        file.with_suffix(".new").replace(file)

    def gtt(self, pressure, card="card0"):
        self.write(f"sys/class/drm/{card}/device/mem_info_gtt_used", int(pressure * 100) * GIB)
        self.write(f"sys/class/drm/{card}/device/mem_info_gtt_total", 100 * GIB)

    def meminfo(self, pressure):
        available = round((1 - pressure) * 100) * 2**20
        self.write(
            "proc/meminfo",
            f"MemTotal: {100 * 2**20} kB\nMemFree: 1 kB\nMemAvailable: {available} kB",
        )


class Watch:
    def __init__(self, machine, url, *options, **environ):
        self._log = machine.root / "watch.log"
        defaults = ["--source", "amdgpu", "--interval", "0.05", "--min-idle", "0.2", "--json"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "--url", url, "--rootfs", machine.root, *defaults, *options],
                stdout=log,
                env={**os.environ, **environ},
            )

    def events(self, name):
        lines = self._log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def wait(self, name, count=1, seconds=30):
        """The `count`th event of that name."""
        return until(lambda: self.events(name)[count - 1 :], seconds)[0]
