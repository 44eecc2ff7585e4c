"""Diffs on real history: how many `rebase` carries to the next release, beside git and patch.

    python -m bench.bump [--seed N] [--each N] [--no-type-check] [OLD:NEW ...]
    python -m bench.bump --scale [OLD:NEW]

The merge was tuned on seeds 0, 1 and 3. Report on another. Odd and even seeds share no file.
"""

import argparse
import gc
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path

from bench.bump_shapes import SHAPES, Shape
from bench.diff_samples import Sample, drifting, fault_of, only_context_changed, text_of
from bench.history import PAIRS
from patcher.authoring.bases import Bump
from patcher.authoring.bump import rebase_recipe
from patcher.authoring.rebase_saving import file_changes
from patcher.authoring.snapshot import Snapshot, result_of
from patcher.authoring.writer import write_all
from patcher.checks import checked_plan
from patcher.errors import CannotRun
from patcher.registry.load import load_patch
from patcher.registry.patch import Selection
from patcher.report.diffs import file_diff
from patcher.targets.releases.fetch import fetch_release

Tally = Counter[tuple[str, ...]]
Result = dict[str, str] | None
"""The new text of each file that a tool changed, or None if it gave up."""
Tool = Callable[[Sample, Bump, Path], Result]
Tools = Mapping[str, Tool]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pairs", nargs="*", default=PAIRS, metavar="OLD:NEW")
    parser.add_argument("--seed", type=int, default=5)
    parser.add_argument("--each", type=int, default=30, help="diffs in a pair")
    parser.add_argument("--no-type-check", action="store_true", help="it takes most of the time")
    parser.add_argument("--scale", action="store_true", help="time recipes of 10 and 100 diffs")
    options = parser.parse_args()
    gc.set_threshold(200_000)
    if options.scale:
        print("\n".join(scale(options.pairs[-1], options.seed)))
        return
    tools = {
        "patcher rebase": partial(by_rebase, type_check=not options.no_type_check),
        "git merge-file": by_git,
        "patch -F2": by_patch,
    }
    tally = Tally()
    for pair in options.pairs:
        old, new = (fetch_release(f"vllm=={version}") for version in pair.split(":"))
        for release in (old, new):
            release.files = cache(release.files)  # Every plan lists the files again.
        rng = random.Random(f"{options.seed} {pair}")
        bump = Bump(new, old, may_fetch=False)
        samples = drifting(old, new, options.seed, rng)
        wanted = tally["all",] + options.each
        while tally["all",] < wanted:
            try:
                tally += measure(next(samples), bump, tools)
            except CannotRun as error:  # It is no patch of its own release, so it cannot drift.
                print(f"left out: {error}", file=sys.stderr)
                tally["left out",] += 1
        gc.collect()
        print(f"{pair} is done, after {time.process_time():.0f} s of CPU", file=sys.stderr)
    print("\n".join([*report(tally, tools), "", *real_shapes(tools)]))


def measure(sample: Sample, bump: Bump, tools: Tools) -> Tally:
    """Carry one diff with each tool, and count what came of it."""
    old, new = bump.base, bump.target
    kind = "edited lines"
    if only_context_changed(sample, text_of(new, sample.file)):
        kind = "context"
    tally = Tally([("all",), (kind,)])
    for name, tool in tools.items():
        with tempfile.TemporaryDirectory() as folder:
            result = tool(sample, bump, Path(folder))
        if result is None:
            verdict, fault = "refused", ""
        elif fault := fault_of(sample, old, new, result):
            verdict = "wrong"
        else:
            verdict = "right"
        tally[kind, name, verdict] += 1
        if name == "patcher rebase" and (fault or (kind, verdict) == ("context", "refused")):
            print(f"{verdict} on {new.location}: {fault}\n{sample.diff}", file=sys.stderr)
            for file, text in (result or {}).items():
                sys.stderr.writelines(file_diff(file, new.read(file), text.encode()))
    return tally


def by_rebase(sample: Sample, bump: Bump, folder: Path, *, type_check: bool) -> Result:
    """Rebase and save the diff, and return what the saved file then does."""
    path = folder / "sample.diff"
    path.write_text(sample.diff)
    (rebased,) = rebase_recipe(Selection((load_patch(path),), type_check=type_check), bump)
    if not rebased.ok:
        return None
    write_all(file_changes([rebased], [folder], folder))
    saved = Selection((load_patch(path),), type_check=False)
    result = result_of(checked_plan(bump.target, saved))
    return {file: text_of(result, file) for file in result.replaced}


def by_git(sample: Sample, bump: Bump, folder: Path) -> Result:
    sides = {
        "theirs": text_of(bump.target, sample.file),
        "base": sample.old,
        "ours": sample.patched,
    }
    for name, text in sides.items():
        (folder / name).write_text(text)
    return _run(["git", "merge-file", *sides], folder, sample)


def by_patch(sample: Sample, bump: Bump, folder: Path) -> Result:
    (folder / "theirs").write_text(text_of(bump.target, sample.file))
    (folder / "diff").write_text(sample.diff)
    return _run(["patch", "-F2", "--forward", "--batch", "theirs", "diff"], folder, sample)


def _run(command: list[str], folder: Path, sample: Sample) -> Result:
    """Run a tool that changes the file `theirs` in place."""
    if subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode:
        return None
    return {sample.file: (folder / "theirs").read_text()}


def real_shapes(tools: Tools) -> Iterator[str]:
    """Yield a table of what each tool makes of each shape, judged by running the merged code."""
    yield f"| Shape | {' | '.join(f'`{name}`' for name in tools)} |"
    yield "|---" * (1 + len(tools)) + "|"
    for shape in SHAPES:
        verdicts = [_verdict_on(shape, tool) for tool in tools.values()]
        yield f"| {shape.name} | {' | '.join(verdicts)} |"


def _verdict_on(shape: Shape, tool: Tool) -> str:
    release = fetch_release(f"vllm=={PAIRS[-1].partition(':')[2]}")
    sample = Sample("vllm/shape.py", (), shape.base, shape.patched)
    old, new = (Snapshot(release, {sample.file: t.encode()}) for t in (shape.base, shape.target))
    with tempfile.TemporaryDirectory() as folder:
        result = tool(sample, Bump(new, old, may_fetch=False), Path(folder))
    if result is None:
        return "stops"
    code = result.get(sample.file, shape.target) + shape.test
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    return "wrong" if ran.returncode else "right"


def scale(pair: str, seed: int) -> Iterator[str]:
    """Yield the CPU time of the real commands for recipes of drifted diffs, one to a file."""
    old, new = (f"vllm=={version}" for version in pair.split(":"))
    samples = drifting(fetch_release(old), fetch_release(new), seed, random.Random(seed))
    yield "| Drifted diffs | `check` | `rebase` |"
    yield "|---|---|---|"
    with tempfile.TemporaryDirectory() as folder:
        patches = Path(folder, "patches")
        patches.mkdir()
        files: set[str] = set()
        for size in (10, 100):
            while len(files) < size:
                if (sample := next(samples)).file not in files:
                    files.add(sample.file)
                    (patches / f"p{len(files)}.diff").write_text(sample.diff)
            check = _cpu_seconds(["check", "--target", new], folder)
            rebase = _cpu_seconds(["rebase", "--target", new, "--base", old], folder)
            yield f"| {size} | {check:.1f} s | {rebase:.1f} s |"


def _cpu_seconds(arguments: list[str], folder: str) -> float:
    before = os.times()
    command = [sys.executable, "-m", "patcher", *arguments]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode > 1 or "Traceback" in ran.stderr:
        sys.exit(ran.stderr)
    after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system


def report(tally: Tally, tools: Tools) -> Iterator[str]:
    def share(number: int, total: int) -> str:
        return f"{number} ({number / max(total, 1):.1%})"

    context, total = tally["context",], tally["all",]
    yield f"| Tool | Right, of all {total} | Right, of {context} with new context alone | Wrong |"
    yield "|---|---|---|---|"
    for name in tools:
        in_context = tally["context", name, "right"]
        right = in_context + tally["edited lines", name, "right"]
        wrong = tally["context", name, "wrong"] + tally["edited lines", name, "wrong"]
        yield f"| `{name}` | {share(right, total)} | {share(in_context, context)} | {wrong} |"
    yield f"\nLeft out, since patcher refuses them on their own release: {tally['left out',]}."


if __name__ == "__main__":
    main()
