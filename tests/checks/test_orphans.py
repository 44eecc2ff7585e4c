"""Taking blocks out leaves nobody's code attached to the wrong statement, or without its method."""

import pytest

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


def test_a_block_that_was_copied_with_its_function_goes_with_a_warning():
    edit = {"scope": "Pool.size", "find": "return 1", "replace": "return 2"}
    target = patched(edit)
    copy = target.text()[target.text().index("    def size") :].replace("size", "old_size")
    target.data[FILE] += copy.encode()
    (warning,) = target.plan(patch("p", edit)).warnings
    assert "is taken out of a place" in warning.message
