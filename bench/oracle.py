"""Real upstream changes as the oracle: can a patch turn one release into the next?

    python bench/oracle.py [OLD:NEW ...] [--way git|diff|new ...]

For each pair, a patch is made from the two releases' Python files. Applied to the older, it must
give the newer's syntax tree in every file and revert to the byte; on the newer it must be
`upstream`. A file that patcher refuses by name is excluded, and the rest is tried again. Any other
failure, such as a wrong tree, ends the run.
"""

import argparse
import ast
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
from typing import Any

from patcher.install.releases.fetch import fetch_release
from patcher.registry.pattern import parse_python

PAIRS = (
    "0.11.1:0.11.2",
    "0.14.0:0.14.1",
    "0.15.0:0.15.1",
    "0.17.0:0.17.1",
    "0.18.0:0.18.1",
    "0.19.0:0.19.1",
    "0.20.0:0.20.1",
    "0.20.1:0.20.2",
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

Files = dict[str, bytes]


class Refused(Exception):
    """patcher did not take the patch; the argument is its JSON report."""


@dataclass
class Score:
    changed: list[str]
    refused: dict[str, str] = field(default_factory=dict)
    """Each file that was refused, with the reason."""

    @property
    def rate(self) -> float:
        return 1 - len(self.refused) / len(self.changed)


def score(pair: str, way: str, folder: Path) -> Score:
    """Raises AssertionError where patcher is wrong, or refuses without naming a file."""
    old_version, new_version = pair.split(":")
    old, new = unpack(old_version, folder / "a"), unpack(new_version, folder / "b")
    changed = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    if way == "diff":  # `diff -N` cannot tell an empty file from none, and so leaves it out
        changed = [path for path in changed if old.get(path) or new.get(path)]
    result, make = Score(changed), maker(way, folder)
    while True:
        try:
            make(sorted(result.refused))
            on_newer = patcher(folder, "check", ID, "--target", "b")
            patcher(folder, "apply", ID, "--target", "a")
            break
        except Refused as refusal:
            named = named_files(refusal.args[0], set(changed) - result.refused.keys())
            assert named, f"refused, but not by name: {refusal.args[0]}"
            result.refused |= named

    assert [patch["state"] for patch in on_newer["patches"]] == ["upstream"], on_newer
    handled, patched = set(changed) - result.refused.keys(), sources(folder / "a")
    for path in old.keys() | new.keys() | patched.keys():
        wanted = new.get(path) if path in handled else old.get(path)
        assert is_same_code(patched.get(path), wanted), f"{path} has the wrong tree"
    patcher(folder, "check", ID, "--applied", "--target", "a")
    patcher(folder, "revert", "--target", "a")
    assert sources(folder / "a") == old, "revert did not give the old bytes back"
    return result


def unpack(version: str, folder: Path) -> Files:
    release = fetch_release(f"vllm=={version}")
    release.unpack(folder)
    # New code may import an extension module, of which only the name matters.
    for path in release.files("vllm"):
        if path.endswith(".so"):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).touch()
    return sources(folder)


def sources(folder: Path) -> Files:
    files = (folder / "vllm").rglob("*.py")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def is_same_code(one: bytes | None, other: bytes | None) -> bool:
    if one == other or one is None or other is None:
        return one == other
    return ast.dump(parse_python(one.decode())) == ast.dump(parse_python(other.decode()))


def maker(way: str, folder: Path) -> Callable[[list[str]], None]:
    """What writes the patch, given the files to exclude."""
    patch = folder / "patches" / ID

    def with_new(excluded: list[str]) -> None:
        shutil.rmtree(patch, ignore_errors=True)
        options = [f"--exclude={path}" for path in excluded]
        patcher(folder, "new", ID, "--base", "a", "--target", "b", *options)

    def with_diff(excluded: list[str]) -> None:
        text = f'format = 1\ndiff = "bump.diff"\nexclude = {json.dumps(excluded)}\n'
        (patch / "patch.toml").write_text(text)

    if way == "new":
        return with_new
    patch.mkdir(parents=True)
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


def patcher(folder: Path, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "patcher", *arguments, "--json"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert ran.stdout, ran.stderr
    report: dict[str, Any] = json.loads(ran.stdout)
    if ran.returncode:
        raise Refused(report)
    return report


def named_files(report: dict[str, Any], files: set[str]) -> dict[str, str]:
    problems = [problem for patch in report["patches"] for problem in patch["problems"]]
    reasons = [" | ".join([problem["message"], *problem["lines"]]) for problem in problems]
    return {
        path: reason
        for reason in reasons or report["error"].splitlines()
        for path in files.intersection(re.findall(r"vllm/\S+?\.py", reason))
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", nargs="*", default=PAIRS, metavar="OLD:NEW")
    parser.add_argument("--way", action="append", choices=WAYS)
    options = parser.parse_args()
    rates = []
    for pair in options.pairs:
        for way in options.way or WAYS:
            started = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                result = score(pair, way, Path(folder))
            handled = f"{len(result.changed) - len(result.refused)}/{len(result.changed)}"
            seconds = time.monotonic() - started
            print(f"{pair:14} {way:4} {handled:>9} {result.rate:7.1%} {seconds:5.0f} s")
            for path, reason in result.refused.items():
                print(f"    {path}: {reason}")
            sys.stdout.flush()
            rates.append(result.rate)
    return int(min(rates) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
