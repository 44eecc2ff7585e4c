import os

import pytest

from patcher.engine.target import MAX_FILE_BYTES
from patcher.errors import CannotRun
from patcher.targets.install.locate import locate
from tests.targets.trees import SOURCES, distribution, lay_out


def test_files_are_sorted_and_leave_out_bytecode_and_scratch(site, install):
    noise = ["vllm/__pycache__/core.cpython-312.pyc", "vllm/core.pyc", "vllm/.patcher-0.new"]
    lay_out(site, dict.fromkeys([*noise, "vllm/chat.jinja"], ""))
    assert install.files("vllm") == sorted([*SOURCES, "vllm/chat.jinja"])


def test_what_is_not_there_reads_as_none(install):
    assert install.read("vllm/core.py") == b"LIMIT = 1\n"
    for path in "vllm/gone.py", "vllm/core.py/below.py", "vllm/worker", "triton/jit.py", "a.pth":
        assert install.read(path) is None
    assert install.files("triton") == []
    assert install.version("triton") is None


@pytest.mark.parametrize(
    "path", ["../secret.py", "vllm/../../secret.py", "/secret.py", "vllm//core.py", "", "vllm/\0"]
)
def test_a_path_cannot_leave_its_package(install, path):
    with pytest.raises(CannotRun, match="not inside a package"):
        install.read(path)


def test_a_symlinked_folder_cannot_lead_out_of_the_package(site, install, tmp_path):
    (site / "vllm/link").symlink_to(lay_out(tmp_path / "outside", {"secret.py": ""}))
    assert install.files("vllm") == sorted(SOURCES)
    for path in "vllm/link/secret.py", "vllm/link/new/file.py":
        with pytest.raises(CannotRun, match="outside its package"):
            install.read(path)


def test_the_package_itself_may_be_a_symlink(site, tmp_path):
    (tmp_path / "vllm").symlink_to(site / "vllm")
    assert locate(str(tmp_path), "vllm").read("vllm/core.py") == b"LIMIT = 1\n"


def oversized(file):
    file.touch()
    os.truncate(file, MAX_FILE_BYTES + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (oversized, "larger than 16 MiB"),
        (os.mkfifo, "not a regular file"),
        (lambda file: file.symlink_to("cleaned-cache.py"), "broken symlink"),
        (lambda file: file.symlink_to(file), "Cannot read"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(site, install, make, message):
    make(site / "vllm/odd.py")
    with pytest.raises(CannotRun, match=message) as refusal:
        install.read("vllm/odd.py")
    assert str(site / "vllm/odd.py") in str(refusal.value)


def test_another_package_has_the_version_of_the_distribution_that_installed_it(site, install):
    lay_out(site, distribution({"flashinfer/__init__.py": "x"}, "flashinfer_python", "0.6.1"))
    lay_out(site, distribution({"flashinfer_cubin/__init__.py": ""}, "flashinfer_cubin", "9"))
    assert install.read("flashinfer/__init__.py") == b"x"
    assert install.version("flashinfer") == "0.6.1"


def test_patched_packages_are_the_main_one_and_those_with_our_folder(site, install):
    lay_out(site, {"triton/_patcher/undo.json": "", "torch/__init__.py": ""})
    assert install.patched_packages() == ["vllm", "triton"]


GENERATED = "__version__: str\n__version__ = version = '0.1.dev20051+g487ecf187'\n"
FALLBACK = 'try:\n    from ._version import __version__\nexcept:\n    __version__ = "dev"\n'


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"vllm/_version.py": GENERATED, "vllm/version.py": FALLBACK}, "0.1.dev20051+g487ecf187"),
        ({"vllm/version.py": FALLBACK}, "dev"),
        ({}, None),
    ],
)
def test_a_source_tree_has_the_version_in_its_text(tmp_path, files, version):
    assert locate(str(lay_out(tmp_path, SOURCES | files)), "vllm").version("vllm") == version


def test_of_two_dist_infos_the_one_that_agrees_with_the_source_counts(site):
    lay_out(site, distribution(version="0.24.0"))
    assert locate(str(site), "vllm").version("vllm") is None
    lay_out(site, {"vllm/_version.py": "__version__ = '0.31.0'\n"})
    assert locate(str(site), "vllm").version("vllm") == "0.31.0"
