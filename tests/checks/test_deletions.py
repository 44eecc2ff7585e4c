"""What a patch takes out is upstream only if that code is gone."""

import difflib
from pathlib import Path
from textwrap import dedent

import pytest

from patcher.registry.load import parse_patch
from tests.memory import FILE, Memory, outcome

TOP = "import os\nimport re\nimport sys\n{}\n\ndef start(self, size):\n"
BODY = "    a = 1\n    b = 2\n    c = 3\n{}    d = 4\n    e = 5\n    f = 6\n    g = 7\n{}"


def module(here="", below="", top=""):
    return TOP.format(top) + BODY.format(here, below)


def diff_of(old, new, path=FILE):
    lines = (text.splitlines(keepends=True) for text in (old, new))
    text = "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}"))
    return parse_patch(text, Path("p.diff"))


def state(files, made):
    return Memory(files).states(made)["p"]


CHECK = '    assert size % 128 == 0, "unsupported size"\n'
GUARD = '    if size > 4:\n        raise ValueError("too large")\n'


@pytest.mark.parametrize(
    ("removed", "later"),
    [
        (CHECK, CHECK),
        (
            CHECK,
            'def check(size):\n    if size & 127:\n        raise OSError("unsupported size")\n',
        ),
        (CHECK, "    assert (\n        size % 128 == 0\n    ), 'unsupported size'  # why\n"),
        (CHECK, f"    if g:\n    {CHECK}"),
        (CHECK, f"\n\ndef check(size):\n{CHECK}"),
        (CHECK, '\n\ndef check(size):\n    assert size % 128 == 0, f"bad: {size}"\n'),
        (CHECK, "\n\ndef check(size):\n    assert size % 128 == 0\n"),
        ("    assert size % 128 == 0\n", f"\n\ndef check(size):\n{CHECK}"),
        (GUARD, "\n\ndef check(size):\n" + GUARD.replace("too large", "over four")),
        (CHECK, '    if size % 128 != 0:\n        raise ValueError(f"bad: {size}")\n'),
        (CHECK, "    if not (size % 128 == 0):\n        log(size)\n        raise OSError\n"),
        (CHECK, "def check(size):\n    if g: ...\n    elif 0 != size % 128: raise OSError\n"),
        ("    assert a and b is None\n", "    if not a or b is not None:\n        raise OSError\n"),
        ("    assert kind in ('x', 'y')\n", '    if kind not in ["x", "y"]: raise OSError\n'),
        (GUARD, '    assert size <= 4, "over four"\n'),
        ("    self.sync()\n", "    self.sync()\n"),
        ("    self.sync()\n", "    self.sync(wait=True)\n"),
        ("    self.sync()\n", "    if g: self.sync()\n"),
        ("    self.sync()\n    self.log()\n", "\n\ndef stop(self):\n    self.log()\n"),
        (
            "    self.run(a, b)\n",
            "\n\ndef go(self):\n    self.run(\n        1, 2)\n    self.run(\n a,\n b,\n    )\n",
        ),
        ("    return\n", "    return\n"),
    ],
)
@pytest.mark.parametrize("instead", ["", "    # It is not needed.\n", "    pass\n"])
def test_a_statement_that_has_moved_is_a_doubt(removed, later, instead):
    deletion = diff_of(module(removed), module(instead))
    assert state(module(instead), deletion) == "upstream"
    assert state(module(instead, later), deletion) == "unsure"


def test_one_moved_statement_is_one_question():
    (found,) = Memory(module("", CHECK)).plan(diff_of(module(CHECK), module())).outcomes
    assert len(found.problems) == 1


@pytest.mark.parametrize(
    "later",
    [
        "    # self.sync()\n",
        "    self.sync_all()\n",
        "\n\ndef other(self):\n    self.stream.sync()\n",
    ],
)
def test_other_code_is_no_doubt(later):
    assert state(module("", later), diff_of(module("    self.sync()\n"), module())) == "upstream"


@pytest.mark.parametrize(
    "later",
    [
        "    if size % 64 != 0:\n        raise ValueError\n",
        "    if size % 128 != 0:\n        size = 128\n",
    ],
)
def test_an_if_that_is_not_the_removed_assert_is_no_doubt(later):
    assert state(module("", later), diff_of(module(CHECK), module())) == "upstream"


def test_a_statement_that_the_diff_itself_moves_or_quotes_is_no_doubt():
    assert state(module("", CHECK), diff_of(module(CHECK), module("", CHECK))) == "upstream"
    assert state(module(), diff_of(module("    a = 1\n"), module())) == "upstream"


def test_a_replaced_statement_that_is_further_down_in_its_function_is_a_doubt():
    change = diff_of(module(CHECK), module("    print(size)\n"))
    assert state(module("    print(size)\n", CHECK), change) == "unsure"
    assert state(module("    print(size)\n", f"def other(size):\n{CHECK}"), change) == "upstream"


def test_an_entry_that_has_moved_in_its_table_is_a_doubt():
    def table(*keys):
        return "T = {\n" + "".join(f'    "{key}": 1,\n' for key in keys) + "}\n"

    deletion = diff_of(table(*"abcXdefg"), table(*"abcdefg"))
    assert state(table(*"abcdefg"), deletion) == "upstream"
    assert state(table(*"abcdefgX"), deletion) == "unsure"


def test_a_line_of_another_language_that_has_moved_is_a_doubt():
    path, line = "vllm/k.txt", "#define SLOW 1\n"
    deletion = diff_of(module(line), module(), path)
    assert state({path: module()}, deletion) == "upstream"
    assert state({path: module("", line)}, deletion) == "unsure"


@pytest.mark.parametrize(
    ("imported", "call", "other", "expected"),
    [
        ("from vllm.n import check", "check(size)", "def check(size):", "unsure"),
        ("from . import n", "n.check(size)", "def check(size):", "unsure"),
        (
            "from .n import Base",
            "super().start(size)",
            "class Base:\n  def start(s, size):",
            "unsure",
        ),
        ("from vllm.n import check", "print(size)", "def check(size):", "upstream"),
    ],
)
def test_a_statement_that_has_moved_to_another_file(imported, call, other, expected):
    files = {FILE: module("", f"    {call}\n", imported), "vllm/n.py": f"{other}\n{CHECK}"}
    assert state(files, diff_of(module(CHECK), module())) == expected


@pytest.mark.parametrize("removed", ["def slow():\n    return 1\n", "slow = True\n"])
def test_a_name_that_is_now_imported_is_a_doubt(removed):
    rest = "a = 1\nb = 2\nc = 3\n{}d = 4\ne = 5\nf = 6\n"
    deletion = diff_of(rest.format(removed), rest.format(""))
    assert state("from vllm.n import slow\n" + rest.format(""), deletion) == "unsure"


@pytest.mark.parametrize("fixed", [{}, {"fixed": "c = 3\nd = 4"}])
def test_what_a_pattern_takes_out_from_between_its_neighbours_may_have_moved(fixed):
    edit = {"scope": "start", "find": "c = 3\nself.sync($_)\nd = 4", "replace": "c = 3\nd = 4"}
    assert outcome(module(), edit | fixed).state == "upstream"
    assert (
        outcome(module("", "def stop(self):\n    self.sync(1)\n"), edit | fixed).state == "unsure"
    )


def test_an_answer_lapses_when_the_statement_turns_up_in_one_more_place():
    twin = f"def check(size):\n{CHECK}"
    (answered,) = Memory(module("", twin)).accept(diff_of(module(CHECK), module()))
    assert state(module("", twin), answered) == "upstream"
    assert state(module("", twin + twin.replace("check", "more")), answered) == "unsure"


def test_a_pattern_may_change_one_statement_and_take_out_the_next():
    edit = {"find": "c = 0\nself.sync()\nd = 4", "replace": "c = 3\nd = 4"}
    assert outcome(module(), edit).state == "upstream"
    assert outcome(module("", "    self.sync()\n"), edit).state == "unsure"


def test_a_hunk_whose_result_is_in_a_function_that_is_replaced_is_a_doubt():
    change = diff_of(module(CHECK), module("    print(size)\n"))
    assert state(module("    print(size)\n", "from vllm.n import start\n"), change) == "unsure"


def test_a_replaced_statement_that_is_in_a_function_that_is_called_is_a_doubt():
    change = diff_of(module("    step = 16\n"), module("    step = 64\n"))
    later = "    slow()\ndef slow():\n    step = 16\n"
    assert state(module("    step = 64\n", later), change) == "unsure"


def test_all_that_one_hunk_removes_is_one_question():
    two = "    self.sync()\n    self.log()\n"
    (found,) = Memory(module("", two)).plan(diff_of(module(two), module())).outcomes
    (problem,) = found.problems
    assert {"  found   self.sync()", "  found   self.log()"} <= set(problem.lines)


@pytest.mark.parametrize("signs", ["  ---    ", "   ---   ", " ---     "])
def test_a_deletion_is_the_same_whichever_equal_lines_the_diff_takes(signs):
    first, second, third = (
        f"    {name}(\n        size,\n    )\n" for name in ("reserve", "check", "start")
    )
    # Only the second call goes, but a diff may start with the last line of the first.
    lines = (first + second + third).splitlines(keepends=True)
    hunk = "".join(sign + line for sign, line in zip(signs, lines, strict=True))
    made = parse_patch(f"--- a/{FILE}\n+++ b/{FILE}\n@@ -2,9 +2,6 @@\n{hunk}", Path("p.diff"))
    gone = f"def run(size):\n{first}{third}"
    assert state(gone, made) == "upstream"
    assert state(f"{gone}\n\ndef later(size):\n{second}", made) == "unsure"


def test_an_assert_that_the_patch_itself_turns_into_a_raise_is_no_doubt():
    raises = '    if size % 128 != 0:\n        raise ValueError("bad")\n'
    assert state(module(raises), diff_of(module(CHECK), module(raises))) == "upstream"
    edit = {"scope": "start", "find": CHECK.strip(), "replace": dedent(raises)}
    assert outcome(module(raises), edit).state == "upstream"
