"""Time an exported file beside `apply` and GNU patch, on a recipe of a dozen real diffs.

    python -m bench.export [--release VERSION] [--next VERSION | --diffs FOLDER] [--rounds N]

The diffs are vLLM's own changes from one release to the next, one file each, as backports are.
Times are CPU times of whole processes, less Python's start-up. It needs GNU patch.
"""

import argparse
import json
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from difflib import unified_diff
from pathlib import Path

from bench.speed import Command, cpu_of_children, run
from patcher.targets.releases.fetch import fetch_release
from patcher.targets.wheel import Release

DIFFS = 12
CANDIDATES = 40
LINES = range(20, 400)
PATCHER = [sys.executable, "-m", "patcher"]


def write_backports(folder: Path, old: Release, new: Release) -> None:
    paths = sorted(set(old.files("vllm")) & set(new.files("vllm")))
    random.Random(0).shuffle(paths)
    written = 0
    for path in filter(lambda path: path.endswith(".py"), paths):
        before, after = ((it.read(path) or b"").decode().splitlines(True) for it in (old, new))
        diff = list(unified_diff(before, after, f"a/{path}", f"b/{path}"))
        if len(diff) in LINES:
            (folder / f"d{written:02}.diff").write_text("".join(diff))
            written += 1
        if written == CANDIDATES:
            return


def keep_a_dozen_that_pass(folder: Path, site: Path) -> list[Path]:
    """Delete the diffs that do not pass, such as those that need another file's change."""
    while True:
        diffs = sorted(folder.iterdir())
        command = [*PATCHER, "check", "--json", "--target", site, *(diff.stem for diff in diffs)]
        checked = subprocess.run(command, cwd=folder.parent, capture_output=True)
        states = {patch["id"]: patch["state"] for patch in json.loads(checked.stdout)["patches"]}
        unfit = [diff for diff in diffs if states[diff.stem] != "pending"] or diffs[DIFFS:]
        if not unfit:
            return diffs
        for diff in unfit:
            diff.unlink()


def cpu_seconds(commands: Sequence[Command], folder: Path, prepare: Callable[[], None]) -> float:
    prepare()
    start = cpu_of_children()
    for command in commands:
        run(command, folder)
    return cpu_of_children() - start


def measure(folder: Path, release: Release, rounds: int) -> None:
    stock, site = folder / "stock", folder / "site"
    release.unpack(stock)
    diffs = keep_a_dozen_that_pass(folder / "patches", stock)
    ids = [diff.stem for diff in diffs]
    run([*PATCHER, "export", "diffs.py", "--target", stock, *ids], folder)
    run([*PATCHER, "export", "all.py", "--target", stock], folder)
    run([sys.executable, "-m", "venv", "--without-pip", "bare"], folder)
    bare = folder / "bare/bin/python"

    def fresh() -> None:
        # Both writers replace a file by renaming, so the links leave the stock as it is.
        shutil.rmtree(site, ignore_errors=True)
        run(["cp", "-al", stock, site], folder)

    works: dict[str, Sequence[Command]] = {
        "start-up": [[bare, "-c", "pass"]],
        "GNU patch": [["patch", "-p1", "-d", site, "-i", diff] for diff in diffs],
        "`apply`": [[*PATCHER, "apply", "--target", site, *ids]],
        "The exported file": [[bare, "diffs.py", site]],
        "`apply`, with the default patches": [[*PATCHER, "apply", "--target", site]],
        "The exported file, with the default patches": [[bare, "all.py", site]],
    }
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, commands in works.items():
            times[name].append(cpu_seconds(commands, folder, fresh))
    start_up = statistics.median(times.pop("start-up"))
    gnu_patch = statistics.median(times.pop("GNU patch"))
    print(f"{len(diffs)} diffs on {release.location}, Python {platform.python_version()}\n")
    print("| Work | CPU ms | Of GNU patch's | Of `apply`'s |\n|---|---|---|---|")
    print(f"| GNU patch | {gnu_patch * 1000:.0f} | | |")
    for name, seconds in times.items():
        own = statistics.median(seconds) - start_up
        applying = statistics.median(times[name.replace("The exported file", "`apply`")]) - start_up
        print(f"| {name} | {own * 1000:.0f} | {own / gnu_patch:.1f} | {own / applying:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--release", default="0.31.0")
    parser.add_argument("--next", default="0.32.0")
    parser.add_argument("--diffs", type=Path, help="a folder of your own diffs for the release")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    release = fetch_release(f"vllm=={options.release}")
    with tempfile.TemporaryDirectory() as scratch:
        patches = Path(scratch, "patches")
        if options.diffs:
            shutil.copytree(options.diffs, patches)
        else:
            patches.mkdir()
            write_backports(patches, release, fetch_release(f"vllm=={options.next}"))
        measure(Path(scratch), release, options.rounds)


if __name__ == "__main__":
    main()
