"""What `patcher test` makes of a test's two runs, and what it tells the user to do."""

import pytest

from tests.files import edit, write
from tests.testing.recipe import FAULTY, FIX, TEST

MENDED_IN_OTHER_WORDS = "def size():\n    block = 8 * 8\n    return block\n"
DIFF = """\
--- a/vllm/m.py
+++ b/vllm/m.py
@@ -1,2 +1,2 @@
 def size():
-    return 16
+    return 64
"""


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("is_applied", [False, True])
def test_a_patch_that_works_is_proved(recipe, is_applied):
    recipe.patch()
    if is_applied:
        assert recipe.run("apply", "fix").code == 0
    ran = recipe.test()
    assert ran.code == 0
    assert "proved fix: without it: AssertionError: 16" in words(ran.out)
    assert "[2/2]" in ran.err


def test_a_diff_has_its_test_beside_it(recipe):
    write(recipe.patches, {"fix.diff": DIFF, "fix.test.py": TEST})
    assert recipe.verdict() == (0, "proved")


def test_a_test_without_its_diff_is_refused(recipe):
    write(recipe.patches, {"fix.diff": DIFF, "fox.test.py": TEST})
    ran = recipe.test()
    assert ran.code == 2 and "fox.test.py would never run" in words(ran.err)


def test_a_patch_without_a_test_is_untested(recipe):
    recipe.patch(test=None)
    assert recipe.verdict() == (0, "untested")


def test_a_skip_gives_its_last_line_as_the_reason(recipe):
    recipe.patch("print('noise'); print('it needs a GPU'); raise SystemExit(77)")
    ran = recipe.test()
    assert ran.code == 0 and "skipped fix: it needs a GPU" in words(ran.out)


def test_a_patch_with_no_effect_fails_with_the_output_and_a_command(recipe):
    recipe.install({"vllm/m.py": FAULTY + "size = lambda: 8\n"})
    recipe.patch("print('on the way')\n" + TEST)
    ran = recipe.test("fix", "--timeout", "50")
    assert ran.code == 1
    assert "| on the way" in ran.out and "| AssertionError: 8" in ran.out
    assert f"`patcher test fix --target {recipe.site} --timeout 50`" in words(ran.out)
    assert "inside.py" not in ran.out


@pytest.mark.parametrize("line", ["import vllm._patcher.mine", "from vllm._patcher import mine"])
@pytest.mark.parametrize("follows", [[], ["lower"]])
def test_a_test_that_only_misses_the_patchs_helper_proves_nothing(recipe, line, follows):
    no_effect = {"file": "vllm/m.py", "append": "LOWER = 1"}
    write(recipe.patch(None, no_effect, "lower", helpers=["low.py"]), {"low.py": ""})
    write(recipe.patch(line, helpers=["mine.py"], follows=follows), {"mine.py": ""})
    ran = recipe.test("fix", *follows)
    assert ran.code == 1 and "imports the patch's helper" in words(ran.out)


def test_an_assertion_that_fails_in_a_thread_fails_the_test(recipe):
    check = "def check():\n    assert size() == 32\n"
    in_thread = "thread = threading.Thread(target=check)\nthread.start()\nthread.join()\n"
    recipe.patch("import threading\n" + TEST + check + in_thread)
    assert recipe.verdict() == (1, "failed")


def test_a_patch_that_breaks_its_test_fails(recipe):
    recipe.patch(TEST.replace("64", "16"))
    assert "fails with the patch, and passes without it" in words(recipe.test().out)


def test_a_test_that_shows_no_fault_makes_the_patch_unneeded(recipe):
    recipe.patch("import vllm.m")
    ran = recipe.test()
    assert ran.code == 1 and "unneeded" in ran.out and "delete the patch" in words(ran.out)


def test_a_fix_in_other_words_is_unneeded_until_it_is_accepted(recipe):
    recipe.install({"vllm/m.py": MENDED_IN_OTHER_WORDS})
    recipe.patch()
    assert "patcher test fix" in words(recipe.run("check", "fix").out)
    ran = recipe.test()
    assert ran.code == 1 and "unneeded" in ran.out
    assert f"`patcher accept fix --target {recipe.site} --upstream`" in words(ran.out)
    assert recipe.run("accept", "fix", "--upstream").code == 0
    assert recipe.verdict() == (0, "proved")


@pytest.mark.parametrize("keys", [{"merged": "0.31.0"}, {"unaffected": "<0.32"}])
def test_a_claim_that_the_patch_is_not_needed_is_tested(recipe, keys):
    recipe.patch(**keys)
    recipe.install({"vllm/m.py": "def size():\n    return 8\n"})
    assert recipe.verdict() == (1, "failed")
    recipe.install({"vllm/m.py": MENDED_IN_OTHER_WORDS})
    assert recipe.verdict() == (0, "proved")


@pytest.mark.parametrize("test", [TEST, None, "raise SystemExit(77)"])
def test_a_drifted_patch_fails_whatever_its_test(recipe, test):
    recipe.install({"vllm/m.py": "def size():\n    return 8\n"})
    recipe.patch(test)
    assert recipe.verdict() == (1, "failed")


@pytest.mark.parametrize("relation", ["follows", "requires"])
def test_both_runs_have_the_patches_that_it_follows(recipe, relation):
    recipe.patch(None, FIX | {"replace": "return 32"}, name="lower")
    recipe.patch(edit=FIX | {"find": "return 32"}, **{relation: ["lower"]})
    assert "without it: AssertionError: 32" in words(recipe.test().out)


def test_another_patch_in_place_cannot_pass_for_this_one(recipe):
    recipe.install({"vllm/n.py": "X = 1\n"})
    recipe.patch(None, name="other")
    recipe.patch(edit={"file": "vllm/n.py", "find": "X = 1", "replace": "X = 2"})
    assert recipe.run("apply", "other", "fix").code == 0
    assert recipe.verdict() == (1, "failed")


def test_a_test_is_told_the_parameters(recipe):
    test = """
        import os
        from vllm.m import size
        assert size() == int(os.environ["PATCHER_PARAM_SIZE"]) == 128
    """
    parameter = {"size": {"type": "int", "help": "The size", "default": 64}}
    recipe.patch(test, FIX | {"replace": "return $size"}, param=parameter)
    assert recipe.verdict("--set", "fix.size=128") == (0, "proved")


def test_assertions_cannot_be_switched_off(recipe, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    recipe.patch(edit=FIX | {"replace": "return 63"}, merged="0.31.0")
    assert recipe.verdict() == (1, "failed")


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", "failed"),
        ("if __name__ == '__main__': pytest.main([__file__])", "failed"),
        ("if __name__ == '__main__': raise SystemExit(pytest.main([__file__]))", "proved"),
        ("test_size()", "proved"),
    ],
)
def test_a_test_in_the_style_of_pytest_must_be_called(recipe, ending, expected):
    test = f"import pytest, vllm.m\ndef test_size():\n    assert vllm.m.size() == 64\n{ending}"
    recipe.patch(test)
    assert recipe.verdict()[1] == expected
    recipe.patch(test, merged="0.31.0")
    assert recipe.verdict() == (1, "failed")


def test_a_damaged_patch_is_not_proved(recipe):
    recipe.patch()
    recipe.run("apply", "fix")
    edit(recipe.site / "vllm/m.py", "return 64", "return 8")
    ran = recipe.test()
    assert (ran.code, ran.out) == (1, "") and "fix is damaged" in ran.err


@pytest.mark.parametrize("command", ["check", "diff", "apply", "show", "revert"])
def test_no_other_command_runs_a_test(recipe, command):
    recipe.patch(f"open({str(recipe.folder / 'ran')!r}, 'w')")
    assert recipe.run(command, "fix").code == 0
    assert not (recipe.folder / "ran").exists()


def test_a_failure_is_annotated_on_github(recipe, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(recipe.folder))
    recipe.patch("print('::error::forged'); assert False")
    commands = [line for line in recipe.test().out.splitlines() if line.lstrip().startswith("::")]
    assert len(commands) == 1
    assert commands[0].startswith("::error file=patches/fix/")


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_a_timeout_must_be_a_time(recipe, seconds):
    recipe.patch()
    ran = recipe.test("fix", "--timeout", seconds)
    assert ran.code == 2 and "above 0" in ran.err
