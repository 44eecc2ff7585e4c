import importlib.metadata
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patcher.errors import CannotRun
from patcher.targets.wheel import open_wheel
from tests.targets.releases.wheels import BINARY, SOURCES, TEMPLATE, dist_info, wheel, zipped

SMALL = SOURCES | dist_info("1.0")


def opened(folder, data):
    path = folder / "any-name.whl"
    path.write_bytes(data)
    return open_wheel(path, "vllm")


def test_a_wheel_is_a_target(tmp_path):
    release = opened(tmp_path, wheel("0.31.0+cu129"))

    assert (release.package, release.location) == ("vllm", str(tmp_path / "any-name.whl"))
    assert (release.version("vllm"), release.version("torch")) == ("0.31.0+cu129", None)
    assert release.files("vllm") == sorted([*SOURCES, TEMPLATE, "vllm/_C.abi3.so"])
    assert release.files("torch") == []
    assert release.patched_packages() == ["vllm"]
    assert release.read("vllm/engine.py") == b"BLOCK = 16\n"
    assert release.read("vllm/_C.abi3.so") == BINARY
    assert release.read("vllm/absent.py") is None


def test_files_have_the_paths_that_an_installer_gives_them(tmp_path):
    extra = {
        "vllm-1.0.data/purelib/vllm/late.py": b"late = 1\n",
        "hook.pth": b"import vllm\n",
        "vllm/empty/": b"",
        "vllm/__pycache__/engine.cpython-312.pyc": b"",
    }
    release = opened(tmp_path, zipped(SMALL | extra))

    assert release.files("vllm") == sorted([*SOURCES, "hook.pth", "vllm/late.py"])
    assert release.read("vllm/late.py") == b"late = 1\n"


def test_unpacks_as_an_install_without_binaries(tmp_path):
    release = opened(tmp_path, wheel("0.31.0"))
    site = tmp_path / "site"

    release.unpack(site)

    [found] = importlib.metadata.distributions(path=[str(site)])
    assert (found.name, found.version) == ("vllm", "0.31.0")
    assert found.read_text("RECORD")
    assert {f"vllm/{file.name}": file.read_bytes() for file in site.glob("vllm/*")} == SOURCES


@pytest.mark.parametrize(
    "path",
    [
        "../up.py",
        "vllm/../../up.py",
        "/root.py",
        "C:/drive.py",
        "vllm\\..\\..\\up.py",
        "vllm-1.0.data/purelib/../up.py",
    ],
)
def test_a_path_cannot_leave_the_package(tmp_path, path):
    with pytest.raises(CannotRun, match="leaves its package"):
        opened(tmp_path, zipped(SMALL | {path: b""}))


def test_sizes_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("patcher.targets.wheel.MAX_READ", 10_000)
    release = opened(tmp_path, zipped(SMALL | {"vllm/big.json": bytes(10_001)}))

    with pytest.raises(CannotRun, match="would unpack to more than"):
        release.read("vllm/big.json")
    with pytest.raises(CannotRun, match="would unpack to more than"):
        opened(tmp_path, zipped(SMALL | {"vllm/a.py": bytes(6000), "vllm/b.py": bytes(6000)}))


def test_a_file_cannot_unpack_to_more_than_it_declares(tmp_path):
    data = zipped(SMALL | {"vllm/big.py": bytes(0x123456)})
    understated = data.replace((0x123456).to_bytes(4, "little"), (1).to_bytes(4, "little"))

    with pytest.raises(CannotRun, match="damaged"):
        opened(tmp_path, understated)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "damaged or not a wheel"),
        (zipped(SMALL)[:-30], "damaged or not a wheel"),
        (zipped(SMALL, zipfile.ZIP_STORED).replace(b"= 16", b"= 64"), "Bad CRC"),
        (zipped(SMALL, zipfile.ZIP_BZIP2), "neither stored nor deflated"),
        (zipped({"six.py": b""} | dist_info("1.0")), "not a wheel of vLLM"),
        (zipped(SOURCES), "not a wheel of vLLM"),
        (zipped(SMALL | {"vllm-1.0.dist-info/METADATA": b"Name: vllm\n"}), "names no version"),
    ],
    ids=["empty", "cut", "changed", "bzip2", "other project", "no metadata", "no version"],
)
def test_bad_wheels_are_refused(tmp_path, data, message):
    with pytest.raises(CannotRun, match=message):
        opened(tmp_path, data)


def test_a_missing_wheel_is_named(tmp_path):
    with pytest.raises(CannotRun, match=r"absent\.whl: No such file"):
        open_wheel(tmp_path / "absent.whl", "vllm")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(offset=st.integers(0, len(zipped(SMALL)) - 1), mask=st.integers(1, 255))
def test_a_changed_byte_is_an_error_or_changes_no_source(tmp_path_factory, offset, mask):
    data = bytearray(zipped(SMALL))
    data[offset] ^= mask
    try:
        release = opened(tmp_path_factory.getbasetemp(), data)
    except CannotRun:
        return
    assert release.contents.held.items() <= SMALL.items()
