"""Time patcher beside an earlier commit and beside plain scripts: whole processes, interleaved.

    python -m bench.speed [--against COMMIT] [--release VERSION] [--rounds N]

It needs git, GNU patch and GNU time.
"""

import argparse
import os
import platform
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.speed_inputs import write_inputs
from patcher.targets.releases.fetch import fetch_release

ROOT = Path(__file__).parent.parent
MATRIX = "vllm>=0.28,<=0.31.0"
BUILT_IN = "patcher/_patches"
NO_TYPES = "--no-type-check"
SAME = ("cache-key", "mamba-seed-fix", "memory-cap", "pinned-kv-profiling")
"""The patches on which two commits are compared, since their default ones may differ."""

Command = Sequence[object]


@dataclass
class Work:
    name: str
    commands: Sequence[Command]
    prepare: Callable[[], object]
    yardstick: "Work | None" = None
    goal: float | None = None
    exit_code: int = 0
    by_the_clock: bool = False
    """Whether elapsed time counts, and not CPU time, since the work uses both cores."""
    seconds: list[float] = field(default_factory=list)
    peak_mb: float = 0

    def run(self, folder: Path) -> None:
        """Time the commands once, on a freshly prepared install."""
        self.prepare()
        # A child of this process would inherit its peak, so GNU time measures the first command.
        measured = ["time", "-q", "-f", "%M", "-o", folder / "peak", *self.commands[0]]
        clock = cpu_of_children
        if self.by_the_clock:
            clock = time.perf_counter
        start = clock()
        for command in (measured, *self.commands[1:]):
            run(command, folder, self.exit_code)
        self.seconds.append(clock() - start)
        self.peak_mb = max(self.peak_mb, int((folder / "peak").read_text()) * 1024 / 1e6)

    def row(self) -> str:
        ratio = ""
        if self.yardstick:
            pairs = zip(self.seconds, self.yardstick.seconds, strict=True)
            ratio = f"{statistics.median(a / b for a, b in pairs):.2f} x {self.yardstick.name}"
        seconds, goal = statistics.median(self.seconds), self.goal or ""
        return f"| {self.name} | {seconds:.2f} | {ratio} | {goal} | {self.peak_mb:.0f} |"


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(command: Command, folder: Path, exit_code: int = 0) -> None:
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode != exit_code:
        sys.exit(f"{words[:12]} exited {done.returncode}:\n{done.stdout}{done.stderr}")


def installed(project: Path, folder: Path) -> Command:
    """Install patcher in a folder, with bytecode as pip leaves it, and return its command."""
    uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    run([*uv, "--no-deps", "--compile-bytecode", "--target", folder, project], folder.parent)
    return ["env", f"PYTHONPATH={folder}", sys.executable, folder / "bin" / "patcher"]


def checked_out(commit: str, folder: Path) -> Path:
    archive = folder.with_suffix(".tar")
    run(["git", "archive", "--output", archive, commit], ROOT)
    folder.mkdir()
    run(["tar", "-xf", archive], folder)
    return folder


def works(folder: Path, version: str, commit: str) -> list[Work]:
    release, site = fetch_release(f"vllm=={version}"), folder / "site"
    new = installed(ROOT, folder / "new")
    old = installed(checked_out(commit, folder / "checkout"), folder / "old")
    # The built-in patches themselves change, so each commit also gets the other's texts of them.
    mixed = installed(ROOT, folder / "mixed")
    shutil.rmtree(folder / "mixed" / BUILT_IN)
    shutil.copytree(folder / "old" / BUILT_IN, folder / "mixed" / BUILT_IN)
    old_mixed = installed(folder / "checkout", folder / "old-mixed")
    for patch in SAME:
        texts = folder / "old-mixed" / BUILT_IN / patch
        shutil.rmtree(texts)
        # A patch's test is no part of what it writes, and the earlier commit may not know of one.
        shutil.copytree(ROOT / "patches" / patch, texts, ignore=shutil.ignore_patterns("test.py"))
    inputs = write_inputs(folder / "inputs", release)

    def fresh() -> None:
        shutil.rmtree(site, ignore_errors=True)
        release.unpack(site)
        os.sync()

    def as_it_is() -> None:
        pass

    def on_site(patcher: Command, *arguments: object) -> list[Command]:
        return [[*patcher, *arguments, "--target", site]]

    def matrix(name: str, patcher: Command) -> Work:
        command = [*patcher, "matrix", MATRIX, *(f"--patch={patch}" for patch in SAME)]
        return Work(name, [command], lambda: run(command, folder), by_the_clock=True)

    apply, check = ["apply", *SAME], ["check", "--applied", *SAME]
    old_apply = Work("earlier `apply`", on_site(old, *apply), fresh)
    old_again = Work("earlier, nothing to do", on_site(old, *apply), as_it_is)
    old_check = Work("earlier `check --applied`", on_site(old, *check), as_it_is)
    same_apply = Work("earlier `apply`, today's texts", on_site(old_mixed, *apply), fresh)
    same_again = Work("earlier, nothing to do, today's texts", on_site(old_mixed, *apply), as_it_is)
    old_matrix = matrix("earlier `matrix`", old)
    new_matrix = matrix("`matrix`", new)
    new_matrix.yardstick = old_matrix

    scripts = Work("300 scripts", [[sys.executable, path, site] for path in inputs.scripts], fresh)
    fitting = ["apply", *inputs.ids, "--patch-dir", inputs.patches]
    drifting = ["apply", *inputs.ids, "--patch-dir", inputs.drifted]
    fresh()  # A patch that is drawn at random may raise a doubt, which a user would answer.
    run(on_site(new, "accept", *fitting[1:])[0], folder)
    patches = Work("300 patches", on_site(new, *fitting), fresh, scripts, 0.5)
    gnu_patch = [["patch", "-p1", "-d", site, "-i", diff] for diff in inputs.diffs]
    return [
        old_apply,
        old_again,
        old_check,
        same_apply,
        same_again,
        Work("`apply`, earlier texts", on_site(mixed, *apply), fresh, old_apply, 1.25),
        Work("Nothing to do, earlier texts", on_site(mixed, *apply), as_it_is, old_again, 1.1),
        Work("`apply`, no type check", on_site(new, *apply, NO_TYPES), fresh, old_apply),
        Work("`apply`, today's texts", on_site(new, *apply), fresh, same_apply, 1.25),
        Work("Nothing to do, today's texts", on_site(new, *apply), as_it_is, same_again, 1.1),
        Work("`apply`", on_site(new, *apply), fresh, old_apply),
        Work("Nothing to do", on_site(new, *apply), as_it_is, old_again),
        Work("`check --applied`", on_site(new, *check), as_it_is, old_check),
        Work("`apply`, every default patch", on_site(new, "apply"), fresh, old_apply),
        scripts,
        patches,
        Work("300 patches, no type check", on_site(new, *fitting, NO_TYPES), fresh, scripts, 0.2),
        Work("300 drifted patches", on_site(new, *drifting), fresh, patches, 3, exit_code=1),
        Work("GNU patch, 300 diffs", gnu_patch, fresh, scripts),
        old_matrix,
        new_matrix,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", default="b8321bd", metavar="COMMIT")
    parser.add_argument("--release", default="0.31.0")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        all_work = works(folder, options.release, options.against)
        for _ in range(options.rounds):
            for work in all_work:
                work.run(folder)
    print(f"vLLM {options.release}, Python {platform.python_version()}, {options.rounds} rounds\n")
    print("| Work | Seconds | Ratio | Goal | Peak MB |\n|---|---|---|---|---|")
    print("\n".join(work.row() for work in all_work))


if __name__ == "__main__":
    main()
