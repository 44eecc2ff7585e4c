"""The ground truth of the benchmarks on history, and that their judges can say "wrong"."""

import random

import pytest

from bench import samples
from bench.diff_samples import Edit, Sample, fault_of, only_context_changed
from bench.history import judged, shape_of
from bench.lineage import Function, lineage
from patcher.drift.candidates import Candidate
from tests.memory import FILE, Memory

BODY = "    total = pool.free + pool.used\n    check(total)\n    return total\n"
OLD = Memory(f"def size(pool):\n{BODY}\n\ndef gone():\n    os.sync()\n")
NEW = Memory({FILE: "", "vllm/b.py": f"def capacity(pool):\n{BODY}"})


def test_a_function_is_followed_by_its_body():
    history = lineage(OLD, NEW)
    assert history.moved == {Function(FILE, "size"): Function("vllm/b.py", "capacity")}
    assert history.dropped == [Function(FILE, "gone")]


def test_even_and_odd_seeds_share_no_file_and_only_the_heir_is_right():
    trees = samples.Tree(OLD), samples.Tree(NEW)
    drawn = (samples.moved(*trees, lineage(OLD, NEW), seed, random.Random(0)) for seed in (0, 1))
    (case,) = (case for cases in drawn for case in cases)
    verdicts = [
        judged(case, Candidate("vllm/b.py", 0, scope, shape=shape_of(case.anchor)))
        for scope in ("capacity", "other")
    ]
    assert verdicts == ["right", "wrong"]


BEFORE = "def f(a):\n    x = a\n    log(x)\n    y = x\n    return y\n"
AFTER = "def f(a):\n    x = a\n    y = x\n    check(y)\n    return y\n"
PROBE = '    print("probe 0", y)\n'


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        (AFTER.replace("    check", PROBE + "    check"), ""),
        (AFTER.replace("    return", PROBE + "    return"), ""),
        (AFTER.replace("    y = x", PROBE + "    y = x"), "astray"),
        (AFTER.replace("    check", PROBE * 2 + "    check"), "twice"),
        (AFTER, "lost"),
        (AFTER.replace("    check(y)\n", PROBE), "another statement"),
        (AFTER.replace("    check(y)\n", PROBE + "    check(x)\n"), "upstream's code"),
    ],
)
def test_the_judge_of_diffs(result, fault):
    patched = BEFORE.replace("    return", PROBE + "    return")
    sample = Sample(FILE, (Edit("insert", 3),), BEFORE, patched)
    found = fault_of(sample, Memory(BEFORE), Memory(AFTER), {FILE: result})
    assert fault in found
    assert bool(found) == bool(fault)
    assert only_context_changed(sample, AFTER)
    assert not only_context_changed(sample, AFTER.replace("y = x", "y = x + 1"))
