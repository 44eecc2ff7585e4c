"""Whatever ordinary edits a folder gets, `apply` gives its code once it is saved."""

import ast
import os
import random
import re
from pathlib import Path

import pytest

from tests.authoring.recipes import EDITED, FOLDER, applied, configure, release, sources_in
from tests.files import contents
from tests.memory import source

SEEDS = range(int(os.environ.get("PATCHER_TEST_SEEDS", "4")))
PATCHES = Path("patches")
MODULE = source("""
    \"""A pool of pages.\"""

    import os

    SIZES = {
        "small": 16,
        "large": 64,
    }


    class Pool:
        spare = 2

        def __init__(self, size):
            self.size = size
            self.pages = size // 16
            self.ready = False

        def grow(self, size):
            # Pages come in pairs.
            if size > 4:
                self.pages += 2
            else:
                self.pages += 1
            self.ready = False
            print("grown", self.pages)
            return self.pages

        def shrink(self, size):
            for step in range(size):
                self.pages -= 1
                print("shrunk", step)
            self.ready = False
            return self.pages


    def home():
        path = os.getcwd()
        print("home", path)
        return path
""")
_STATEMENT = re.compile(r" +(self\.\w+ [-+]?= |print\()")


def change_a_number(lines, rng):
    row = rng.choice([row for row, line in enumerate(lines) if re.search(r"\b\d+\b", line)])
    lines[row] = re.sub(r"\b\d+\b", str(rng.randrange(100, 999)), lines[row], count=1)


def a_statement(lines, rng):
    """Return the row and the indentation of a simple statement in a function."""
    row = rng.choice([row for row, line in enumerate(lines) if _STATEMENT.match(line)])
    return row, re.match(" +", lines[row])[0]


def add_a_statement(lines, rng):
    row, margin = a_statement(lines, rng)
    lines.insert(row + rng.randrange(2), f'{margin}print("step", {rng.randrange(999)})')


def repeat_a_statement(lines, rng):
    row, _ = a_statement(lines, rng)
    if "print" in lines[row] or "+=" in lines[row]:
        lines.insert(row, lines[row])


def remove_a_statement(lines, rng):
    row, margin = a_statement(lines, rng)
    if re.match(rf"{margin}[^ #]", lines[row + 1]):
        del lines[row]


def guard_a_statement(lines, rng):
    row, margin = a_statement(lines, rng)
    lines[row : row + 1] = [
        f"{margin}if os.cpu_count() != {rng.randrange(999)}:",
        f"    {lines[row]}",
    ]


def add_a_comment(lines, rng):
    row, margin = a_statement(lines, rng)
    lines.insert(row, f"{margin}# Measured in run {rng.randrange(3)}.")


def add_an_entry(lines, rng):
    lines.insert(lines.index("SIZES = {") + 1, f'    "size{rng.randrange(10**6)}": 8,')


def add_a_function(lines, rng):
    lines += ["", "", f"def extra_{rng.randrange(10**6)}():", f"    return {rng.randrange(99)}"]


LINE_EDITS = [
    change_a_number,
    add_a_statement,
    repeat_a_statement,
    remove_a_statement,
    guard_a_statement,
    add_a_comment,
    add_an_entry,
    add_a_function,
]


def edit_at_random(rng):
    package = FOLDER / "vllm"
    for _ in range(rng.randint(1, 4)):
        file = package / rng.choice(["m.py", "n.py"])
        lines = file.read_text().splitlines()
        rng.choice(LINE_EDITS)(lines, rng)
        file.write_text("\n".join(lines) + "\n")
    file = package / rng.choice(["added.py", "gone.py", "t.jinja"])
    if file.suffix == ".py" and file.exists() and rng.random() < 0.5:
        file.unlink()
    else:
        with file.open("a") as opened:
            opened.write(f"VALUE_{rng.randrange(10**6)} = 1\n")


def code_of(files):
    """Return each file's tree and its comments or, if it is not Python, its text."""
    return {
        path: (ast.dump(ast.parse(text)), re.findall("#.*", text)) if ".py" in path else text
        for path, text in files.items()
    }


@pytest.mark.parametrize("form", ["diff", "toml"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_saved_patch_gives_the_folder_and_saving_it_again_changes_nothing(cli, form, seed):
    rng = random.Random(seed)
    release("old", "1.0", MODULE, n=MODULE.replace("Pool", "Heap"), gone="GONE = 1\n")
    configure("old")
    for _ in range(3):
        assert cli("edit", "fix").code == 0
        edit_at_random(rng)
        typed = sources_in(FOLDER)
        ran = cli("save", *["--diff"][: form == "diff"])
        assert ran.code == 0, ran.out + ran.err
        given = applied(cli, "old")
        assert code_of(given) == code_of(typed)
        if form == "diff":
            assert given == typed

        before = contents(PATCHES)
        assert cli("edit", "fix").code == 0
        assert sources_in(FOLDER) == given
        assert cli("save").code == 0
        assert contents(PATCHES) == before


@pytest.mark.parametrize("form", ["diff", "toml"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_bump_gives_the_folder_on_the_new_pin_and_leaves_the_old_one(cli, form, seed):
    rng = random.Random(seed)
    release("old", "1.dev0", MODULE)
    configure("old")
    assert cli("edit", "fix").code == 0
    mine = MODULE.replace("size // 16", "size // 64").splitlines()
    theirs = MODULE.replace("size // 16", "-(size // -16)").splitlines()
    for lines in (mine, theirs):
        for _ in range(rng.randint(1, 3)):
            rng.choice(LINE_EDITS)(lines, rng)
    EDITED.write_text("\n".join(mine) + "\n")
    assert cli("save", *["--diff"][: form == "diff"]).code == 0
    on_old_pin = applied(cli, "old")

    release("new", "2.dev0", "\n".join(theirs) + "\n")
    ran = cli("edit", "fix", "--target", "new")
    assert ran.code == 0, ran.err
    the_patchs_side = r"(?ms)^<{7} .*?^={7}\n(.*?)^>{7} .*?\n"
    EDITED.write_text(re.sub(the_patchs_side, r"\1", EDITED.read_text()))
    ran = cli("save")
    assert ran.code == 0, ran.out + ran.err
    assert code_of(applied(cli, "new")) == code_of(sources_in(FOLDER))
    assert applied(cli, "old") == on_old_pin
