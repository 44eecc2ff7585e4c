"""Time patcher against its yardsticks on a real release: whole processes, interleaved.

Needs GNU patch and GNU time on PATH, and `ast-grep` (pip install ast-grep-cli) for its row.
"""

import argparse
import compileall
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speed_inputs import write_codemod, write_inputs

from patcher import __path__ as package_folders
from patcher.targets.releases.fetch import fetch_release

BIN = Path(sys.executable).parent
WORKER = "vllm/v1/worker/gpu_worker.py"


@dataclass
class Work:
    name: str
    commands: Sequence[Sequence[object]]
    prepare: Callable[[], object]
    yardstick: "Work | None" = None
    target: float | None = None
    seconds: list[float] = field(default_factory=list)
    peak_mb: float = 0

    def run(self, folder: Path) -> None:
        """Time the commands once, on a freshly prepared install."""
        self.prepare()
        # A child of this process would inherit its peak, so GNU time measures the first command.
        measured = ["time", "-f", "%M", "-o", folder / "peak", *self.commands[0]]
        start = time.perf_counter()
        for command in (measured, *self.commands[1:]):
            subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
        self.seconds.append(time.perf_counter() - start)
        self.peak_mb = max(self.peak_mb, int((folder / "peak").read_text()) * 1024 / 1e6)

    def row(self) -> str:
        ratio = ""
        if self.yardstick:
            pairs = zip(self.seconds, self.yardstick.seconds, strict=True)
            ratio = f"{statistics.median(a / b for a, b in pairs):.2f} x {self.yardstick.name}"
        seconds, target = statistics.median(self.seconds), self.target or ""
        return f"| {self.name} | {seconds:.2f} | {ratio} | {target} | {self.peak_mb:.0f} |"


def works(folder: Path, version: str) -> list[Work]:
    release, site = fetch_release(f"vllm=={version}"), folder / "site"

    def fresh() -> None:
        shutil.rmtree(site, ignore_errors=True)
        release.unpack(site)
        subprocess.run(["sync", "-f", site], check=True)

    def patcher(*arguments: object) -> list[list[object]]:
        return [[BIN / "patcher", *arguments, "--target", site]]

    def as_it_is() -> None:
        pass

    few, many = (write_inputs(folder / f"n{count}", release, count) for count in (300, 3000))
    insert = ["-m", "libcst.tool", "codemod", "--no-format", write_codemod(folder), site / WORKER]
    codemod = Work("the codemod", [[sys.executable, *insert]], fresh)
    scripts = Work("300 scripts", [[sys.executable, s, site] for s in few.scripts], fresh)
    apply_few = patcher("apply", *few.ids, "--patch-dir", few.patches)
    apply_many = patcher("apply", *many.ids, "--patch-dir", many.patches)
    at_300 = Work("300 patches", apply_few, fresh, scripts, 0.33)
    gnu_patch = [["patch", "-p1", "-d", site, "-i", diff] for diff in few.diffs]
    ast_grep = [[BIN / "ast-grep", "scan", "-U", "-r", few.rules, *(site / f for f in few.files)]]
    return [
        codemod,
        Work("`apply`, default patches", patcher("apply"), fresh, codemod, 0.75),
        Work("`apply`, nothing to do", patcher("apply"), as_it_is, codemod, 0.4),
        Work("`check --applied`", patcher("check", "--applied"), as_it_is, codemod, 0.4),
        scripts,
        at_300,
        Work("3,000 patches", apply_many, fresh, at_300, 11),
        Work("GNU patch, 300 diffs", gnu_patch, fresh, scripts),
        *([Work("ast-grep, 300 rules", ast_grep, fresh, scripts)] * (BIN / "ast-grep").exists()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", default="0.31.0")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # As pip does, and did for libcst. An editable install under PYTHONDONTWRITEBYTECODE has none.
    compileall.compile_dir(package_folders[0], quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        all_work = works(folder, options.release)
        for _ in range(options.rounds):
            for work in all_work:
                work.run(folder)
    print(f"vLLM {options.release}, Python {platform.python_version()}, {options.rounds} rounds\n")
    print("| Work | Seconds | Ratio | Target | Peak MB |\n|---|---|---|---|---|")
    print("\n".join(work.row() for work in all_work))


if __name__ == "__main__":
    main()
