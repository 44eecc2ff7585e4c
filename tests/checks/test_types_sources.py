"""The type check follows a name to other methods and to other files."""

import pytest

from tests.checks.test_types import LIBRARY, PACKAGE, planned
from tests.memory import FILE, patch


def in_class(methods, code):
    """Plan to put some code into a class that has some other methods."""
    module = "from vllm.lib import Config\n\nclass Model:\n    def step(self):\n        pass\n"
    module += "".join(f"    {line}\n" for line in methods.splitlines())
    edit = patch("p", {"find": "pass", "replace": code})
    return planned(edit, files=PACKAGE | {FILE: module})[0]


@pytest.mark.parametrize(
    "statement",
    [
        "self.x: int = 1",
        "self.x, self.y = load()",
        "self.x,self.y=load()",
        "(\n        self.x,\n        *rest,\n    ) = load()",
        "[y, self.x] = load()",
        "for self.x in load(): ...",
        "with load() as self.x: ...",
        "with load() as self.x, load() as self.y: ...",
    ],
)
def test_an_attribute_may_be_set_by_any_statement_of_another_method(statement):
    assert in_class(f"def setup(self, load):\n    {statement}", "print(self.x)").detail == ""


@pytest.mark.parametrize(
    "methods",
    [
        "def setup(self):\n    self.x = Config(1)",
        "def setup(self):\n    self.x = self.y\ndef first(self):\n    self.y = Config(1)",
        "def setup(self):\n    self.x = self.make()\ndef make(self) -> Config:\n    return load()",
        "def setup(self):\n    y = self.make()\n    self.x = y\ndef make(self) -> Config:\n    ...",
        "def setup(self):\n    y = self.y\n    self.x = y\ndef one(self):\n    self.y = Config(1)",
        "@property\ndef x(self) -> Config:\n    return Config(1)",
    ],
)
def test_an_attribute_keeps_the_type_that_other_methods_give_it(methods):
    assert "`self.x.length`" in in_class(methods, "print(self.x.length)").detail


def test_a_name_added_to_an_import_is_checked_beside_an_edit_of_a_function():
    module = "from other.masks import (\n    older,\n)\ndef f():\n    pass\n"
    edits = [
        {"find_text": "    older,\n", "after": "    newer,\n"},
        {"find": "pass", "replace": "f()"},
    ]
    (found,) = planned(patch("p", *edits), files=PACKAGE | {FILE: module})
    assert found.detail.startswith("the new code imports `newer` from other.masks")


@pytest.mark.parametrize(
    "user",
    [
        "from vllm.lib import div as by\ndef f():\n    by(1, 2)",
        "from vllm import lib\nby = lib.div\ndef f():\n    by(1, 2)",
        "from vllm.lib import Layer\nclass A(Layer):\n def __init__(self):\n  super().__init__()",
        "from vllm.lib import Layer\nclass A(Layer): ...\ndef f():\n    A()",
        "from vllm.all import LIMIT",
    ],
)
def test_a_use_that_does_not_spell_the_broken_name_or_its_module_is_found(user):
    edits = [
        {"find": "def div(a, step):", "replace": "def div(a, step, more):"},
        {"find": "def __init__(self):", "replace": "def __init__(self, more):"},
        {"find": "LIMIT = 1", "replace": ""},
    ]
    change = patch("p", *({"file": "vllm/lib.py", **edit} for edit in edits))
    files = {"vllm/__init__.py": "", "vllm/lib.py": LIBRARY, "vllm/user.py": f"{user}\n"}
    (found,) = planned(change, files=files | {"vllm/all.py": "from .lib import *\n"})
    assert found.detail.startswith("it breaks code that ")


@pytest.mark.parametrize(
    "head",
    [
        "from vllm.middle import Config\n",
        "from typing import TYPE_CHECKING\ndef f(): ...\n"
        "if TYPE_CHECKING:\n    import os\n\n    from vllm.lib import Config\n",
    ],
    ids=["through another patched file", "below a function"],
)
def test_a_type_is_known_however_a_base_class_imports_it(head):
    files = {
        "vllm/middle.py": "from vllm.lib import Config\ndef one():\n    return 1\n",
        "vllm/base.py": f"{head}class Base:\n    config: 'Config'\n",
        FILE: "from vllm.base import Base\nclass A(Base):\n    def step(self):\n        pass\n",
    }
    edits = [
        {"find": "pass", "replace": "self.config.length"},
        {"file": "vllm/middle.py", "find": "return 1", "replace": "return 2"},
    ]
    (found,) = planned(patch("p", *edits), files=PACKAGE | files)
    assert "`self.config.length`" in found.detail


def test_a_call_of_an_object_is_checked_against_its_new_signature():
    module = "class A:\n    def __call__(self, x):\n        pass\ndef f():\n    A()(1)\n"
    edit = {"find": "def __call__(self, x):", "replace": "def __call__(self, x, y):"}
    (found,) = planned(patch("p", edit), files=PACKAGE | {FILE: module})
    assert found.detail.startswith("it breaks code that ")
