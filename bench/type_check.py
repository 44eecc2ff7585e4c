"""The checks of new code on real history: false refusals, renamed names caught, and the cost.

    python -m bench.type_check [--files N] [--rounds N] [--show] [OLD:NEW ...]
    python -m bench.type_check --cost    # needs GNU time

Each file that upstream changed in a bump becomes a patch. The target is the newer release with
those files put back, so the patched result is upstream's own code and any refusal is false.
The checks were tuned on `TUNING`. The default bumps share no release with those.
"""

import argparse
import ast
import difflib
import gc
import hashlib
import random
import re
import resource
import shlex
import shutil
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import ty

from patcher.checks import checked_plan
from patcher.checks.types import type_errors
from patcher.engine.outcome import Outcome, Problem
from patcher.engine.plan import Plan
from patcher.registry.diff import parse_diff
from patcher.registry.patch import Patch, Selection
from patcher.syntax.bindings import is_type_checking
from patcher.syntax.source import Source
from patcher.syntax.text import split_lines
from patcher.targets.releases.fetch import fetch_release
from patcher.targets.wheel import Release

TUNING = [f"0.{minor}.0:0.{minor + 1}.0" for minor in (19, 20, *range(22, 29))]
BUMPS = [f"0.{minor}.0:0.{minor + 1}.0" for minor in range(30, 35)]
LARGE_FILES = [
    "vllm/v1/worker/gpu_model_runner.py",
    "vllm/v1/core/sched/scheduler.py",
    "vllm/config/vllm.py",
]
KINDS = ["self.name", "other attribute", "envs.NAME", "keyword", "import"]

Tally = Counter[str]


@dataclass(frozen=True)
class Use:
    """A name that new code uses, and that vLLM itself defines."""

    kind: str
    name: str
    offset: int


@dataclass(frozen=True)
class Vocabulary:
    functions: frozenset[str]
    members: frozenset[str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("bumps", nargs="*", default=BUMPS, metavar="OLD:NEW")
    parser.add_argument("--files", type=int, default=100, help="changed files in a bump")
    parser.add_argument("--rounds", type=int, default=2, help="runs with renamed names, a bump")
    parser.add_argument("--show", action="store_true", help="print each alarm and each miss")
    parser.add_argument("--cost", action="store_true", help="measure three large files instead")
    options = parser.parse_args()
    gc.set_threshold(200_000)  # as the command line does
    if options.cost:
        measure_cost()
        return
    tally = Tally()
    for bump in options.bumps:
        old, new = (fetch_release(f"vllm=={version}") for version in bump.split(":"))
        tally += measure(old, new, options)
        gc.collect()
        print(f"{bump} is done", file=sys.stderr)
    print(f"Upstream's changes: {tally['files']} files, {tally['refused']} refused, ", end="")
    print(f"{tally['warned']} warned of\n")
    print("| Renamed | To | Cases | Refused | Only warned of |\n|---|---|---|---|---|")
    for to in ("a new name", "a name in use"):
        for kind in (*KINDS, "all"):
            cases, refused, warned = (tally[f"{to} {kind} {n}"] for n in ("", "refused", "warned"))
            share = f"{refused / max(cases, 1):.0%}"
            print(f"| {kind} | {to} | {cases} | {refused} ({share}) | {warned} |")


def measure(old: Release, new: Release, options: argparse.Namespace) -> Tally:
    chance = random.Random(new.contents.version)
    before, after = sources_of(old), sources_of(new)
    changed = [path for path in sorted(after) if before.get(path, after[path]) != after[path]]
    paths = chance.sample(changed, min(options.files, len(changed)))
    target = with_files(new, {path: before[path] for path in paths})

    tally = Tally(files=len(paths))
    sound = []
    for path, outcome in outcomes(target, {path: after[path] for path in paths}).items():
        tally["refused"] += bool(outcome.problems)
        tally["warned"] += bool(outcome.warnings)
        if not (outcome.problems or outcome.warnings):
            sound.append(path)
        elif options.show:
            for problem in (*outcome.problems, *outcome.warnings):
                print(problem.kind.name, problem.message, *problem.lines[:2], sep=" | ")

    if not options.rounds:
        return tally
    words = vocabulary(after)
    members = sorted(words.members)
    uses = {path: list(uses_in(path, before[path], after[path], words)) for path in sound}
    for number in range(options.rounds):
        to = ("a new name", "a name in use")[number % 2]
        chosen = {path: chance.choice(uses[path]) for path in sound if uses[path]}
        texts = {}
        for path, use in chosen.items():
            name = use.name + "_v2"
            if to == "a name in use":
                name = chance.choice(members)
                while name in after[path]:
                    name = chance.choice(members)
            texts[path] = renamed(after[path], use, name)
        target = with_files(new, {path: before[path] for path in texts})
        for path, outcome in outcomes(target, texts).items():
            verdict = "refused" if outcome.problems else "warned" if outcome.warnings else "missed"
            for kind in (chosen[path].kind, "all"):
                tally.update([f"{to} {kind} ", f"{to} {kind} {verdict}"])
            if options.show and verdict != "refused":
                line = texts[path].splitlines()[texts[path].count("\n", 0, chosen[path].offset)]
                why = [warning.message.rpartition(";")[2] for warning in outcome.warnings]
                print(verdict, chosen[path].name, path, line.strip(), *why[:1], sep=" | ")
    return tally


def sources_of(release: Release) -> dict[str, str]:
    held = release.contents.held
    return {path: held[path].decode() for path in held if path.endswith(".py")}


def with_files(release: Release, texts: dict[str, str]) -> Release:
    held = {**release.contents.held, **{path: text.encode() for path, text in texts.items()}}
    contents = replace(release.contents, held=held)
    return Release(release.location, contents, release.fetch_file, release.package)


def patches_to(target: Release, texts: dict[str, str]) -> tuple[Patch, ...]:
    """Return a diff for each file, that gives it its new text."""
    patches = []
    for number, (path, text) in enumerate(texts.items()):
        old = split_lines((target.read(path) or b"").decode())
        lines = difflib.unified_diff(old, split_lines(text), f"a/{path}", f"b/{path}")
        written = "".join(line if line.endswith("\n") else line + "\n" for line in lines)
        diff = parse_diff(written, Path("upstream.diff"), (), "vllm")
        # With git's hash of the file, a hunk that fits twice goes where the diff says.
        data = target.read(path) or b""
        blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
        files = (replace(diff.files[0], blobs=(blob, "")),)
        patches.append(Patch(f"change-{number}", Path("upstream.diff"), diffs=files))
    return tuple(patches)


def outcomes(target: Release, texts: dict[str, str]) -> dict[str, Outcome]:
    patches = patches_to(target, texts)
    plan = checked_plan(target, Selection(patches))
    for outcome in plan.outcomes:
        outcome.problems[:] = filter(is_about_new_code, outcome.problems)
        outcome.warnings[:] = filter(is_about_new_code, outcome.warnings)
    return {path: plan.by_id[patch.id] for path, patch in zip(texts, patches, strict=True)}


def is_about_new_code(problem: Problem) -> bool:
    """Leave out the doubts of other checks, such as whether upstream has the change already."""
    if problem.kind.is_doubt:
        return problem.message.startswith(("the new code ", "it breaks code ", "the type check "))
    return "cache-key" not in problem.message


def vocabulary(sources: dict[str, str]) -> Vocabulary:
    """Return the names that vLLM defines, so that a bump of vLLM could rename them.

    A member's name has an underscore inside it. That leaves out most that torch and Python have
    too, such as `shape` and `append`.
    """
    text = "\n".join(sources.values())
    functions = re.findall(r"(?:def|class) (\w+)", text)
    members = re.findall(r"def (\w+)", text) + re.findall(r"self\.(\w+) *[:=](?!=)", text)
    members += re.findall(r"\n    (\w+): ", text)
    own = [name for name in members if "_" in name.strip("_") and not name.startswith("__")]
    return Vocabulary(frozenset(functions), frozenset(own))


def uses_in(path: str, old: str, new: str, words: Vocabulary) -> Iterator[Use]:
    """Yield the uses of vLLM's own names on the lines that a change adds."""
    source = Source(path, split_lines(new))
    old_lines = {line.strip() for line in old.splitlines()}
    foreign = set(re.findall(r"^(?:import|from) (?!vllm)(\w+)", new, re.MULTILINE))
    foreign |= {"F", "nn", "np", "tl", "triton"}
    for node in nodes_that_run(source.tree):
        for use in uses_of(node, source, words, foreign):
            if source.lines[source.row(use.offset)].strip() not in old_lines:
                yield use


def nodes_that_run(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes outside `if TYPE_CHECKING`, where a wrong name does no harm."""
    for child in ast.iter_child_nodes(node):
        if not is_type_checking(child):
            yield child
            yield from nodes_that_run(child)


def uses_of(node: ast.AST, source: Source, words: Vocabulary, foreign: set[str]) -> Iterator[Use]:
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        receiver = ast.unparse(node.value)
        kind = {"self": "self.name", "envs": "envs.NAME"}.get(receiver, "other attribute")
        if node.attr in words.members and receiver.partition(".")[0] not in foreign:
            yield Use(kind, node.attr, source.end(node) - len(node.attr))
    elif isinstance(node, ast.Call):
        steps = ast.unparse(node.func).split(".")
        is_own = steps[-1] in words.functions and steps[0] not in foreign
        if is_own and (len(steps) == 1 or steps[-1] in words.members):
            for keyword in node.keywords:
                if keyword.arg:
                    yield Use("keyword", keyword.arg, source.start(keyword))
    elif isinstance(node, ast.ImportFrom) and (node.level or str(node.module).startswith("vllm")):
        for alias in node.names:
            if alias.name != "*" and not alias.asname:
                yield Use("import", alias.name, source.start(alias))


def renamed(text: str, use: Use, name: str) -> str:
    if use.kind == "import":  # the file's other code keeps its name, so only the import is wrong
        name += f" as {use.name}"
    return text[: use.offset] + name + text[use.offset + len(use.name) :]


def measure_cost(runs: int = 3) -> None:
    """Measure the type check alone, on upstream's changes to three large files."""
    old, new = fetch_release("vllm==0.30.0"), fetch_release("vllm==0.31.0")
    target = with_files(new, {path: (old.read(path) or b"").decode() for path in LARGE_FILES})
    patches = patches_to(target, {path: (new.read(path) or b"").decode() for path in LARGE_FILES})
    plan = checked_plan(target, Selection(patches, type_check=False))
    assert plan.ok and plan.has_work
    plan = replace(plan, selection=Selection(patches))
    seconds = sorted(cpu_seconds(plan) for _ in range(runs))
    print(f"The type check takes {seconds[runs // 2]:.1f} s of CPU (median).")
    own, of_ty, of_copy = peak(plan)
    print(f"At its peak it holds {own / 1e6:.0f} MB in patcher, and {of_ty / 1e6:.0f} MB in ty.")
    print(f"The copy of the sources takes {of_copy / 1e6:.0f} MB.")


def cpu_seconds(plan: Plan) -> float:
    def spent() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start = spent()
    list(type_errors(plan))
    return spent() - start


def peak(plan: Plan) -> tuple[int, int, int]:
    """Return the bytes held here and in ty when their sum is highest, and those of the copy."""
    held = []
    with tempfile.TemporaryDirectory() as folder:
        # A child of this process would inherit its peak, so GNU time runs ty.
        wrapper, peaks, copy = Path(folder, "ty"), Path(folder, "peaks"), Path(folder, "copy")
        command = [shutil.which("time") or "time", "-f", "%M", "-ao", str(peaks), ty.find_ty_bin()]
        script = f'du -sk .. > {shlex.quote(str(copy))}\nexec {shlex.join(command)} "$@"'
        wrapper.write_text(f"#!/bin/sh\n{script}\n")
        wrapper.chmod(0o755)

        def about_to_run() -> str:
            held.append(tracemalloc.get_traced_memory()[0])
            return str(wrapper)

        tracemalloc.start()
        with mock.patch.object(ty, "find_ty_bin", about_to_run):
            list(type_errors(plan))
        moments = [(tracemalloc.get_traced_memory()[1], 0)]
        tracemalloc.stop()
        for own, kilobytes in zip(held, peaks.read_text().split(), strict=True):
            moments.append((own, int(kilobytes) * 1024))
        return *max(moments, key=sum), int(copy.read_text().split()[0]) * 1024


if __name__ == "__main__":
    main()
