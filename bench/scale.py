"""Time each kind of large job at two sizes, to show that time grows no faster than the job.

It exits 1 if a job of ten times the size takes more than `MOST_GROWTH` times the CPU.
"""

import argparse
import compileall
import difflib
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from patcher import __path__ as package_folders

PATCHER = Path(sys.executable).parent / "patcher"
MODULE = "vllm/m.py"
MOST_GROWTH = 11


@dataclass(frozen=True)
class Job:
    name: str
    size: int
    """The larger size. The smaller one is a tenth of it."""
    write: Callable[[Path, int], None]
    """Write the install and the patches of one size into a folder."""
    exit_code: int = 0
    meddle: Callable[[Path], None] | None = None
    """Change the patched install as someone else might."""


def functions(count: int) -> str:
    """Return a module of four lines a function."""
    text = "def g(*a):\n    pass\n"
    for number in range(count):
        text += f"def f{number}(a):\n    x{number} = g(a, {number})\n"
        text += f"    y = x{number} + 1\n    return y\n"
    return text


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_patch(folder: Path, name: str, header: str = "", **edit: str) -> None:
    text = f'format = 1\n{header}\n[[edit]]\nfile = "{MODULE}"\n'
    for key, value in edit.items():
        text += f"{key} = {json.dumps(value)}\n"
    write(folder / "patches" / name / "patch.toml", text)


def write_diff(folder: Path, path: str, old: str, new: str) -> None:
    write(folder / "site" / path, old)
    lines = difflib.unified_diff(
        old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}"
    )
    write(folder / "patches" / "fix.diff", "".join(lines))


def spread_of_statements(folder: Path, size: int) -> None:
    body = "".join(f"    self.a{number} = {number}\n" for number in range(size))
    write(folder / "site" / MODULE, f"def f(self):\n{body}")
    write_patch(folder, "fix", scope="f", find="self.$A = $X\n$$$\nself.last = 1", after="pass")


def spreads_in_a_call(folder: Path, size: int) -> None:
    arguments = "".join(f"        {number},\n" for number in range(size))
    write(folder / "site" / MODULE, f"def f(g):\n    g(\n{arguments}    )\n")
    find = "g($$$, $A, $$$, $B, $$$, $C, $$$, None)"
    write_patch(folder, "fix", scope="f", find=find, replace="g()")


def hunks(folder: Path, size: int) -> None:
    old = functions(5 * size)
    new = old.replace("0)\n", "0, 0)\n").replace("5)\n", "5, 0)\n")
    write_diff(folder, MODULE, old, new)


def reformat(folder: Path) -> None:
    """Change the layout of each block's code, and put a blank line below it."""
    path = folder / "site" / MODULE
    text = path.read_text().replace(", 0)\n", ", 0,)\n")
    path.write_text(text.replace("    # patcher:end", "\n    # patcher:end"))


def patches(folder: Path, size: int) -> None:
    write(folder / "site" / MODULE, functions(size))
    for number in range(size):
        find, replace = f"g(a, {number})", f"g(a, {number}, 0)"
        write_patch(folder, f"p{number}", scope=f"f{number}", find=find, replace=replace)


def drifted_patches(folder: Path, size: int) -> None:
    patches(folder, size)
    write(folder / "site" / MODULE, functions(size).replace("g(a, ", "g(a, a, "))


def chain(folder: Path, size: int) -> None:
    write(folder / "site" / MODULE, functions(500))
    for number in range(size):
        header = ""
        if number:
            header = f'requires = ["p{number - 1}"]'
        find = f"x{number} = g(a, {number})"
        write_patch(folder, f"p{number}", header, scope=f"f{number}", find=find, after="g()")


def table(folder: Path, size: int) -> None:
    """Write a kernel's tuning table, in which most lines repeat, and a diff that changes some."""
    rows = {}
    for number in range(size // 5):
        rows[f"n{number}"] = {"warps": 2 ** (number % 4), "stages": number % 3, "block": 64}
    old = json.dumps(rows, indent=1) + "\n"
    for name in list(rows)[5::100]:
        rows[name]["block"] = 32
    write_diff(folder, "vllm/table.json", old, json.dumps(rows, indent=1) + "\n")


def edit_table(folder: Path) -> None:
    path = folder / "site" / "vllm" / "table.json"
    rows = json.loads(path.read_text())
    for name in list(rows)[::10]:
        rows[name]["warps"] = 16
    path.write_text(json.dumps(rows, indent=1) + "\n")


JOBS = [
    Job("Statements under one `$$$`", 1000, spread_of_statements, exit_code=1),
    Job("Arguments under four `$$$`", 1000, spreads_in_a_call, exit_code=1),
    Job("Hunks in a file", 2000, hunks),
    Job("Patches in a file", 1000, patches),
    Job("Patches in a file that was then formatted", 1000, patches, meddle=reformat),
    Job("Drifted patches in a file", 300, drifted_patches, exit_code=1),
    Job("Patches in a chain of `requires`", 100, chain),
    Job("Lines of a JSON file that others have edited", 50_000, table, meddle=edit_table),
]


def cpu_seconds(folder: Path, command: str, exit_code: int) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    arguments = [PATCHER, command, "--target", "site"]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != exit_code:
        sys.exit(f"`{command}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def prepare(job: Job, folder: Path, size: int) -> None:
    write(folder / "site" / "vllm" / "__init__.py", "")
    job.write(folder, size)
    ids = sorted(path.stem for path in (folder / "patches").iterdir())
    write(folder / "patcher.toml", f"format = 1\nselect = {json.dumps(ids)}\n")


def measure(job: Job, size: int) -> dict[str, float]:
    """Return the CPU time of `apply` and, if the patches fit, of `apply` again and `revert`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(job, folder, size)
        seconds = {"apply": cpu_seconds(folder, "apply", job.exit_code)}
        if job.meddle:
            job.meddle(folder)
        if job.exit_code == 0:
            seconds["again"] = cpu_seconds(folder, "apply", 0)
            seconds["revert"] = cpu_seconds(folder, "revert", 0)
        return seconds


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    compileall.compile_dir(package_folders[0], quiet=1)
    print("| Job | Sizes | `apply` | `apply` again | `revert` | Most growth |")
    print("|---|---|---|---|---|---|")
    growths = []
    for job in JOBS:
        small, large = measure(job, job.size // 10), measure(job, job.size)
        cells = [f"{small[step]:.1f}, {large[step]:.1f}" for step in small]
        cells += [""] * (3 - len(cells))
        growths.append(max(large[step] / small[step] for step in small))
        sizes = f"{job.size // 10:,}; {job.size:,}"
        print(f"| {job.name} | {sizes} | {' | '.join(cells)} | {growths[-1]:.1f} |", flush=True)
    sys.exit(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    main()
