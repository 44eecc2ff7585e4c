"""A new import makes no cycle that stops Python. Each verdict is compared with Python's own."""

import subprocess
import sys

import pytest

from patcher.engine.inventory import Inventory
from patcher.engine.plan import plan
from patcher.registry.patch import Selection
from tests.memory import FILE, Memory, patch

MODULE = "EARLY = 1\nprint()\nclass W: ...\n"
CDIV = "def cdiv(): ...\n"


def verdict(folder, files, code="from vllm.utils import cdiv"):
    """Return the outcome of adding an import, and the modules that Python then cannot import."""
    target = Memory({"vllm/__init__.py": "", FILE: MODULE} | files)
    adds = patch("p", {"find": "print()", "replace": code})
    (found,) = target.plan(adds).outcomes
    target.write(plan(Inventory(target), Selection((adds,)), lambda revision: ()))
    for path, data in target.data.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(data)
    failing = []
    for module in "m", "utils":
        command = [sys.executable, "-BSc", f"import vllm.{module}"]
        if subprocess.run(command, cwd=folder, capture_output=True).returncode:
            failing.append(module)
    return found, failing


@pytest.mark.parametrize(
    "files",
    [
        {"vllm/utils.py": "from vllm.m import W\n" + CDIV},
        {
            "vllm/utils.py": "from .far import W\n" + CDIV,
            "vllm/far.py": "from .m import (\n W,\n)\n",
        },
    ],
)
def test_a_cycle_that_always_fails_is_refused(files, tmp_path):
    found, failing = verdict(tmp_path, files)
    assert (found.state, failing) == ("drifted", ["m", "utils"])
    assert "`W` is imported before it is defined" in found.detail
    assert found.problems[0].lines[0].startswith("vllm/m.py -> vllm/utils.py -> ")


def test_a_package_that_is_still_starting_counts(tmp_path):
    files = {"vllm/__init__.py": "import vllm.m\nLATE = 1\n", "vllm/utils.py": ""}
    found, failing = verdict(tmp_path, files, "from vllm import LATE")
    assert (found.state, failing) == ("drifted", ["m", "utils"])


def test_a_cycle_that_depends_on_the_order_is_a_warning(tmp_path):
    found, failing = verdict(tmp_path, {"vllm/utils.py": CDIV + "from vllm.m import W\n"})
    assert (found.state, len(found.warnings), failing) == ("pending", 1, ["m"])


@pytest.mark.parametrize(
    "utils",
    [
        CDIV + "from vllm.m import EARLY\n",
        CDIV + "import vllm.m\nfrom vllm import m\n",
        "def cdiv():\n    from vllm.m import W\n",
        '"""Use it so:\nfrom vllm.m import W\n"""\n' + CDIV,
    ],
)
def test_a_cycle_that_works_passes(utils, tmp_path):
    found, failing = verdict(tmp_path, {"vllm/utils.py": utils})
    assert (found.detail, failing) == ("", [])
