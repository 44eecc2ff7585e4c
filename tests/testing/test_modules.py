"""Every module that a patch changes or adds is imported, with or without a test."""

import pytest

from tests.files import write
from tests.testing.recipe import FAULTY, FIX, TEST

CONFIG = "from dataclasses import dataclass\n\n@dataclass\nclass Config:\n    size: int = 1\n"
FIELD_WITHOUT_DEFAULT = {"file": "vllm/config.py", "find": "size: int = 1", "after": "name: str"}


def adding(path, line):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


def test_a_dataclass_that_no_longer_builds_fails_its_own_patch_alone(recipe):
    recipe.install({"vllm/config.py": CONFIG})
    recipe.patch()
    recipe.patch(None, FIELD_WITHOUT_DEFAULT, name="field")
    assert recipe.verdicts("fix", "field") == (1, {"fix": "proved", "field": "failed"})
    assert "non-default argument" in recipe.test("field").out


def test_a_broken_module_outranks_a_test_that_passes(recipe):
    folder = recipe.patch(helpers=["extra.py"])
    write(folder, {"extra.py": "1 / 0\n"})
    assert recipe.verdict() == (1, "failed")


def test_a_failed_import_shows_the_targets_lines_and_not_pythons_own(recipe):
    recipe.install({"vllm/config.py": CONFIG})
    recipe.patch(None, FIELD_WITHOUT_DEFAULT)
    out = recipe.test().out
    assert 'File "vllm/config.py"' in out and "| TypeError" in out
    assert "dataclasses.py" not in out and "Traceback" not in out


def test_a_failed_import_shows_the_error_that_caused_it(recipe):
    folder = recipe.patch(helpers=["extra.py"])
    code = "try:\n    int('many')\nexcept ValueError as error:\n    raise OSError from error\n"
    write(folder, {"extra.py": code})
    assert "invalid literal for int()" in recipe.test().out


@pytest.mark.parametrize("line", ["1 / 0", "raise SystemExit", "import os; os._exit(0)"])
def test_an_added_module_must_import(recipe, line):
    write(recipe.patches, {"fix.diff": adding("vllm/new.py", line)})
    assert recipe.verdict() == (1, "failed")


def test_a_module_that_does_not_import_without_the_patch_is_not_held_against_it(recipe):
    recipe.install({"vllm/config.py": "import os\nos.stat('no-gpu')\n" + CONFIG})
    recipe.patch(None, FIELD_WITHOUT_DEFAULT)
    ran = recipe.test()
    assert ran.code == 0 and "cannot import vllm.config at all" in " ".join(ran.out.split())


def test_a_package_that_only_the_patch_imports_fails_it(recipe):
    recipe.patch(None, FIX | {"imports": ["import not_installed"]})
    assert recipe.verdict() == (1, "failed")


def test_two_patches_that_break_a_module_only_together_both_fail(recipe):
    recipe.install({"vllm/n.py": "A = 1\n\n\n\nB = 1\n\n\n\nassert A + B < 4\n"})
    for name in "AB":
        edit = {"file": "vllm/n.py", "find": f"{name} = 1", "replace": f"{name} = 2"}
        recipe.patch(None, edit, name=name.lower())
    assert recipe.verdicts("a", "b") == (1, {"a": "failed", "b": "failed"})


@pytest.mark.parametrize("test", [TEST, None])
@pytest.mark.parametrize("path", ["vllm/__init__.py", "vllm/m.py"])
def test_a_python_without_the_dependencies_gets_one_message(recipe, path, test):
    recipe.install({path: "import not_installed\n" + FAULTY})
    recipe.patch(test)
    ran = recipe.test()
    assert (ran.code, ran.out) == (2, "")
    assert ran.err.count("has no `not_installed`") == 1


def test_a_missing_dependency_is_not_taken_for_the_fault(recipe):
    recipe.install({"vllm/m.py": "def size():\n    import not_installed\n    return 16\n"})
    recipe.patch(edit={"file": "vllm/m.py", "find": "import not_installed", "replace": "return 64"})
    assert recipe.test().code == 2
