"""A patch does not lie in a branch that a server never takes."""

import pytest

from tests.memory import outcome

STEP = {"find": "16", "replace": "64"}


@pytest.mark.parametrize(
    "text",
    [
        "if TYPE_CHECKING:\n    def size():\n        return 16\nelse:\n    from n import size\n",
        "if TYPE_CHECKING:\n    LIMIT: int = 16\n",
        "if sys.platform == 'linux':\n    pass\nelse:\n    LIMIT = 16\n",
    ],
)
def test_a_change_that_lies_only_there_is_a_doubt(text):
    assert "never runs" in outcome(text, STEP).detail


def test_a_deletion_and_a_result_there_are_doubts_too():
    text = "if TYPE_CHECKING:\n    def size():\n        check()\n        return 8 // 64\n"
    assert outcome(text, {"find": "check()", "replace": ""}).state == "unsure"
    assert outcome(text, {"find": "8 // 16", "replace": "8 // 64"}).state == "unsure"


def test_imports_and_declarations_beside_live_code_pass():
    text = "if TYPE_CHECKING:\n    import a\n    LIMIT: int = 16\nDEFAULTS = {'LIMIT': 16}\n"
    assert outcome(text, STEP | {"count": 2}).state == "pending"
    assert outcome(text, {"find": "import a", "after": "import b"}).state == "pending"
