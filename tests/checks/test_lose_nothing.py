"""Whatever is done to a patched file, `revert` neither breaks it nor loses a line of someone's."""

import ast
import random
import subprocess

import pytest
from ruff.__main__ import find_ruff_bin

from patcher.engine import target as limits
from patcher.errors import CannotRun
from tests.memory import FILE, Memory, patch

TEXT = """\
import os

from vllm.a import x
from vllm.z import y


def size(n):
    step = 16
    return n // step + x + y


def other():
    return os.sep
"""
STEP = {"find": "step = 16", "replace": "step = 64"}
HELPER = "vllm/_patcher/aid.py"
FILES = {FILE: TEXT, "vllm/a.py": "x = w = 1\n", "vllm/z.py": "y = 1\n"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patches")
    (folder / "p").mkdir()
    (folder / "p" / "aid.py").write_text(
        "import sys, re\ndef div(a,\n  b): return {'r': a//b}['r']\n"
    )
    imports = ["from vllm._patcher import aid", "from vllm.a import w", "import math"]
    return patch(
        "p",
        {"find": "n // step", "replace": "aid.div(n, math.floor(step * w))", "imports": imports},
        {"find": "step = 16", "after": "step = max(\n    step,\n    len('four')\n)"},
        {"find": "def other(): $$$", "before": "def extra():\n    return 'e'"},
        folder=folder,
        helpers=["aid.py"],
    )


@pytest.fixture
def target(made):
    patched = Memory(FILES)
    assert patched.apply(made)["p"].state == "pending"
    return patched


def ruff(target, *command, path=FILE):
    options = ["--isolated", "--no-cache", "--quiet", "--stdin-filename", path]
    if path not in target.data:
        return
    done = subprocess.run(
        [find_ruff_bin(), *command, *options],
        input=target.data[path],
        capture_output=True,
    )
    if done.stdout:
        target.data[path] = done.stdout


def format_it(target):
    ruff(target, "format")
    ruff(target, "format", path=HELPER)


def sort_imports(target):
    ruff(target, "check", "--select", "I", "--fix")
    ruff(target, "check", "--select", "I", "--fix", path=HELPER)


def to_crlf(target):
    for path in (FILE, HELPER):
        target.data[path] = target.data[path].replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def statements(text):
    return sorted(map(ast.unparse, ast.parse(text).body))


@pytest.mark.parametrize(
    "tools", [[format_it], [sort_imports], [to_crlf], [sort_imports, format_it]]
)
def test_a_tool_that_keeps_the_code_does_no_damage(target, made, tools):
    before = dict(target.data)
    for tool in tools:
        tool(target)
    assert target.data != before
    assert target.states(made) == {"p": "applied"}
    assert not target.revert(known=[made])["p"].problems
    assert statements(target.text()) == statements(TEXT)
    assert HELPER not in target.data


def test_sorted_imports_are_reverted_without_the_patch():
    target = Memory(FILES)
    edit = {"find": "step = 16", "replace": "step = w", "imports": ["from vllm.a import w"]}
    target.apply(patch("p", edit))
    sort_imports(target)
    assert "import w, x" in target.text()
    assert not target.revert()["p"].problems
    assert statements(target.text()) == statements(TEXT)


def test_a_comment_added_beside_a_formatter_is_still_damage(target, made):
    target.change("len('four')", 'len("four")  # theirs')
    assert target.states(made) == {"p": "damaged"}
    assert target.revert(force=True, known=[made])["p"].fails


def test_each_method_is_judged_alone():
    text = "class A:\n    def f(self):\n        return 1\n\n    def g(self):\n        return 2\n"
    one = patch("one", {"find": "return 1", "replace": "return ['a', 1]"})
    two = patch("two", {"find": "return 2", "replace": "return ['b', 2]"})
    target = Memory(text)
    target.apply(one, two)
    target.change("['a', 1]", '[\n            "a",\n            1,\n        ]')
    assert target.states(one, two) == {"one": "applied", "two": "applied"}
    target.change("['b', 2]", "['b', 3]")
    assert target.states(one, two) == {"one": "applied", "two": "damaged"}


def test_new_line_ends_do_no_damage_in_another_language():
    made = patch("p", {"file": "vllm/k.cu", "find_text": "a = 1", "replace": "a = 2"})
    target = Memory({"vllm/k.cu": "// top\nint a = 1;\n"})
    target.apply(made)
    target.data["vllm/k.cu"] = b"// top\r\nint a = 2;\r\n"
    assert target.states(made) == {"p": "applied"}
    target.revert()
    assert target.data == {"vllm/k.cu": b"// top\r\nint a = 1;\r\n"}


@pytest.mark.parametrize(("old", "new"), [("\n", "\r\n"), ("\r\n", "\n")])
def test_old_lines_come_back_with_the_line_ends_that_the_file_has_now(old, new):
    target, made = Memory(TEXT.replace("\n", old)), patch("p", STEP)
    target.apply(made)
    target.data[FILE] = target.data[FILE].replace(old.encode(), new.encode())
    assert target.states(made) == {"p": "applied"}
    target.revert()
    assert target.text() == TEXT.replace("\n", new)


@pytest.mark.parametrize("text", ["a = 1\r\nstep = 16\nb = 2\r\n", "a = 1\nstep = 16\r\nb = 2\n"])
def test_the_one_line_that_ended_differently_comes_back_as_it_was(text):
    target = Memory(text)
    assert target.apply(patch("p", STEP))["p"].state == "pending"
    target.revert()
    assert target.text() == text


def test_force_keeps_a_line_that_someone_added_to_a_block(target):
    target.change("    step = max(", "    print('theirs')\n    step = max(")
    assert target.revert()["p"].state == "damaged"
    assert not target.revert(force=True)["p"].fails
    assert target.text() == TEXT.replace("16\n", "16\n    print('theirs')\n")


def test_force_refuses_where_it_cannot_tell_whose_a_line_is(target):
    target.change("    step = max(", "    print('theirs')\n    step = min(")
    (problem,) = target.revert(force=True)["p"].problems
    assert "--force-reinstall" in problem.lines[-1]


def test_a_newer_file_in_the_place_of_a_patched_one_loses_no_line():
    made = patch("p", {"file": "vllm/c.json", "find_text": '"a": 1', "replace": '"a": 5'})
    target = Memory({"vllm/c.json": '{\n"a": 1,\n"b": 2\n}\n'})
    target.apply(made)
    target.data["vllm/c.json"] = newer = b'{\n"a": 1,\n"b": 9\n}\n'
    target.revert(force=True)
    assert target.data == {"vllm/c.json": newer}


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("use", ["aid.div(2, 2)", "math.pi", "extra()"])
def test_revert_refuses_to_unbind_a_name_that_someone_reads(target, use, force):
    target.change("return os.sep", f"return {use}")
    before = dict(target.data)
    assert target.revert(force=force)["p"].state == "conflict"
    assert target.data == before


@pytest.mark.parametrize("line", ["from vllm.m import extra", "from ._patcher.aid import div"])
def test_revert_refuses_to_take_what_another_file_imports(target, line):
    target.data["vllm/theirs.py"] = f"{line}\n".encode()
    assert "vllm/theirs.py imports" in target.revert()["p"].detail


def test_an_import_that_upstream_lacked_can_be_reverted():
    target = Memory("import os\nprint(re)\n")
    target.apply(patch("p", {"find": "import os", "after": "import re"}))
    assert target.revert()["p"].warnings
    assert target.text() == "import os\nprint(re)\n"


def test_revert_refuses_to_leave_a_file_that_no_longer_parses():
    target = Memory("x = 1\n")
    target.apply(patch("p", {"find": "x = 1", "after": "if x:\n    x = 2"}))
    target.data[FILE] += b"    x = 3\n"
    assert "would not parse" in target.revert(force=True)["p"].detail


@pytest.mark.parametrize("name", ["vllm/m_backup.py", "vllm/mine.py", "vllm/old/m.py"])
def test_a_copy_of_a_patched_file_is_left_alone(target, made, name):
    target.data[name] = copy = target.data[FILE]
    assert target.states(made) == {"p": "applied"}
    assert not target.revert(known=[made])["p"].fails
    assert (target.text(), target.data[name]) == (TEXT, copy)


def test_blocks_of_an_older_text_of_the_patch_are_no_copy():
    edit = {"find": "step = 16", "replace": "step = 8"}
    target = Memory(FILES | {"vllm/n.py": "step = 16\n"})
    target.apply(patch("p", edit))
    target.apply(patch("p", edit | {"file": "vllm/n.py"}))
    assert target.text() == TEXT


def test_a_file_that_could_not_be_read_back_is_not_written(monkeypatch, made):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", len(TEXT) + 50)
    with pytest.raises(CannotRun, match="no later run could read"):
        Memory(FILES).plan(made)


def add_a_line(target, rng, theirs):
    """Put a statement or a comment where it leaves the file valid."""
    lines = target.text().splitlines(keepends=True)
    word = f"theirs_{len(theirs)}"
    code = rng.choice([f"{word} = 1", f"# {word}", f"import {word}", f"{word} = math"])
    lines.insert(rng.randrange(len(lines) + 1), rng.choice(["", "    "]) + code + "\n")
    try:
        ast.parse("".join(lines))
    except SyntaxError:
        return
    target.data[FILE] = "".join(lines).encode()
    theirs.append(word)


@pytest.mark.parametrize("seed", range(60))
def test_no_revert_after_ordinary_edits_breaks_the_file_or_loses_a_line(target, made, seed):
    rng, theirs = random.Random(seed), []
    for _ in range(rng.randint(1, 5)):
        if rng.random() < 0.25:
            rng.choice([format_it, sort_imports, to_crlf])(target)
        else:
            add_a_line(target, rng, theirs)
    before = dict(target.data)
    known = [made] if seed % 3 else []
    if target.revert(known=known)["p"].fails and target.revert(force=True, known=known)["p"].fails:
        assert target.data == before
        return
    text = target.text()
    assert all(word in text for word in theirs)
    assert "= math" not in text and "patcher" not in text
    imports = {a.name for n in ast.walk(ast.parse(text)) for a in getattr(n, "names", ())}
    assert imports >= {"os", "x", "y"}
    assert all(line in text for line in TEXT.splitlines() if "import" not in line)


def refuses_even_by_force(target, made):
    before = dict(target.data)
    return target.revert(force=True, known=[made])["p"].fails and target.data == before


def test_a_constant_that_another_file_has_come_to_import_stays():
    target, made = Memory(FILES), patch("p", {"append": "LIMIT = 2"})
    target.apply(made)
    target.change("y = 1", "from vllm.m import LIMIT", "vllm/z.py")
    assert refuses_even_by_force(target, made)


@pytest.mark.parametrize(
    ("old", "new"), [("def extra", "@mine\ndef extra"), ("print(1)\n", "print(1)\n    mine()\n")]
)
def test_a_line_added_to_our_function_does_not_pass_to_its_neighbour(old, new):
    target = Memory(FILES)
    made = patch("p", {"find": "def other(): $$$", "before": "def extra():\n    print(1)"})
    target.apply(made)
    target.change(old, new)
    assert refuses_even_by_force(target, made)


def test_an_old_line_does_not_come_back_outside_the_block_that_someone_put_it_in():
    target, made = Memory(FILES), patch("p", {"find": "step = 16", "replace": "step = 64"})
    target.apply(made)
    target.change("def size(n):\n", "def size(n):\n    with lock:\n        mine()\n")
    target.change("    step = 64", "        step = 64")
    assert refuses_even_by_force(target, made)


def test_a_replaced_import_that_a_sorter_has_joined_does_not_outlive_a_revert():
    target = Memory("from a import b, z\nfrom q import r\n\nprint(b, r, z)\n")
    made = patch("p", {"find": "from a import b, z", "replace": "from q import b, z"})
    target.apply(made)
    ruff(target, "check", "--select", "I", "--fix")
    assert refuses_even_by_force(target, made)
