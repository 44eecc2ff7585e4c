"""A bad patch file is refused at load, by file and key; a differently saved one is the same."""

import codecs
import re

import pytest

from patcher.errors import CannotRun
from patcher.registry.load import load_patch, parse_patch
from tests.files import write, write_patch
from tests.memory import Memory

GOOD = {"find": "a = $X", "replace": "a = -$X"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (GOOD | {"scpoe": "f"}, "edit[1].scpoe: unknown key. Did you mean `scope`?"),
        (GOOD | {"summary": "s"}, "edit[1].summary: `summary` belongs in another table"),
        (GOOD | {"count": 0}, "edit[1].count"),
        (GOOD | {"count": "2"}, "edit[1].count"),
        (GOOD | {"name": "a b"}, "edit[1].name"),
        (GOOD | {"after": "b = 1"}, "exactly one of `replace`, `before`, `after`"),
        ({"replace": "a = 1"}, "exactly one of `find`, `find_text`"),
        (GOOD | {"find": "a = = 1"}, "edit[1].find: not valid Python"),
        (GOOD | {"find": "def f.*"}, "no regex"),
        (GOOD | {"replace": "a = $X"}, "changes nothing"),
        (GOOD | {"find": "# only"}, "find_text"),
        (GOOD | {"replace": "a = $Y"}, "edit[1].replace: `$Y` is not bound by `find`"),
        ({"find": "f($_)", "replace": "g($_)"}, "`$_` is not bound"),
        (GOOD | {"replace": "a = $size"}, "`$size` is not a parameter"),
        (GOOD | {"find": "a = $$$X"}, "`$$$` stands among"),
        (GOOD | {"find": "a = $X\n$$$"}, "cannot open or close"),
        (GOOD | {"find": "if $X:"}, "a header replaces a header"),
        ({"find": "a = 1", "after": "elif b: pass"}, "goes after an `if`"),
        (GOOD | {"imports": ["os"]}, "expected one import statement"),
        (GOOD | {"under": ["a = 1"]}, "edit[1].under"),
        (GOOD | {"file": "vllm/k.cu"}, "only for Python files"),
        (GOOD | {"file": "vllm/../x.py"}, "no `..`"),
        (GOOD | {"file": "/etc/x.py"}, "relative path"),
        (GOOD | {"file": "x.txt"}, "must start with its package"),
        (GOOD | {"find": "a = " + "[" * 150 + "$X" + "]" * 150}, "nested"),
        (GOOD | {"find": "a = " + "-" * 100_000 + "$X"}, "nested"),
        ({"replace": "", "variant": [{"find": "("}]}, "edit[1].variant[1].find"),
    ],
)
def test_a_bad_edit(tmp_path, edit, message):
    path = write_patch(tmp_path, "p", edit) / "patch.toml"
    with pytest.raises(CannotRun, match=re.escape(message)) as caught:
        load_patch(path)
    assert str(caught.value).startswith(str(path))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": 2}, "Upgrade patcher"),
        ({"edit": []}, "changes nothing"),
        ({"unaffected": "old"}, "unaffected: expected versions"),
        ({"helpers": ["gone.py"]}, "there is no file"),
        ({"file": [{"path": "vllm/a.txt", "source": "../outside"}]}, "leaves the patch's folder"),
        ({"param": {"n": {"type": "int", "default": "1"}}}, "param.n: expected a whole number"),
        ({"param": {"n": {"type": "int"}}}, "no code has `$n`"),
        ({"edit": {"file": "vllm/m.py"}}, "double brackets"),
        ({"param": {"enabled": {"type": "int"}}}, "other than `enabled`"),
    ],
)
def test_a_bad_key(tmp_path, keys, message):
    with pytest.raises(CannotRun, match=re.escape(message)):
        load_patch(write_patch(tmp_path, "p", GOOD, **keys) / "patch.toml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "format = 1"),
        (b"format = 1\n[[edit]\n", "line 2"),
        (b"format = 1\nsummary = '\xe9'\n", "patch.toml:2: this is not UTF-8"),
        ("format =\xa01".encode(), r"format =\\xa01"),
        (b"format = 1\na = " + b"[" * 100_000, "nested too deeply"),
        (b"#" * (33 << 20), "over the limit"),
    ],
    ids=["empty", "broken", "latin-1", "no-break space", "deep", "huge"],
)
def test_a_bad_file(tmp_path, content, message):
    with pytest.raises(CannotRun, match=message):
        load_patch(write(tmp_path / "p", {"patch.toml": content}) / "patch.toml")


def test_a_script_that_no_key_names_is_not_ignored(tmp_path):
    folder = write(write_patch(tmp_path, "p", GOOD), {"fix.py": ""})
    with pytest.raises(CannotRun, match=r"no key names fix\.py"):
        load_patch(folder / "patch.toml")


def test_a_patch_loads_from_memory(tmp_path):
    text = "format = 1\n[[file]]\npath = 'vllm/a.py'\nsource = 'files/a.py'"
    path = tmp_path / "p" / "patch.toml"
    (file,) = parse_patch(text, path, files={"files/a.py": b"a = 1"}).files
    assert file.content == b"a = 1"
    with pytest.raises(CannotRun, match="there is no file"):
        parse_patch(text, path, files={})


CLEAN = '''format = 1
[[edit]]
file = "vllm/m.py"
find = "a = 1"
after = """
if a:
    a = 'é'
"""
'''


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.rstrip().encode(),
        CLEAN.replace("if a:\n", "    if a:\n    ").replace('\n"""', '\n    """').encode(),
        CLEAN.replace("if a:\n    ", "\tif a:\n\t\t").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "no final newline", "indented", "tabs"],
)
def test_files_as_people_save_them(tmp_path, saved):
    target = Memory("a = 1\n")
    target.apply(load_patch(write(tmp_path / "p", {"patch.toml": saved}) / "patch.toml"))
    assert target.code() == "a = 1\nif a:\n    a = 'é'\n"
