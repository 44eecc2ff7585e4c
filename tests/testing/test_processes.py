"""A test runs on a copy and on nothing else, and leaves nothing behind."""

import os
import py_compile
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from patcher.testing.machine import places
from tests.files import contents, write
from tests.testing.recipe import FAULTY, FIX, TEST

# The grandchild leaves the session, loses its parent, and ignores SIGTERM.
HANG = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    open({started!r}, "w").close()
time.sleep(600)
"""


def processes_naming(folder):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if os.fsencode(folder) in file.read_bytes():
                found.append(file.parent.name)
        except OSError:
            continue
    return found


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """This is the folder in which patcher makes its copies."""
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


def test_a_test_that_hangs_is_stopped_with_its_children(recipe, temporary):
    recipe.patch(HANG.format(started=str(recipe.folder / "started")), merged="0.31.0")
    ran = recipe.test("fix", "--timeout", "3")
    assert ran.code == 1 and "stopped after 3 s" in " ".join(ran.out.split())
    assert 'test.py", line 9' in ran.out
    assert (recipe.folder / "started").exists()
    assert processes_naming(temporary) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_kill_leaves_the_target_as_it_was_and_nothing_else(recipe, temporary, number):
    started = recipe.folder / "started"
    recipe.patch(HANG.format(started=str(started)))
    before = contents(recipe.site)
    command = [sys.executable, "-m", "patcher", "test", "fix", "--target", recipe.site]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as patcher:
        wait_for(started.exists)
        assert processes_naming(temporary)
        os.killpg(patcher.pid, number)
        assert b"Traceback" not in patcher.communicate()[1]
    assert patcher.returncode != 0
    wait_for(lambda: not processes_naming(temporary))
    assert contents(temporary) == {}
    assert contents(recipe.site) == before


def test_what_a_test_writes_reaches_neither_the_target_nor_its_next_run(recipe, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(recipe.folder / "cache"))
    recipe.install({"vllm/table.json": "{}", "vllm/big.bin": b"0" * 2**21})
    test = """
        import os, pathlib, vllm.m
        table = pathlib.Path(vllm.__file__).with_name("table.json")
        assert table.read_text() == "{}"
        table.write_text("changed")
        assert table.with_name("big.bin").stat().st_size == 2**21
        os.makedirs(os.environ["VLLM_CACHE_ROOT"] + "/compiled")
        pathlib.Path(vllm.m.__file__).write_text("")
        assert vllm.m.size() == 64
    """
    recipe.patch(test)
    before = contents(recipe.site)
    assert recipe.verdict() == (0, "proved")
    assert contents(recipe.site) == before
    assert not (recipe.folder / "cache").exists()


@pytest.mark.parametrize("is_applied", [False, True])
def test_the_installs_bytecode_cannot_stand_in_for_a_changed_file(recipe, is_applied):
    recipe.patch()
    if is_applied:
        recipe.run("apply", "fix")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(str(recipe.site / "vllm/m.py"), invalidation_mode=unchecked)
    assert recipe.verdict() == (0, "proved")


def test_a_test_that_imports_another_vllm_shows_nothing(recipe):
    other = write(recipe.folder / "other", {"vllm/__init__.py": "", "vllm/m.py": FAULTY})
    recipe.patch(f"import sys; sys.path.insert(0, {str(other)!r})\n{TEST}")
    ran = recipe.test()
    assert ran.code == 2 and "not in the copy" in " ".join(ran.err.split())


def test_a_vllm_on_the_pythonpath_is_passed_over(recipe, monkeypatch):
    other = write(recipe.folder / "other", {"vllm/__init__.py": "", "vllm/m.py": "size = int\n"})
    monkeypatch.setenv("PYTHONPATH", str(other))
    recipe.patch()
    assert recipe.verdict() == (0, "proved")


def test_a_process_that_a_test_starts_has_the_same_copy(recipe):
    recipe.patch(f"import subprocess, sys\nsubprocess.check_call([sys.executable, '-c', {TEST!r}])")
    assert recipe.verdict() == (0, "proved")


def test_a_kill_for_want_of_memory_is_not_taken_for_the_fault(recipe):
    recipe.patch("import os, vllm.m\nif vllm.m.size() == 16: os.kill(os.getpid(), 9)")
    ran = recipe.test()
    assert ran.code == 2 and "was killed" in ran.err


def test_a_crash_can_be_the_fault(recipe):
    recipe.patch("import os, vllm.m\nif vllm.m.size() == 16: os.abort()")
    assert recipe.verdict() == (0, "proved")


def test_python_names_a_venv_that_has_what_the_install_lacks(recipe):
    venv = recipe.folder / "my venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")), {"only_here.py": ""})
    recipe.install({"vllm/__init__.py": "import only_here\n"})
    recipe.patch(edit=FIX)
    assert recipe.test().code == 2
    assert recipe.verdict("--python", venv) == (0, "proved")


def test_an_install_is_tested_in_its_own_python(recipe):
    venv = recipe.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = next(venv.glob("lib/*/site-packages"))
    shutil.copytree(recipe.site, site, dirs_exist_ok=True)
    recipe.patch(f"import sys\nassert sys.prefix == {str(venv)!r}\n{TEST}")
    for recipe.site in venv, site:
        assert recipe.verdict() == (0, "proved")


def test_a_test_that_needs_a_compiled_module_is_skipped_on_a_wheel(recipe):
    recipe.install({"vllm/_C.abi3.so": b"\0"})
    archive = shutil.make_archive(recipe.folder / "wheel", "zip", recipe.site)
    recipe.site = Path(archive).rename(recipe.folder / "vllm-0.31.0-cp38-abi3-any.whl")
    recipe.patch(TEST)
    assert recipe.verdict() == (0, "proved")
    recipe.patch(f"import vllm._C\n{TEST}")
    assert recipe.verdict() == (0, "skipped")


@pytest.mark.parametrize(
    ("python", "message"), [("nowhere/python", "no such Python"), ("true", "did not start")]
)
def test_a_program_that_is_no_python_is_refused(recipe, python, message):
    recipe.patch()
    ran = recipe.test("fix", "--python", python)
    assert ran.code == 2 and message in " ".join(ran.err.split())


@pytest.mark.parametrize(
    ("gibibytes", "has_gpu", "expected"),
    [(1, False, 1), (7, False, 2), (99, False, 4), (99, True, 1)],
)
def test_how_many_run_side_by_side(tmp_path, monkeypatch, gibibytes, has_gpu, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    memory = f"MemTotal: {128 << 20} kB\nMemAvailable: {gibibytes << 20} kB\n"
    write(tmp_path, {"proc/meminfo": memory})
    if has_gpu:
        write(tmp_path, {"dev/nvidiactl": ""})
    assert places(tmp_path) == expected
