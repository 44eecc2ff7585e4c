"""What a patch changes is not replaced further down."""

import pytest

from tests.memory import outcome

CLASS = "class W:\n    def size(self):\n        check()\n        return 16\n"
FIX = {"find": "return 16", "replace": "return 64"}
REFUSAL = "the patched `W` is replaced further down, so Python never uses it"


@pytest.mark.parametrize(
    "below",
    [
        "class W: ...",
        "from new import W",
        "import new as W",
        "W = new.W",
        "A, W = pair",
        "def make():\n    return W()\nW = None",
        "if sys.platform == 'linux':\n    class W: ...",
        "if not sys.platform.startswith('win'):\n    W = 1",
        "if TYPE_CHECKING:\n    pass\nelse:\n    W = 1",
        "if fast:\n    from a import W\nelse:\n    from b import W",
    ],
)
def test_a_name_that_is_surely_bound_anew_is_refused(below):
    found = outcome(f"{CLASS}{below}\n", FIX)
    assert (found.state, found.detail) == ("drifted", REFUSAL)


@pytest.mark.parametrize(
    "text",
    [
        CLASS + "if is_rocm():\n    from rocm import W\n",
        CLASS + "try:\n    from fast import W\nexcept ImportError:\n    pass\n",
        "@register('a')\n" + CLASS + "class W: ...\n",
    ],
)
def test_a_name_that_may_be_bound_anew_is_a_doubt(text):
    found = outcome(text, FIX)
    assert (found.state, found.detail) == (
        "unsure",
        "the patched `W` may be replaced further down",
    )


@pytest.mark.parametrize(
    "text",
    [
        CLASS + "W = wrap(W)\n",
        CLASS + "class W(W): ...\n",
        CLASS + "Old = W\nclass W: ...\n",
        CLASS + "if TYPE_CHECKING:\n    from stubs import W\n",
        CLASS + "if sys.platform == 'win32':\n    W = None\n",
        CLASS + "def f():\n    W = 1\n",
        "class W: ...\n" + CLASS,
        "if a:\n    def f():\n        return 16\nelse:\n    def f(): ...\n",
        "class C:\n  @property\n  def n(s):\n    return 16\n  @n.setter\n  def n(s): ...\n",
        "@f.register\ndef _(a):\n    return 16\n@f.register\ndef _(b): ...\n",
    ],
)
def test_code_that_stays_in_use_passes(text):
    assert outcome(text, FIX).detail == ""


def test_a_method_a_constant_and_a_deletion_count_too():
    assert "`size` is replaced" in outcome(CLASS + "    size = other\n", FIX).detail
    constant = {"find": "N = 1", "replace": "N = 2"}
    assert "`N` is replaced" in outcome("N = 1\nN = 3\n", constant).detail
    assert outcome("N = 1\nN += 3\n", constant).detail == ""
    assert outcome(CLASS + "W = 1\n", {"find": "check()", "replace": ""}).detail == REFUSAL


def test_a_patch_may_change_both_definitions():
    assert outcome(CLASS + CLASS, FIX | {"count": 2}).detail == ""


def test_an_added_import_that_upstream_now_hides_is_refused():
    edit = {"find": "return 16", "replace": "return blocks()", "imports": ["from a import blocks"]}
    found = outcome(CLASS + "if True:\n    def blocks(): ...\n", edit)
    assert found.detail.startswith("the patched `blocks` is replaced further down")


def test_a_name_that_a_function_reads_before_it_is_bound_anew_is_only_doubted():
    text = "LIMIT = 16\ndef pages():\n    return LIMIT\n{}\nLIMIT = 0\n"
    edit = {"find": "LIMIT = 16", "replace": "LIMIT = 64"}
    assert outcome(text.format("PAGES = pages()"), edit).state == "unsure"
    assert outcome(text.format("PAGES = int()"), edit).state == "drifted"


@pytest.mark.parametrize(
    ("text", "state"),
    [
        (CLASS + "W.size = len\n", "unsure"),
        (CLASS + "if fast:\n    W.size = len\n", "unsure"),
        (CLASS + "from new import *\n", "unsure"),
        (CLASS + "W.size = cache(W.size)\n", "pending"),
        (CLASS + "W.other = len\n", "pending"),
        ("from new import *\n" + CLASS, "pending"),
    ],
)
def test_a_definition_that_may_be_replaced_from_outside_is_a_doubt(text, state):
    assert outcome(text, FIX).state == state
