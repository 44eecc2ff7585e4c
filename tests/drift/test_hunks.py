"""What became of a diff's hunk."""

import pytest

from patcher.drift.diagnose import diagnose
from patcher.registry.load import load_patch
from tests.memory import FILE, Memory

OLD = """\
def budget(config, free):
    reserve = config.reserve_bytes
    usable = free - reserve
    return usable // config.page_size
"""
DIFF = f"""\
--- a/{FILE}
+++ b/{FILE}
@@ -1,4 +1,4 @@
 def budget(config, free):
     reserve = config.reserve_bytes
-    usable = free - reserve
+    usable = max(free - reserve, 0)
     return usable // config.page_size
"""


@pytest.fixture
def diagnosis(tmp_path):
    def of(files):
        (path := tmp_path / "p.diff").write_text(DIFF)
        planned = Memory(files).plan(load_patch(path))
        found = diagnose(planned)[planned.outcomes[0].problems[0]]
        assert not found.can_rebase
        return found

    return of


def test_changed_context(diagnosis):
    changed = OLD.replace("page_size", "block_size")
    (near,) = diagnosis("import os\n\n\n" + changed + "\n\nx = 1\n").candidates
    assert (near.line, near.found, near.is_fix) == (4, changed.rstrip(), False)


def test_its_result_in_changed_context_looks_upstreamed(diagnosis):
    fixed = OLD.replace("page_size", "block_size").replace(
        "free - reserve", "max(free - reserve, 0)"
    )
    assert diagnosis(fixed).candidates[0].is_fix


@pytest.mark.parametrize("left", [{}, {FILE: "x = 1\n"}])
def test_code_that_moved_to_another_file(diagnosis, left):
    (near,) = diagnosis(left | {"vllm/planning.py": "\n" + OLD}).candidates
    assert (near.file, near.line, near.wanted) == ("vllm/planning.py", 2, near.found)


def test_nothing_near(diagnosis):
    assert diagnosis("x = 1\n").candidates == ()


def test_a_neighbours_change_does_not_look_upstreamed(diagnosis):
    changed = OLD.replace("config.reserve_bytes", "round_up(config.reserve_bytes, 2)")
    assert not diagnosis(changed).looks_fixed
