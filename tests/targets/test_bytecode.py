"""After a change, the next import runs the new code. Each change keeps the file's size."""

import pytest

from patcher.blocks.document import Write
from tests.targets.trees import compile_unchecked, lay_out, run_python, snapshot

ADD_HELPER = Write("vllm/_patcher/cap.py", None, b"CAP = 1\n")
CHANGE = [
    Write("vllm/_patcher/cap.py", b"CAP = 1\n", b"CAP = 2\n"),
    Write("vllm/core.py", b"LIMIT = 1\n", b"LIMIT = 2\n"),
]
IMPORT = "from vllm._patcher.cap import CAP; from vllm.core import LIMIT; print(CAP, LIMIT)"


@pytest.mark.parametrize("flags", [[], ["-O"], ["-OO"]])
def test_hash_unchecked_and_optimised(site, install, flags):
    install.write([ADD_HELPER])
    compile_unchecked(site, *flags)
    install.write(CHANGE)
    assert run_python(site, IMPORT, *flags) == "2 2"


def test_under_a_prefix_by_another_name_of_the_site(site, install, tmp_path, monkeypatch):
    prefix, alias = str(tmp_path / "prefix"), tmp_path / "lib64"
    alias.symlink_to(site)
    install.write([ADD_HELPER])
    compile_unchecked(alias, PYTHONPYCACHEPREFIX=prefix)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", prefix)
    install.write(CHANGE)
    assert run_python(alias, IMPORT, PYTHONPYCACHEPREFIX=prefix) == "2 2"


def test_under_a_prefix_that_only_the_server_knows_within_one_second(site, install, tmp_path):
    install.write([ADD_HELPER])
    for n in 1, 2, 3, 4:
        assert run_python(site, IMPORT, PYTHONPYCACHEPREFIX=str(tmp_path)) == f"1 {n}"
        install.write([Write("vllm/core.py", b"LIMIT = %d\n" % n, b"LIMIT = %d\n" % (n + 1))])


def test_any_interpreters_bytecode_goes_and_other_modules_keep_theirs(site, install):
    stale = ["core.cpython-314.pyc", "core.pypy310.opt-2.pyc"]
    kept = ["core_client.cpython-314.pyc", "__init__.cpython-314.pyc"]
    cache = lay_out(site / "vllm/__pycache__", dict.fromkeys(stale + kept, ""))
    install.write(CHANGE[1:])
    assert {file.name for file in cache.iterdir()} == set(kept)


def test_a_removed_helper_leaves_nothing_to_import(site, install):
    before = snapshot(site, bytecode=False)
    install.write([ADD_HELPER])
    compile_unchecked(site)
    lay_out(site, {"vllm/_patcher/cap.pyc": "as `compileall -b` writes it"})
    install.write([Write(ADD_HELPER.path, ADD_HELPER.new, None)])
    assert snapshot(site, bytecode=False) == before
