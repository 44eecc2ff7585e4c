"""The history benchmark's ground truth, and that its judge can say "wrong"."""

import random

from bench import samples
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
