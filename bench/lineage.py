"""What became of each function between two releases: the benchmark's ground truth.

It compares whole bodies as lines of text, and so shares nothing with what it is used to judge.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from patcher.engine.target import Target

MOVED, UNRELATED = 0.6, 0.3
"""The share of its lines that a function has in common with what it became; with anything else."""

_DEFINITION = re.compile(r"( *)(?:async )?(def|class) (\w+)")
_STRING = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'', re.DOTALL)


@dataclass(frozen=True, order=True)
class Function:
    file: str
    scope: str


Bodies = dict[Function, frozenset[str]]


@dataclass(frozen=True)
class Lineage:
    kept: list[Function]
    """Still there under the same name, and changed."""
    moved: dict[Function, Function]
    """Moved or renamed."""
    dropped: list[Function]
    """Gone, with nothing new that is like it."""
    unclear: int
    """How many are gone and are neither."""
    written: frozenset[str]
    """Every line that some function has gained."""
    lost: dict[Function, frozenset[str]]
    """The lines that each of `kept` has lost."""
    gained: dict[Function, frozenset[str]]


def lineage(old: Target, new: Target) -> Lineage:
    files = {path for target in (old, new) for path in target.files("vllm") if path.endswith(".py")}
    changed = sorted(path for path in files if old.read(path) != new.read(path))
    before, after = _bodies(old, changed), _bodies(new, changed)
    gained = {f: lines - before.get(f, frozenset()) for f, lines in after.items()}
    newcomers = defaultdict(list)
    for function in after.keys() - before.keys():
        for line in after[function]:
            newcomers[line].append(function)

    moved, dropped = {}, []
    for function in sorted(before.keys() - after.keys()):
        shared = Counter(other for line in before[function] for other in newcomers[line])
        shares = {f: 2 * n / (len(before[function]) + len(after[f])) for f, n in shared.items()}
        # A new model may copy a function in the release that reworks it where it is.
        stayed = {f: n for f, n in shares.items() if f.file == function.file and n >= MOVED}
        heirs = [f for f, n in (stayed or shares).items() if n == max((stayed or shares).values())]
        heirs = [f for f in heirs if f.scope == function.scope] or heirs
        if len(heirs) == 1 and shares[heirs[0]] >= MOVED:
            moved[function] = heirs[0]
        elif all(share < UNRELATED for share in shares.values()):
            dropped.append(function)
    kept = sorted(f for f in before.keys() & after.keys() if before[f] != after[f])
    moved = _told_from_boilerplate(moved, before, after)
    unclear = len(before.keys() - after.keys()) - len(moved) - len(dropped)
    written = frozenset(line for lines in gained.values() for line in lines)
    return Lineage(
        kept, moved, dropped, unclear, written, {f: before[f] - after[f] for f in kept}, gained
    )


def _told_from_boilerplate(
    pairs: dict[Function, Function], before: Bodies, after: Bodies
) -> dict[Function, Function]:
    """A dropped model's `forward` is like any new model's, and has not moved there.

    So a pair counts only if it, or another of the same two classes, keeps its name or a line that
    was its alone.
    """

    def owners(old: Function, new: Function) -> tuple[Function, ...]:
        return tuple(Function(f.file, f.scope.partition(".")[0]) for f in (old, new))

    uses = Counter(line for lines in before.values() for line in lines)
    shown = {
        owners(old, new)
        for old, new in pairs.items()
        if old.scope == new.scope or any(uses[line] == 1 for line in before[old] & after[new])
    }
    return {old: new for old, new in pairs.items() if owners(old, new) in shown}


def _bodies(target: Target, paths: list[str]) -> Bodies:
    """The stripped lines of each function and method, without docstrings and comments."""
    bodies: dict[Function, set[str]] = defaultdict(set)
    for path in paths:
        above: list[tuple[int, str, str]] = []
        for line in _STRING.sub('""', (target.read(path) or b"").decode()).split("\n"):
            code = line.strip()
            if len(code) < 4 or code[0] in "#)":
                continue
            indent = len(line) - len(line.lstrip())
            while above and above[-1][0] >= indent:
                above.pop()
            if above and above[-1][1] == "def":
                bodies[Function(path, above[-1][2])].add(code)
            elif found := _DEFINITION.match(line):
                above.append(
                    (indent, found[2], f"{above[-1][2]}.{found[3]}" if above else found[3])
                )
    return {function: frozenset(lines) for function, lines in bodies.items()}
