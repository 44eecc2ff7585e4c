"""Taking blocks out leaves nobody's code attached to the wrong statement, or without its method."""

from pathlib import Path

import pytest

from patcher.registry.load import parse_patch
from tests.memory import FILE, Memory, patch

TEXT = """\
class Pool:
    def take(self, n):
        if n < 0:
            n = 0
        return n

    def size(self):
        return 1
"""
GUARD = {"find": "return n", "before": "if n > 9:\n    n = 9"}
METHOD = {"find": "def size(self): $$$", "before": "def limit(self):\n    return 9"}


def patched(edit, files=None):
    target = Memory({FILE: TEXT} | (files or {}))
    assert target.apply(patch("p", edit))["p"].state == "pending"
    return target


@pytest.mark.parametrize(
    ("edit", "old", "new"),
    [
        (GUARD, "        return n", "        else:\n            n += 1\n        return n"),
        (GUARD, "        return n", "            print(n)\n        return n"),
        (METHOD, "    # patcher:begin", "    @property\n    # patcher:begin"),
    ],
)
@pytest.mark.parametrize("force", [False, True])
def test_an_inserted_statement_that_someone_has_added_to_stays(edit, old, new, force):
    target = patched(edit)
    target.change(old, new)
    before = dict(target.data)
    assert "someone has added to" in target.revert(force=force)["p"].detail
    assert target.data == before


def test_a_new_text_of_the_patch_does_not_hand_someones_else_to_upstreams_if():
    target = patched(GUARD)
    target.change("        return n", "        else:\n            n += 1\n        return n")
    assert target.states(patch("p", GUARD | {"before": "if n > 8:\n    n = 8"})) == {
        "p": "conflict"
    }


@pytest.mark.parametrize("clause", ["elif n > 9:", "else:"])
def test_an_inserted_clause_that_someone_has_added_a_last_line_to_stays(clause):
    target = patched({"find": "if n < 0:", "after": f"{clause}\n    n = 9"})
    target.change("        return n", "            print(n)\n        return n")
    assert "someone has added to" in target.revert()["p"].detail


def test_an_inserted_clause_goes_though_upstreams_else_follows_it():
    text = "n = 1\nif n:\n    n = 2\nelse:\n    n = 3\n"
    target = Memory(text)
    edit = {"find": "if n:", "after": "elif n is None:\n    n = 4"}
    assert target.apply(patch("p", edit))["p"].state == "pending"
    target.revert()
    assert target.text() == text


@pytest.mark.parametrize(
    ("other", "warnings"),
    [
        ("def f(pool): return pool.limit()\n", 1),
        ("class Own:\n    def limit(self): ...\nOwn().limit()\n", 0),
        ("def f(pool): return pool.size()\n", 0),
    ],
)
def test_a_use_of_a_method_that_goes_is_a_warning(other, warnings):
    target = patched(METHOD, {"vllm/other.py": other})
    assert len(target.revert()["p"].warnings) == warnings
    assert target.text() == TEXT


SIZE = {"scope": "Pool.size", "find": "return 1", "replace": "return 2"}


def copied_method(target):
    return target.text()[target.text().index("    def size") :].replace("size", "old_size")


def test_a_block_that_was_copied_within_its_file_stops_the_run():
    target = patched(SIZE)
    target.data[FILE] += copied_method(target).encode()
    planned = target.plan(patch("p", SIZE))
    assert (planned.outcomes[0].state, planned.writes) == ("conflict", ())
    assert "a place in vllm/m.py that it does not name" in planned.outcomes[0].detail


@pytest.mark.parametrize("known", [True, False])
def test_a_method_that_was_copied_into_a_module_of_ones_own_keeps_its_patch(known):
    target = patched(SIZE)
    mine = target.data["vllm/mine.py"] = f"class Mine:\n{copied_method(target)}".encode()
    assert target.apply(patch("p", SIZE))["p"].state == "applied"
    target.revert(known=[patch("p", SIZE)] if known else ())
    assert target.data == {FILE: TEXT.encode(), "vllm/mine.py": mine}


def test_a_method_that_was_copied_into_a_file_of_another_patch_stops_the_run():
    other = patch("q", {"file": "vllm/k.py", "find": "A = 1", "replace": "A = 2"})
    target = patched(SIZE, {"vllm/k.py": "A = 1\n"})
    target.data["vllm/k.py"] += f"class Mine:\n{copied_method(target)}".encode()
    assert target.states(patch("p", SIZE), other)["p"] == "conflict"


GUARD_DIFF = """\
--- a/vllm/m.py
+++ b/vllm/m.py
@@ -4,2 +4,4 @@
             n = 0
+        if n > 9:
+            n = 9
         return n
"""
GUARDS = {
    "diff": parse_patch(GUARD_DIFF, Path("p.diff")),
    "text": patch("p", {"find_text": "        return n\n", "before": "        if n > 9: n = 9\n"}),
    "replace": patch("p", {"find": "if n < 0:\n    n = 0", "replace": "for _ in ():\n    n = 9"}),
}


@pytest.mark.parametrize("form", GUARDS)
def test_someones_else_is_never_handed_to_upstreams_if(form):
    target = Memory(TEXT)
    assert target.apply(GUARDS[form])["p"].state == "pending"
    target.change("        return n", "        else:\n            n += 1\n        return n")
    assert "someone has added to" in target.revert()["p"].detail


def test_someones_else_is_still_known_after_another_patch_has_rewritten_the_file():
    target = Memory(TEXT)
    target.apply(GUARDS["diff"])
    target.change("        return n", "        else:\n            n += 1\n        return n")
    assert target.apply(patch("q", SIZE))["q"].state == "pending"
    assert "someone has added to" in target.revert("p")["p"].detail


def test_a_diff_that_gives_upstreams_lines_a_new_header_reverts():
    header = "@@ -3,2 +3,2 @@\n-        if n < 0:\n+        if n < 1:\n             n = 0\n"
    target = Memory(TEXT)
    target.apply(parse_patch(f"--- a/{FILE}\n+++ b/{FILE}\n{header}", Path("p.diff")))
    assert "n < 1" in target.text()
    target.revert()
    assert target.text() == TEXT
