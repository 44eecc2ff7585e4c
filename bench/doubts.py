"""Are doubts raised where they must be, and rarely elsewhere?

    python -m bench.doubts [moved] [merged] [private] [--tuning] [--each N] [--verbose]

moved    A diff deletes a statement. The next release has that statement elsewhere in its file, and
         so has the diff's result too. None may read `upstream`.
merged   A patch is what one release changed in one file, in at most 60 lines. On that release 95%
         must read `upstream` with no answer.
private  The same kind of patch is taken two releases early, where upstream does not have it yet.
         Any doubt there is answered. Of those that fit one release on, under 3% may be `unsure`.
"""

import argparse
import ast
import difflib
import gc
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from bench.backports import MOST_LINES, Backport, judge, release
from patcher.checks import checked_plan
from patcher.engine.outcome import Outcome, State
from patcher.engine.questions import answers_for
from patcher.errors import PatcherError
from patcher.registry.answers import answered
from patcher.registry.load import parse_patch
from patcher.registry.patch import Patch, Selection
from patcher.syntax.source import parse_python
from patcher.syntax.text import is_python, split_lines

# Each number is the minor version before a bump.
TUNING = (15, 19, 24, 29, 34)
REPORTED = (11, 13, 17, 21, 23, 26, 28, 31, 32, 33)
CONTEXT = 3


class Tally(Counter[str]):
    verbose = False

    def add(self, name: str, outcome: Outcome, is_fault: bool, *where: str) -> None:
        self[f"{name}: all"] += 1
        self[f"{name}: {outcome.state.value}"] += 1
        if is_fault and self.verbose:
            print(name, outcome.state.value, *where, outcome.detail[:200], flush=True)
            for problem in outcome.problems[:1]:
                print(*problem.lines[:12], sep="\n")

    def share(self, name: str, state: str) -> float:
        return self[f"{name}: {state}"] / max(self[f"{name}: all"], 1)


def changed_files(old: str, new: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield each source that two releases both have and that differs, in a seeded order."""
    paths = list(filter(is_python, release(new).files("vllm")))
    random.Random(0).shuffle(paths)
    for path in paths:
        before, after = release(old).read(path), release(new).read(path)
        # difflib makes a broken diff of a file that lacks its last line end.
        if before and after and before != after and before[-1:] == after[-1:] == b"\n":
            yield path, list(split_lines(before.decode())), list(split_lines(after.decode()))


def closed_gaps(old: list[str], new: list[str]) -> Iterator[range]:
    """Yield the old rows whose context above and below is side by side in the new file."""
    rows_of = defaultdict(list)
    for row in range(len(old)):
        rows_of[tuple(old[row : row + CONTEXT])].append(row)
    for row in range(CONTEXT, len(new) - CONTEXT + 1):
        above = rows_of.get(tuple(new[row - CONTEXT : row]), ())
        below = rows_of.get(tuple(new[row : row + CONTEXT]), ())
        if len(above) == len(below) == 1 and above[0] + CONTEXT < below[0]:
            yield range(above[0] + CONTEXT, below[0])


def statements(lines: list[str]) -> list[ast.stmt]:
    return [node for node in ast.walk(parse_python("".join(lines))) if isinstance(node, ast.stmt)]


def moved_statements(old: list[str], new: list[str]) -> Iterator[range]:
    """Yield each gap that holds one statement, which the new file has as often as the old."""
    gaps = list(dict.fromkeys(closed_gaps(old, new)))
    if not gaps:
        return
    before, after = statements(old), statements(new)
    for gap in gaps:
        code = [row for row in gap if old[row].strip()[:1] not in ("", "#")]
        for node in before:
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())]) - 1
            if code and (first, node.end_lineno) == (code[0], code[-1] + 1):
                if times(node, after) >= times(node, before):
                    yield gap
                break


def times(wanted: ast.stmt, among: list[ast.stmt]) -> int:
    code = ast.dump(wanted)
    return sum(type(node) is type(wanted) and ast.dump(node) == code for node in among)


def diff_of(path: str, old: list[str], new: list[str]) -> Patch:
    text = "".join(difflib.unified_diff(old, new, f"a/{path}", f"b/{path}"))
    return parse_patch(text, Path("x.diff"))


def score_moved(old: str, new: str, tally: Tally, _each: int) -> None:
    for path, before, after in changed_files(old, new):
        for gap in moved_statements(before, after):
            patch = diff_of(path, before, before[: gap.start] + before[gap.stop :])
            outcome = judge(patch, release(new))
            is_fault = outcome.state is State.UPSTREAM
            tally.add("moved", outcome, is_fault, old, f"{path}:{gap.start + 1}")


def changes(old: str, new: str) -> Iterator[tuple[Backport, bool]]:
    """Yield each small change of a release, and whether some part of it only deletes lines."""
    for path, before, after in changed_files(old, new):
        steps = difflib.SequenceMatcher(None, before, after).get_opcodes()
        steps = [step for step in steps if step[0] != "equal"]
        change = Backport(path, (old, old, new))
        is_small = sum(b - a + d - c for _, a, b, c, d in steps) <= MOST_LINES
        if is_small and change.tree(1) != change.tree(2):
            yield change, any(step[0] == "delete" for step in steps)


def both_ways(change: Backport) -> Iterator[tuple[str, Patch]]:
    yield "diff", change.as_diff()
    try:
        yield "new", change.by_new()
    except PatcherError:  # it needs what the same release added to another file
        return


def score_merged(old: str, new: str, tally: Tally, each: int) -> None:
    for change, deletes in islice(changes(old, new), each):
        for way, patch in both_ways(change):
            outcome = judge(patch, release(new))
            is_fault = outcome.state is not State.UPSTREAM
            tally.add(f"merged, {way}", outcome, is_fault, old, change.path)
            if deletes:
                tally.add(f"merged, {way}, with a deletion", outcome, False)


def score_private(old: str, new: str, tally: Tally, each: int) -> None:
    later = f"0.{int(new.split('.')[1]) + 1}.0"
    for change, _ in islice(changes(new, later), each):
        for way, patch in both_ways(change):
            first = checked_plan(release(old), Selection((patch,), type_check=False))
            if first.outcomes[0].state not in (State.PENDING, State.UNSURE):
                continue
            is_unsure = first.outcomes[0].state is State.UNSURE
            tally.add(f"at first sight, {way}", first.outcomes[0], is_unsure, old, change.path)
            outcome = judge(answered(patch, answers_for(first)), release(new))
            if outcome.state in (State.PENDING, State.UNSURE):
                is_unsure = outcome.state is State.UNSURE
                tally.add(f"private, {way}", outcome, is_unsure, new, change.path)


PARTS = {"moved": score_moved, "merged": score_merged, "private": score_private}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--tuning", action="store_true", help="use the bumps that were tuned on")
    parser.add_argument("--each", type=int, default=16, help="changes for each bump")
    parser.add_argument("--verbose", action="store_true", help="print each fault")
    arguments = parser.parse_args()
    gc.set_threshold(200_000)

    tally = Tally()
    tally.verbose = arguments.verbose
    for minor in TUNING if arguments.tuning else REPORTED:
        for part in arguments.parts or PARTS:
            PARTS[part](f"0.{minor}.0", f"0.{minor + 1}.0", tally, arguments.each)
        release.cache_clear()
        print(f"0.{minor + 1}.0 is done", file=sys.stderr)
    for name, number in sorted(tally.items()):
        print(f"{name}: {number}")

    is_met = not tally["moved: upstream"]
    for way in ("diff", "new"):
        if tally[f"merged, {way}: all"]:
            is_met &= tally.share(f"merged, {way}", "upstream") >= 0.95
        is_met &= tally.share(f"private, {way}", "unsure") < 0.03
    return int(not is_met)


if __name__ == "__main__":
    raise SystemExit(main())
