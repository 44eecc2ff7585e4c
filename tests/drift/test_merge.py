"""The three-way merge: this base, this diff's result, this release, this outcome."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patcher.drift.merge import merge
from patcher.drift.three_way import changes_between, with_changes
from patcher.syntax.source import Source
from tests.memory import FILE, source

BASE = source("""
    import os


    class Pool:
        def take(self, size) -> int:
            self.check(size)
            if size > self.free:
                self.grow(size)
            self.free -= size
            return self.free
""")
GUARD = "        self.log_request(size, level=2)\n"
GUARDED = BASE.replace("        self.free -=", GUARD + "        self.free -=")
CAPPED = BASE.replace("self.grow(size)", "self.grow(min(size, 64))")


def merged(ours, theirs, base=BASE):
    changes = changes_between(base.splitlines(), ours.splitlines())
    old, new = (Source(FILE, text.splitlines(keepends=True)) for text in (base, theirs))
    return merge(old, changes, new)


def result(ours, theirs, base=BASE):
    made = merged(ours, theirs, base)
    assert not made.conflicts
    return "\n".join(with_changes(theirs.splitlines(), made.carried.values())) + "\n"


@pytest.mark.parametrize("ours", [GUARDED, CAPPED])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.free -= size", "self.free -= size + 1"),
        ("size > self.free", "size >= self.free"),
        ("        self.check(size)\n", ""),
        ("def take", "def acquire"),
    ],
)
def test_a_change_may_touch_one_of_upstreams(ours, old, new):
    assert result(ours, BASE.replace(old, new)) == ours.replace(old, new)


@pytest.mark.parametrize(
    ("ours", "old", "new", "reason"),
    [
        (CAPPED, "self.grow(size)", "self.grow(size, 2)", "changed these lines"),
        (GUARDED, "        self.free -=", "        tick()\n        self.free -=", "same point"),
        (CAPPED, "if size > self.free:", "for size in sizes:", "statements around"),
        (CAPPED, "        if size", "\n    def fill(self, size):\n        if size", "in Pool.fill"),
        (GUARDED, "        self.free -= size", "        else:\n            self.stay()", "goes on"),
        (GUARDED, "        self.free -= size", "            self.more()", "goes on"),
    ],
)
def test_a_conflict_says_why(ours, old, new, reason):
    (conflict,) = merged(ours, BASE.replace(old, new)).conflicts
    assert reason in conflict.reason
    assert not conflict.may_be_fix


@pytest.mark.parametrize(
    "theirs",
    [
        "def f(self):\n    self.submit(job)\n    if a:\n        self.register(job)\n",
        "def f(self):\n    if a:\n        self.submit(job)\n    self.register(job)\n",
    ],
)
def test_new_lines_are_not_carried_where_their_neighbours_have_changed_places(theirs):
    base = "def f(self):\n    self.register(job)\n    self.submit(job)\n"
    ours = base.replace("    self.submit", "    tick()\n    self.submit")
    (conflict,) = merged(ours, theirs, base).conflicts
    assert "other side" in conflict.reason


def test_a_conflict_has_all_three_sides():
    theirs = "# new\n" + BASE.replace("self.grow(size)", "self.grow(size, 2)")
    (conflict,) = merged(CAPPED, theirs).conflicts
    sides = [line.strip() for (line,) in (conflict.base, conflict.ours, conflict.theirs)]
    assert sides == ["self.grow(size)", "self.grow(min(size, 64))", "self.grow(size, 2)"]
    assert theirs.splitlines()[conflict.row] == conflict.theirs[0]


def test_of_a_long_deletion_a_conflict_has_the_part_around_the_change():
    base = "".join(f"line_{row} = 1\n" for row in range(100))
    (conflict,) = merged(base.replace("line_50 = 1", "line_50 = 2"), "line_0 = 1\n", base).conflicts
    assert (conflict.base[0], conflict.base[-1]) == ("line_47 = 1", "line_53 = 1")
    assert conflict.theirs == ()


def test_a_return_is_not_carried_into_another_contract():
    ours = BASE.replace("        self.free -=", "        return 0\n        self.free -=")
    (conflict,) = merged(ours, BASE.replace("-> int", "-> list[int]")).conflicts
    assert "no longer returns" in conflict.reason


@pytest.mark.parametrize("ours", [GUARDED, CAPPED, BASE.replace("        self.check(size)\n", "")])
def test_the_same_change_is_found_upstream_and_can_be_taken_out(ours):
    made = merged(ours, ours.replace("return self.free", "return self.left"))
    assert not made.carried and not made.conflicts
    undone = with_changes(ours.splitlines(), made.undoing)
    assert undone == BASE.splitlines()


def test_a_line_that_went_with_its_neighbours_was_not_removed_by_the_fix():
    ours = BASE.replace("        self.free -= size\n", "")
    made = merged(ours, ours.replace("return self.free", "return self.spend(size)"))
    assert not made.undoing
    assert made.conflicts


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (GUARDED, BASE.replace("        self.check", GUARD + "        self.check")),
        (GUARDED, GUARDED.replace("level=2", "level=3")),
        (
            BASE + "\n    def reset(self):\n        self.free = 0\n",
            BASE.replace("Pool:\n", "Pool:\n    def reset(self, to=0):\n        pass\n\n"),
        ),
    ],
    ids=["elsewhere", "reworded", "defined"],
)
def test_what_upstream_added_its_own_way_does_not_go_in_again(ours, theirs):
    (conflict,) = merged(ours, theirs).conflicts
    assert conflict.may_be_fix


def test_an_import_that_upstream_has_added_is_left_out():
    theirs = "import sys\n" + BASE
    assert result(CAPPED.replace("os\n", "os\nimport sys\n"), theirs) == "import sys\n" + CAPPED


def test_an_import_that_the_diff_moves_is_kept():
    base = "import a\nimport b\nimport c\n\nx = 1\n"
    ours = "import b\nimport c\nimport a\n\nx = 1\n"
    assert result(ours, base + "y = 2\n", base) == ours + "y = 2\n"


def test_the_twin_of_a_deleted_line_is_not_changed():
    base = "def f():\n    q = 1\n    go()\n    k = 1\n    go()\n    return\n"
    ours = base.replace("go()", "go(2)", 1)
    assert merged(ours, "def f():\n    key = 1\n    go()\n    return 0\n", base).conflicts


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["", "ours", "theirs", "drop"]), min_size=1, max_size=12))
def test_changes_to_different_lines_all_arrive(whose):
    def text(*sides):
        lines = []
        for row, side in enumerate(whose):
            if side not in sides:
                lines.append(f"name_{row} = {row}\n")
            elif side != "drop":
                lines.append(f"{side}_{row} = None\n")
        return "".join(lines) + "end = 1\n"

    both = text("ours", "theirs", "drop")
    assert result(text("ours"), text("theirs", "drop"), text()) == both


def branches(*names):
    text = "def answer(error):\n    if error is None:\n        return None\n"
    for name in names:
        text += f"    elif isinstance(error, {name}):\n        kind = '{name}'\n"
        text += f"        status = {name}.status\n        detail = None\n"
    return text + "    else:\n        raise error\n    return kind, status, detail\n"


def noted(text, after):
    return text.replace(f"{after}\n", f"{after}\n        note()\n")


@pytest.mark.parametrize(
    "theirs",
    [("Late", "Bad", "Busy"), ("Bad", "Busy"), ("Bad", "Busy", "Gone")],
    ids=["moved up", "dropped", "dropped for another"],
)
def test_a_line_for_one_branch_does_not_go_into_a_similar_one(theirs):
    base = branches("Bad", "Busy", "Late")
    assert merged(noted(base, "Late.status"), branches(*theirs), base).conflicts


def test_a_line_does_not_follow_its_neighbours_under_the_else_of_another_if():
    tail = "    else:\n        first(1)\n        second(2)\n        third(3)\n"
    base = f"def f():\n    if a:\n        go()\n{tail}    if b:\n        stop()\n"
    theirs = f"def f():\n    if a:\n        go()\n    if b:\n        stop()\n{tail}"
    (conflict,) = merged(noted(base, "first(1)"), theirs, base).conflicts
    assert "statements around" in conflict.reason


@pytest.mark.parametrize(
    "header",
    [
        "elif isinstance(error, (Late, Slow)):",
        "elif isinstance(  # Why.\n        error, Late,\n    ):",
        "elif error.is_new:\n        pass\n    elif isinstance(error, Late):",
    ],
)
def test_a_line_stays_in_its_branch_when_the_header_is_reworded(header):
    base = branches("Busy", "Late")
    theirs = base.replace("elif isinstance(error, Late):", header)
    assert result(noted(base, "Late.status"), theirs, base) == noted(theirs, "Late.status")


@pytest.mark.parametrize("decorator", ["@cache", "@cache(\n    size=1,\n)"])
def test_a_decorator_stays_with_its_function(decorator):
    base = "import os\n\n\ndef one():\n    return 1\n\n\ndef two(x):\n    return 2\n"
    ours = base.replace("def two", f"{decorator}\ndef two")
    assert result(ours, base.replace("(x)", "(x, y)"), base) == ours.replace("(x)", "(x, y)")
    theirs = base.replace("def two(x)", "def new():\n    pass\n\n\ndef two(x, y)")
    (conflict,) = merged(ours, theirs, base).conflicts
    assert conflict.theirs[0] == "def new():"


TABLE = source("""
    SIZES = {
        "llama": [
            first(),
            second(),
            third(),
        ],
    }
""")
LONGER = TABLE.replace("third(),", "third(),\n        ours(),")


@pytest.mark.parametrize(
    "opening",
    ['    ],\n    "gemma": [', '    ],\n}\nOTHERS = {\n    "llama": [', "    ] + ["],
)
def test_an_entry_does_not_go_into_other_brackets(opening):
    theirs = TABLE.replace("first(),", f"first(),\n{opening}")
    (conflict,) = merged(LONGER, theirs, TABLE).conflicts
    assert "other brackets" in conflict.reason


def test_an_entry_stays_in_brackets_whose_first_line_is_reworded():
    typed = TABLE.replace("SIZES", "SIZES: dict[str, list]")
    assert result(LONGER, typed, TABLE) == LONGER.replace("SIZES", "SIZES: dict[str, list]")


@pytest.mark.parametrize("test", ["not size > self.free", "size <= self.free"])
@pytest.mark.parametrize(
    "ours", [CAPPED, BASE.replace("grow(size)\n", "grow(size)\n        else:\n            go()\n")]
)
def test_a_test_that_is_turned_round_is_another_header(ours, test):
    (conflict,) = merged(ours, BASE.replace("size > self.free", test)).conflicts
    assert "statements around" in conflict.reason


@pytest.mark.parametrize(
    ("call", "is_same"),
    [
        ("self.grow(min(size, 64))  # Capped.", True),
        ("self.grow(\n            min(size, 64),\n        )", True),
        ("self.grow(min(size, 32))", False),
        ("self.grow(min(size, 64))\n            self.grow(min(size, 64))", False),
    ],
)
def test_a_conflict_says_when_only_comments_and_layout_differ(call, is_same):
    ours = BASE.replace("self.grow(size)", "self.grow(min(size, 64))  # Ours.")
    (conflict,) = merged(ours, BASE.replace("self.grow(size)", call)).conflicts
    assert ("the same code" in conflict.reason) is is_same
