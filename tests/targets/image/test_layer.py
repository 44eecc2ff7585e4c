import gzip
import io
import tarfile

import pytest
import zstandard

from patcher.errors import CannotRun
from patcher.targets import cache
from tests.targets.image.images import SITE, Hardlink, Symlink, installed, tar

VLLM = f"{SITE}/vllm"
BASE = installed("1.0", {"vllm/old/a.py": "a", "vllm/old/b.py": "b"})


def old_files(target):
    return [path for path in target.files("vllm") if path.startswith("vllm/old")]


def in_halves(compress):
    return lambda data: compress(data[:700]) + compress(data[700:])


@pytest.mark.parametrize(
    "pack",
    [
        bytes,
        gzip.compress,
        zstandard.compress,
        in_halves(gzip.compress),
        in_halves(zstandard.compress),
        lambda data: b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstandard.compress(data),
        lambda data: gzip.compress(data.rstrip(b"\0")),
    ],
    ids=["plain", "gzip", "zstd", "two members", "two frames", "skippable frame", "no padding"],
)
def test_every_kind_of_layer_is_read(image, pack):
    target = image(pack(tar(BASE)))

    assert target.version("vllm") == "1.0"
    assert target.read("vllm/old/b.py") == b"b"


@pytest.mark.parametrize(
    ("upper", "left"),
    [
        ({"old/.wh.a.py": ""}, ["old/b.py"]),
        ({".wh.old": ""}, []),
        ({"old/.wh..wh..opq": "", "old/c.py": ""}, ["old/c.py"]),
        ({"old/c.py": "", "old/.wh..wh..opq": ""}, ["old/c.py"]),
        ({".wh.old": "", "old/c.py": ""}, ["old/c.py"]),
        ({"old/c.py": "", ".wh.old": ""}, ["old/c.py"]),
        ({"old/a.py": "", "old/.wh.a.py": ""}, ["old/a.py", "old/b.py"]),
        ({"old": "now a file"}, ["old"]),
        ({"old/": "", "old/c.py": ""}, ["old/a.py", "old/b.py", "old/c.py"]),
    ],
)
def test_an_upper_layer_hides_what_it_deletes_or_replaces(image, upper, left):
    target = image(BASE, {f"./{VLLM}/{name}": content for name, content in upper.items()})

    assert old_files(target) == [f"vllm/{name}" for name in left]
    assert (target.read("vllm/old/b.py") is not None) == ("old/b.py" in left)


def test_a_folder_that_is_deleted_and_made_again_starts_empty(image):
    target = image(BASE, {f"{VLLM}/.wh.old": ""}, {f"{VLLM}/old/c.py": ""})

    assert old_files(target) == ["vllm/old/c.py"]


def test_links_lead_to_their_files_in_any_layer(image):
    lowest = {"cache/far.py": "far", "cache/hard.py": "as it was"}
    links = {
        "vllm/near.py": Symlink("../vllm/core.py"),
        "vllm/far.py": Symlink("/cache/far.py"),
        "vllm/same.py": Hardlink("cache/own.py"),
        "vllm/hard.py": Hardlink("cache/hard.py"),
        "vllm/folder": Symlink("/cache"),
    }
    later = {"cache/hard.py": "replaced", "cache/.wh.own.py": ""}

    target = image(lowest, {"cache/own.py": "own"} | installed("1.0", links), later)

    assert target.read("vllm/near.py") == target.read("vllm/core.py")
    assert target.read("vllm/far.py") == b"far"
    assert target.read("vllm/same.py") == b"own"
    assert target.read("vllm/hard.py") == b"as it was"
    assert "vllm/folder" not in target.files("vllm")
    with pytest.raises(CannotRun, match="outside its package"):
        target.read("vllm/folder/far.py")


@pytest.mark.parametrize("to", ["loop.py", "/nowhere.py", "{home}/mine.py"])
def test_a_link_never_leaves_the_image(image, home, to):
    (home / "mine.py").write_text("private")
    target = image(installed("1.0", {"vllm/loop.py": Symlink(to.format(home=home))}))

    with pytest.raises(CannotRun, match="broken symlink"):
        target.read("vllm/loop.py")


def test_no_name_in_a_layer_reaches_the_disk(image, home, tmp_path):
    image(BASE | {"../../up.py": "x", f"{home}/absolute.py": "x"})

    made = [path for path in tmp_path.rglob("*") if path.is_file() and "layout" not in path.parts]
    assert made == [item.path for item in cache.items()]


def test_only_text_is_kept_and_a_binary_file_is_fetched_when_it_is_read(image):
    binary = b"\0" + gzip.compress(bytes(range(256)) * 10) * 3000
    target = image(installed("1.0", {"vllm/_C.so": binary, "vllm/kernel.cu": "// text"}))
    [item] = cache.items()

    assert item.size < 1000
    assert target.read("vllm/kernel.cu") == b"// text"
    assert target.read("vllm/_C.so") == binary


def with_bad_header(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        offset = archive.getmembers()[-1].offset
    return data[:offset] + b"x" * 512 + data[offset + 512 :]


@pytest.mark.parametrize(
    "layer",
    [
        gzip.compress(tar(BASE))[:-30],
        zstandard.compress(tar(BASE | {"big": "x" * 500_000}))[:-5],
        tar(BASE | {"big": "x" * 5000}).rstrip(b"\0")[:-2000],
        with_bad_header(tar(BASE | {f"{VLLM}/.wh.old": ""})),
        b"not a tar" * 100,
    ],
    ids=["gzip", "zstd", "tar", "header", "garbage"],
)
def test_a_layer_that_was_damaged_before_it_got_its_digest_is_refused(image, home, layer):
    with pytest.raises(CannotRun, match=r"cut short or corrupt.*save the image again"):
        image(layer)
    assert list((home / "cache").rglob("*.*")) == []


@pytest.mark.parametrize(
    "limit", ["stream.MAX_LAYER_BYTES", "layer.MAX_TEXT_BYTES", "layer.MAX_NAMES"]
)
def test_a_layer_past_a_limit_is_refused(image, monkeypatch, limit):
    monkeypatch.setattr(f"patcher.targets.image.{limit}", 5000)
    many = {f"data/{number}": "text" for number in range(5001)}

    with pytest.raises(CannotRun, match="over the limit of 5,000"):
        image(BASE | many)
    assert cache.items() == []


def test_a_corrupt_file_in_the_cache_is_never_believed(image, capsys):
    layer = installed("1.0", {"vllm/a.py": "a very plain text"})
    image(layer)
    [item] = cache.items()
    good = item.path.read_bytes()

    item.path.write_bytes(good[:-20])
    assert image(layer).read("vllm/a.py") == b"a very plain text"
    assert "is corrupt" in capsys.readouterr().err

    item.path.write_bytes(good.replace(b"very", b"vary"))
    with pytest.raises(CannotRun, match="was corrupt, and has been removed"):
        image(layer).read("vllm/a.py")
    assert image(layer).read("vllm/a.py") == b"a very plain text"


def test_a_run_outlasts_a_cache_that_is_cleared_or_cannot_be_written(image, home, monkeypatch):
    target = image(BASE)
    cache.clear()
    assert target.read("vllm/old/a.py") == b"a"

    monkeypatch.setenv("PATCHER_CACHE_DIR", str(home / "layout/index.json"))
    assert image(BASE).read("vllm/old/a.py") == b"a"


def test_a_hard_link_to_a_folder_is_no_folder(image):
    files = installed("1.0", {"vllm/sub/a.py": "", "vllm/twin": Hardlink(f"{SITE}/vllm/sub")})

    assert "vllm/twin/a.py" not in image(files).files("vllm")
