"""How a diagnosis reads."""

import pytest

from patcher.drift.candidates import Candidate, Diagnosis
from patcher.drift.diagnose import diagnose
from patcher.report.console import plain
from patcher.report.diagnosis import diagnosis_lines
from patcher.report.states import next_steps, state_lines
from tests.memory import FILE, Memory, patch

CODE = "def start(pool, size):\n    pool.reserve(size, hard=False)\n"
EDIT = {
    "scope": "start",
    "find": "pool.reserve(size, hard=False)",
    "replace": "pool.reserve(size, hard=True, warn=1)",
}


def compared(wanted, found):
    diagnosis = Diagnosis((Candidate(FILE, 0, wanted=wanted, found=found),))
    return [plain(line) for line in diagnosis_lines(diagnosis)][1:]


def test_what_fills_a_hole_is_not_marked():
    assert compared("f($X, $$$REST, k=1)", "f(a + b, c, d, k=2)")[2] == " " * 27 + "^"


def test_only_the_lines_that_differ_are_shown():
    assert compared("a = 1\nb = 2\nc = 3", "a = 1\nlog()\nb = 2") == [
        "  added   log()",
        "  gone    c = 3",
    ]


def test_a_long_line_is_cut_down_to_its_difference():
    same = ", ".join(f"argument_{n}" for n in range(20))
    wanted, found, marks = compared(f"f({same}, old, {same})", f"f({same}, new, {same})")
    assert len(found) < 80
    assert wanted.index("old") == found.index("new") == marks.index("^^^")


REBASE, EDIT_IT = "Next: `patcher rebase p --write`", "Next: `patcher edit p`"


@pytest.mark.parametrize(
    ("files", "said", "last"),
    [
        ({"vllm/b.py": CODE}, "it has moved to vllm/b.py:2", REBASE),
        (CODE.replace("start", "start_up"), f"it is now in start_up, at {FILE}:2", REBASE),
        ({"vllm/a.py": CODE, "vllm/b.py": CODE}, "vllm/b.py:2 has it too", REBASE),
        (CODE.replace("False", "True, warn=2"), "looks like upstream's own fix", REBASE),
        ("def start(): pass\n", "no likely place was found", EDIT_IT),
    ],
)
def test_each_diagnosis_ends_with_its_next_command(files, said, last):
    planned = Memory(files).plan(patch("p", EDIT))
    diagnoses = diagnose(planned)
    assert any(said in plain(line) for line in state_lines(planned, diagnoses))
    steps = list(map(plain, next_steps(planned, diagnoses)))
    assert steps[-1] == last
    assert ("  patcher accept p --upstream" in steps) == ("own fix" in said)


def test_several_drifted_patches_have_one_next_command():
    planned = Memory("def start(): pass\n").plan(patch("p", EDIT), patch("q", EDIT))
    assert list(map(plain, next_steps(planned, diagnose(planned)))) == [
        "Nothing was written.",
        "To go on without one, add `--skip ID`.",
        "Next: `patcher rebase --write`",
    ]
