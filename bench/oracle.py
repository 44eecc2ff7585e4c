"""Real upstream changes as the oracle: can a patch turn one release into the next?

    python bench/oracle.py [OLD:NEW ...] [--way git|diff|new ...]

For each pair, a patch is made from the two releases' Python files. Applied to the older, it must
give the newer's syntax tree in every file and revert to the byte; on the newer it must be
`upstream`. Doubts are answered and counted. A file that patcher refuses by name is excluded, and
the rest is tried again. Any other failure, such as a wrong tree, ends the run. The releases are
patched in memory.
"""

import argparse
import ast
import gc
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from patcher.authoring.new_patch import make_patch
from patcher.authoring.saving import save
from patcher.authoring.snapshot import Snapshot, written
from patcher.authoring.wanted import from_hand_edit, problems_of
from patcher.checks import checked_plan, plan_revert
from patcher.engine.inventory import Inventory
from patcher.engine.outcome import State
from patcher.engine.plan import Plan
from patcher.engine.questions import answers_for
from patcher.engine.target import Target
from patcher.errors import PatchFailed
from patcher.registry.answers import answered
from patcher.registry.load import load_patch
from patcher.registry.patch import Patch, Selection
from patcher.syntax.source import parse_python
from patcher.syntax.text import is_python
from patcher.targets.releases.fetch import fetch_release
from patcher.targets.target import OpenTarget

PAIRS = (
    "0.11.1:0.11.2",
    "0.14.0:0.14.1",
    "0.15.0:0.15.1",
    "0.17.0:0.17.1",
    "0.18.0:0.18.1",
    "0.19.0:0.19.1",
    "0.20.0:0.20.1",
    "0.20.1:0.20.2",
    "0.20.0:0.20.2",
    "0.22.0:0.22.1",
    "0.25.0:0.25.1",
    "0.27.0:0.27.1",
    "0.12.0:0.13.0",
    "0.17.1:0.18.0",
    "0.20.2:0.21.0",
)
WAYS = ("git", "diff", "new")
GOAL = 0.99
ID = "bump"


class Base(Snapshot, OpenTarget):
    """The older release's sources, as a target that `patcher new` can compare with."""


@dataclass
class Score:
    changed: list[str]
    refused: dict[str, str] = field(default_factory=dict)
    """Each file that was refused, with the reason."""
    doubts: int = 0

    @property
    def rate(self) -> float:
        return 1 - len(self.refused) / len(self.changed)


def score(pair: str, way: str, folder: Path) -> Score:
    """Raises AssertionError where patcher is wrong, or refuses without naming a file."""
    old, new = (fetch_release(f"vllm=={version}") for version in pair.split(":"))
    paths = sorted(filter(is_python, {*old.files("vllm"), *new.files("vllm")}))
    changed = [path for path in paths if old.read(path) != new.read(path)]
    if way == "diff":  # `diff -N` cannot tell an empty file from none, and so leaves it out
        changed = [path for path in changed if old.read(path) or new.read(path)]
    # New code may import an extension module, of which the name is enough.
    others = (p for p in (*old.files("vllm"), *new.files("vllm")) if not is_python(p))
    base = Base(old, {path: b"" if path.endswith(".so") else None for path in others})

    result, make = Score(changed), maker(way, base, new, changed, folder)
    while True:
        try:
            patch = make(sorted(result.refused))
            (on_older, first), (on_newer, second) = (
                as_answered(side, patch) for side in (base, new)
            )
            result.doubts = first + second
            reasons = problems_of(on_older) + problems_of(on_newer)
        except PatchFailed as refusal:
            reasons = str(refusal).splitlines()
        if not reasons:
            break
        named = named_files(reasons, set(changed) - result.refused.keys())
        assert named, f"refused, but not by name: {reasons}"
        result.refused |= named

    assert on_newer.outcomes[0].state is State.UPSTREAM
    patched = written(on_older)
    for path in paths:
        wanted = (new if path in changed and path not in result.refused else old).read(path)
        assert is_same_code(patched.read(path), wanted), f"{path} has the wrong tree"
    reverted = written(plan_revert(Inventory(patched), [ID]))
    assert reverted.files("vllm") == base.files("vllm"), "revert left or lost a file"
    assert all(reverted.read(path) == old.read(path) for path in paths), "revert changed bytes"
    return result


def as_answered(target: Target, patch: Patch) -> tuple[Plan, int]:
    """Return a patch's plan with its doubts answered, and their number. Objections stay."""
    plan = checked_plan(target, Selection((patch,), type_check=False))
    if plan.outcomes[0].state is not State.UNSURE:
        return plan, 0
    answers = answers_for(plan)
    selection = Selection((answered(patch, answers),), type_check=False)
    return checked_plan(target, selection), len(answers)


def is_same_code(one: bytes | None, other: bytes | None) -> bool:
    """By `ast.dump`, not by patcher's own comparison of trees."""
    if one == other or one is None or other is None:
        return one == other
    return ast.dump(parse_python(one.decode())) == ast.dump(parse_python(other.decode()))


def named_files(reasons: list[str], files: set[str]) -> dict[str, str]:
    return {
        path: reason.strip()
        for reason in reasons
        for path in files.intersection(re.findall(r"vllm/\S+?\.py", reason))
    }


def maker(
    way: str, old: OpenTarget, new: Target, changed: list[str], folder: Path
) -> Callable[[list[str]], Patch]:
    """What writes and loads the patch, given the files to exclude."""
    patch = folder / ID

    def with_new(excluded: list[str]) -> Patch:
        edited = Snapshot(old, {path: new.read(path) for path in changed})
        wanted = from_hand_edit(old, edited, (), (), excluded)
        shutil.rmtree(patch, ignore_errors=True)
        save(patch, make_patch(ID, wanted, type_check=False))
        return load_patch(patch / "patch.toml")

    def with_diff(excluded: list[str]) -> Patch:
        text = f'format = 1\ndiff = "bump.diff"\nexclude = {json.dumps(excluded)}\n'
        (patch / "patch.toml").write_text(text)
        return load_patch(patch / "patch.toml")

    if way == "new":
        return with_new
    for side, release in (("a", old), ("b", new)):
        for path in changed:
            if (data := release.read(path)) is not None:
                (folder / side / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / side / path).write_bytes(data)
    patch.mkdir()
    (patch / "bump.diff").write_bytes(git_diff(folder) if way == "git" else plain_diff(folder))
    return with_diff


def git_diff(folder: Path) -> bytes:
    def git(*arguments: str) -> bytes:
        environ = os.environ | {"GIT_DIR": "git", "GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(["git", *arguments], cwd=folder, env=environ)

    git("init", "--quiet")
    trees = []
    for side in "ab":
        git(f"--work-tree={side}", "add", "--all", "*.py")
        trees.append(git("write-tree").decode().strip())
    return git("diff", *trees)


def plain_diff(folder: Path) -> bytes:
    command = ["diff", "-ruN", "a/vllm", "b/vllm"]
    return subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", nargs="*", default=PAIRS, metavar="OLD:NEW")
    parser.add_argument("--way", action="append", choices=WAYS)
    options = parser.parse_args()
    gc.set_threshold(200_000)  # as the command line does
    rates = []
    for pair in options.pairs:
        for way in options.way or WAYS:
            started = time.process_time()
            with tempfile.TemporaryDirectory() as folder:
                result = score(pair, way, Path(folder))
            handled = f"{len(result.changed) - len(result.refused)}/{len(result.changed)}"
            seconds = time.process_time() - started
            cost = f"{result.doubts:3} doubts {seconds:5.0f} s of CPU"
            print(f"{pair:14} {way:4} {handled:>9} {result.rate:7.1%} {cost}")
            for path, reason in result.refused.items():
                print(f"    {path}: {reason}")
            sys.stdout.flush()
            rates.append(result.rate)
    return int(min(rates) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
