"""What is meant for a machine with a GPU also runs here, so that it cannot rot."""

import os
import subprocess
import sys

import pytest

from tests.rig.conftest import PINNED_RELEASE
from tests.rig.engine import FAKE_DEVICE_BYTES
from tests.rig.environment import prepared_folder, python_with_pytest
from tests.rig.prepare import CHECKOUT

pytestmark = pytest.mark.rig


def assert_all_pass(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    summary = done.stdout.splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary, done.stdout


@pytest.mark.sample
def test_the_device_tests_pass_on_the_faked_device_with_only_torch_and_pytest(tmp_path):
    python, with_pytest = python_with_pytest()
    variables = {"PYTHONPATH": str(with_pytest), "RIG_DEVICE_BYTES": str(FAKE_DEVICE_BYTES)}
    options = ["-rs", "-p", "no:cacheprovider", "--basetemp", tmp_path]
    command = [python, "-m", "pytest", *options, CHECKOUT / "tests/device"]
    assert_all_pass(command, env=os.environ | variables, cwd=tmp_path.parent)


@pytest.mark.skipif(bool(prepared_folder()), reason="preparing a folder needs a network")
def test_a_prepared_folder_runs_elsewhere_with_no_index_and_its_own_torch(tmp_path):
    prepare = [sys.executable, "-m", "tests.rig.prepare", tmp_path / "here"]
    subprocess.run(prepare, cwd=CHECKOUT, check=True)
    folder = (tmp_path / "here").rename(tmp_path / "elsewhere")
    assert (folder / "packages/transformers").exists()
    assert not (folder / "packages/torch").exists()

    python, _ = python_with_pytest()
    variables = {"PYTHON": str(python), "HOME": str(tmp_path), "PIP_NO_INDEX": "1"}
    test = "tests/rig/test_memory_cap.py::test_the_cap_holds_and_the_first_error_is_traced"
    command = [folder / "run", "-rs", "-m", "rig", f"{test}[rig-{PINNED_RELEASE}]"]
    assert_all_pass(command, env=variables | {"PATH": os.defpath})
