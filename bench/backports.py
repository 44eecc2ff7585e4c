"""Does a backport go in a second time, once upstream has merged and then reworded it?

    python bench/backports.py [--tuning] [--each N] [--verbose]

A backport is what one release changed in one file, if that is at most 60 lines. It is taken if a
later release has reworded some of those lines and undone none. Each becomes a patch twice: by
`patcher new`, and as a diff. On the later release neither may be `pending`. On the release before
the change, on the one before that, and on the release that made the change, a doubt is a
needless question. The type check, which is slow, runs only where a patch would else go in again.
"""

import argparse
import ast
import difflib
import gc
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from patcher.authoring.new_patch import make_patch
from patcher.authoring.snapshot import Snapshot
from patcher.authoring.wanted import from_hand_edit
from patcher.checks import checked_plan
from patcher.engine.outcome import Outcome, State
from patcher.engine.target import Target
from patcher.errors import PatcherError
from patcher.registry.load import parse_patch
from patcher.registry.patch import Patch, Selection
from patcher.syntax.source import parse_python
from patcher.syntax.text import is_python, split_lines
from patcher.targets.releases.fetch import fetch_release

# Each number is the minor version of a base. Its backports are the changes of the next release.
REPORTED = (12, 13, 17, 22, 33)
TUNING = tuple(minor for minor in range(14, 33) if minor not in REPORTED)
MOST_LINES = 60
GOAL = 0.01

release = cache(lambda version: fetch_release(f"vllm=={version}"))


@dataclass(frozen=True)
class Backport:
    path: str
    versions: tuple[str, ...]
    """The release before the base, the base, the one with the change, and a later one."""

    def lines(self, number: int) -> list[str]:
        return split_lines((release(self.versions[number]).read(self.path) or b"").decode())

    @property
    def is_reworded(self) -> bool:
        """Whether the later release has changed what the backport adds, and has undone nothing."""
        old, new, later = (_code(self.lines(number)) for number in (1, 2, 3))
        if old == new or new == later or not (old and later):
            return False
        size = 0
        is_changed = False
        later_text, later_lines = _text(later), set(later)
        for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if tag == "equal":
                continue
            size += (b - a) + (d - c)
            is_changed |= _text(new[c:d]) not in later_text
            fresh = set(new[c:d]) - set(old)
            survives = 2 * len(fresh & later_lines) > len(fresh)
            # A change is undone if its old lines are back. An insertion is undone if its
            # neighbours meet again, unless it has only moved.
            undone = old[a:b] or old[max(a - 1, 0) : a + 1]
            is_back = later_text.count(_text(undone)) > _text(new).count(_text(undone))
            is_back |= a < b and all(later.count(line) > new.count(line) for line in undone)
            if is_back and (a < b or not survives):
                return False
            if _has_left_no_trace(new[c:d], old, later):
                return False
        return is_changed and size <= MOST_LINES and self.tree(1) != self.tree(2)

    def tree(self, number: int) -> str:
        return ast.dump(parse_python("".join(self.lines(number))))

    def as_diff(self) -> Patch:
        names = f"a/{self.path}", f"b/{self.path}"
        text = "".join(difflib.unified_diff(self.lines(1), self.lines(2), *names))
        return parse_patch(text, Path("backport.diff"))

    def files_by_new(self) -> Mapping[str, bytes]:
        base = release(self.versions[1])
        edited = Snapshot(base, {self.path: release(self.versions[2]).read(self.path)})
        others = ["*[!y]", "*[!p]y"]  # to compare a data file, it would have to be fetched
        wanted = from_hand_edit(base, edited, (), (), others)
        return make_patch("backport", wanted, type_check=False).files

    def by_new(self) -> Patch:
        """Return the patch that `new` makes. Only to save time was it told not to check types."""
        files = self.files_by_new()
        made = parse_patch(files["patch.toml"].decode(), Path("backport/patch.toml"), files=files)
        return replace(made, type_check=True)


def _code(lines: list[str]) -> list[str]:
    """Return the lines that are neither blank nor comments, without their indentation."""
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def _has_left_no_trace(added: list[str], old: list[str], later: list[str]) -> bool:
    """Say whether some lines brought words to a file, and it later has none like any of them."""
    brought, kept = _words(added) - _words(old), _words(later) - _words(old)
    return bool(brought) and not any(difflib.get_close_matches(w, kept, 1, 0.8) for w in brought)


def _words(lines: list[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(lines)))


def _text(lines: list[str]) -> str:
    """Return code without white space, so that it is the same however it is wrapped."""
    return "".join("".join(lines).split())


def backports(versions: tuple[str, ...]) -> Iterator[Backport]:
    paths = list(filter(is_python, release(versions[2]).files("vllm")))
    random.Random(0).shuffle(paths)
    for path in paths:
        backport = Backport(path, versions)
        if backport.is_reworded:
            yield backport


def judge(patch: Patch, target: Target) -> Outcome:
    return checked_plan(target, Selection((patch,), type_check=False)).outcomes[0]


def score(backport: Backport, way: str, patch: Patch, tally: Counter[str], verbose: bool) -> None:
    *earlier, later = (judge(patch, release(version)) for version in backport.versions)
    unsure = [outcome for outcome in earlier if outcome.state is State.UNSURE]
    faults = [("asked where right", outcome) for outcome in unsure[:1]]
    if later.state is State.PENDING:
        later = checked_plan(release(backport.versions[-1]), Selection((patch,))).outcomes[0]
        tally[f"{way}: stopped by the type check"] += later.fails
    if later.state is State.PENDING:
        faults.append(("again", later))
    tally[way] += 1
    tally[f"{way}: stopped by a doubt"] += later.state is State.UNSURE
    for fault, outcome in faults:
        tally[f"{way}: {fault}"] += 1
        if verbose:
            print(way, fault, backport.path, *backport.versions, outcome.detail, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tuning", action="store_true", help="use the bumps that were tuned on")
    parser.add_argument("--each", type=int, default=32, help="backports for each bump")
    parser.add_argument("--verbose", action="store_true", help="print each fault")
    arguments = parser.parse_args()
    gc.set_threshold(200_000)

    tally: Counter[str] = Counter()
    for base in TUNING if arguments.tuning else REPORTED:
        versions = tuple(f"0.{base + step}.0" for step in (-1, 0, 1, 3))
        taken = 0
        for backport in backports(versions):
            diff = backport.as_diff()
            on_base = judge(diff, release(versions[1]))
            if on_base.problems and on_base.state is not State.UNSURE:
                continue  # it needs what the same release added to another file
            score(backport, "diff", diff, tally, arguments.verbose)
            try:
                score(backport, "new", backport.by_new(), tally, arguments.verbose)
            except PatcherError as error:
                tally["new: refused"] += 1
                print("new refused", backport.path, *versions, error, flush=True)
            taken += 1
            if taken == arguments.each:
                break
        release.cache_clear()
        print(f"{versions[2]}: {taken} backports", file=sys.stderr)

    for name, number in sorted(tally.items()):
        print(f"{name}: {number}")
    return int(any(tally[f"{way}: again"] > GOAL * tally[way] for way in ("diff", "new")))


if __name__ == "__main__":
    raise SystemExit(main())
