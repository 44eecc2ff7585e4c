"""New code is checked: what it reads is bound there, and what it imports exists."""

import pytest

from tests.memory import FILE, outcome, source


def inserted(text, code):
    """The outcome of putting `code` in place of the statement `HERE()`."""
    return outcome(text, {"find": "HERE()", "replace": code})


def test_a_name_that_this_release_does_not_bind_is_drift_and_is_named():
    edit = {"scope": "run", "find": "start()", "after": "log(device_index)"}
    text = "from x import log, start\ndef run({}):\n    start()\n"
    assert outcome(text.format("device_index"), edit).state == "pending"
    found = outcome(text.format("local_rank"), edit)
    assert found.state == "drifted"
    assert found.detail == "the new code reads `device_index`, which is not bound there"
    assert found.problems[0].lines == (FILE, "  log(device_index)")


def test_a_module_that_is_not_imported_gets_the_line_to_add():
    assert 'imports = ["import math"]' in inserted("HERE()\n", "math.ceil(1)").problems[0].lines[-1]
    assert len(inserted("HERE()\n", "print(queue)").problems[0].lines) == 2


@pytest.mark.parametrize(
    "text",
    [
        "x = 1\nHERE()\n",
        "import a.b as x\nHERE()\n",
        "import x.y\nHERE()\n",
        "from a import *\nHERE()\n",
        "def f(*, x):\n    HERE()\n",
        "def f():\n    HERE()\nx = 1\n",
        "def f():\n    def g():\n        HERE()\n    x = 1\n",
        "def f():\n    for x in y:\n        HERE()\n",
        "def f():\n    with y as (_, x):\n        HERE()\n",
        "def f():\n    if x := y:\n        HERE()\n",
        "def f():\n    if y:\n        x = 1\n    HERE()\n",
        "def f():\n    while y:\n        if z:\n            HERE()\n        x = 1\n",
        "def f():\n    global x\n    x = 1\ndef g():\n    HERE()\n",
        "try:\n    pass\nexcept E as x:\n    HERE()\n",
        "match y:\n    case [*x]:\n        HERE()\n",
        "class C:\n    x = 1\n    HERE()\n",
        "if TYPE_CHECKING:\n    import x\nelse:\n    x = lazy()\nHERE()\n",
        "try:\n    HERE()\nexcept NameError:\n    pass\n",
    ],
)
def test_bound(text):
    assert inserted(text, "print(x, __file__)").state == "pending"


@pytest.mark.parametrize(
    "text",
    [
        "HERE()\nx = 1\n",
        "import x.y as z\nHERE()\n",
        "x: int\nHERE()\n",
        "x = 1\ndef f():\n    HERE()\n    x = 2\n",
        "def g():\n    x = 1\ndef f():\n    HERE()\n",
        "def f():\n    if y:\n        x = 1\n    else:\n        HERE()\n",
        "def f():\n    [x for x in y]\n    HERE()\n",
        "class C:\n    x = 1\n    def f(self):\n        HERE()\n",
        "if TYPE_CHECKING:\n    import x\ndef f():\n    HERE()\n",
        "for y in z:\n    def f():\n        HERE()\n        x = 1\n",
        "try:\n    def f():\n        HERE()\nexcept NameError:\n    pass\n",
        "try:\n    HERE()\nexcept Exception:\n    pass\n",
    ],
)
def test_not_bound(text):
    assert inserted(text, "print(x)").detail == "the new code reads `x`, which is not bound there"


@pytest.mark.parametrize(
    "code", ["x += 1", "del x", "f'{x}'", "y = lambda: x", "def g(a=x): pass", "def g(a: x): pass"]
)
def test_every_way_of_reading_counts(code):
    text = "def f(z):\n    for _ in z:\n        HERE()\n"
    assert "reads `x`" in inserted(text, code).detail


def test_annotations_that_are_never_evaluated_are_not_read():
    assert inserted("def f():\n    HERE()\n", "y: x = 1").state == "pending"
    lazy = "from __future__ import annotations\nHERE()\n"
    assert inserted(lazy, "def g(a: x) -> x: pass").state == "pending"


def test_a_local_import_may_not_shadow_what_the_function_read_above():
    found = inserted("import os\ndef f():\n    os.sync()\n    HERE()\n", "import os, sys")
    assert found.detail == "the new code makes `os` a local, which is read before it is bound"


def test_old_faults_are_not_the_patchs():
    assert inserted("def f():\n    print(x)\n    HERE()\n", "pass").state == "pending"


@pytest.mark.parametrize(
    ("text", "find", "replace"),
    [
        ("import x\ndef f():\n    {}\n", "import x", ""),
        ("def x(): pass\nclass C:\n    {}\n", "def x(): pass", "def y(): pass"),
        ("def f():\n    x = 1\n    {}\n", "x = 1", ""),
        ("def f(x):\n    {}\n", "def f(x):", "def f(y):"),
    ],
)
def test_a_name_may_be_removed_only_where_nothing_reads_it(text, find, replace):
    edit = {"find": find, "replace": replace}
    assert outcome(text.format("print()"), edit).state == "pending"
    found = outcome(text.format("print(x)"), edit)
    assert found.detail == "it removes `x`, which other code still reads"


PACKAGE = {
    FILE: "HERE()\n",
    "vllm/__init__.py": "",
    "vllm/a.py": "import os\ndef f(): pass\nif TYPE_CHECKING:\n    from b import Typed\n",
    "vllm/late.py": "def init():\n    global group\n    group = 1\n",
    "vllm/folder/b.py": "",
    "vllm/_C.abi3.so": "",
    "vllm/stars/__init__.py": "from .inner import *\n",
    "vllm/stars/inner.py": "from vllm.stars import *\ng = 1\n",
    "vllm/foreign.py": "from torch import *\n",
    "vllm/shim.py": "def __getattr__(name):\n    return getattr(other, name)\n",
    "vllm/envs.py": source("""
        known = {"VLLM_A": 1}
        def __getattr__(name):
            if name in known:
                return known[name]
    """),
}


@pytest.mark.parametrize(
    "code",
    [
        "from vllm.a import f, os",
        "from .a import f",
        "from . import a",
        "import vllm.folder.b",
        "from vllm.folder import b",
        "from vllm._C import anything",
        "from vllm.late import group",
        "from vllm.stars import g",
        "from vllm.foreign import anything",
        "from vllm.shim import anything",
        "from vllm.envs import VLLM_A",
        "from torch import anything",
        "import contextlib\nwith contextlib.suppress(ImportError):\n    import vllm._rocm_C",
        "try:\n    from vllm.a import g\nexcept ImportError:\n    g = None",
    ],
)
def test_imports_that_are_there(code):
    assert inserted(PACKAGE, code).state == "pending"


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("from vllm.a import f, g", "`g` from vllm.a"),
        ("from .a import Typed", "`Typed` from vllm.a"),
        ("import vllm.gone", "vllm.gone"),
        ("from vllm.gone import f", "`f` from vllm.gone"),
        ("def h():\n    from vllm.folder import c", "`c` from vllm.folder"),
        ("from vllm.stars import h", "`h` from vllm.stars"),
        ("from vllm.envs import VLLM_B", "`VLLM_B` from vllm.envs"),
    ],
)
def test_imports_that_are_not(code, missing):
    assert inserted(PACKAGE, code).detail == f"the new code imports {missing}, which is not there"


def test_imports_are_judged_on_the_patched_package():
    adds = {"file": "vllm/a.py", "find": "import os", "after": "g = 1"}
    uses = {"find": "HERE()", "replace": "from vllm.a import g"}
    assert outcome(PACKAGE, adds, uses).state == "pending"
