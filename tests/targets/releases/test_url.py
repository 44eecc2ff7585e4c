from urllib.parse import quote

import pytest

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.kinds import each_target, open_target
from patcher.targets.target import TargetOptions
from tests.targets.releases.wheels import BINARY, TEMPLATE, wheel_name

VERSION = "0.31.0rc1.dev14+gaa384b3c0"
VLLM = TargetOptions("vllm")


@pytest.fixture
def url(index):
    index.publish(VERSION, sources={"vllm/large.py": BINARY.hex()[:200_000].encode()})
    return f"{index.origin}/files/{quote(wheel_name(VERSION))}"


def test_a_wheels_url_is_read_by_ranges_and_its_sources_are_cached(index, url):
    target = open_target(url, VLLM)
    assert (target.location, target.version("vllm")) == (url, VERSION)
    assert target.read(TEMPLATE) == b"{{ text }}"
    assert 50_000 < index.bytes_sent < len(BINARY)

    index.bytes_sent = 0
    assert open_target(url, VLLM).read("vllm/engine.py") == b"BLOCK = 16\n"
    assert index.bytes_sent < 5000


def test_another_build_at_the_same_url_is_noticed(index, url):
    old = open_target(url, VLLM)
    index.publish(VERSION, sources={"vllm/engine.py": b"BLOCK = 32\n"})

    assert open_target(url, VLLM).read("vllm/engine.py") == b"BLOCK = 32\n"
    with pytest.raises(CannotRun, match="changed while it was being read"):
        old.read(TEMPLATE)


def test_a_login_and_a_query_are_used_and_never_shown_or_stored(index, url, capsys):
    index.login = "me:s3cret"

    [target] = each_target([url.replace("://", "://me:s3cret@") + "?key=s3cret"], VLLM)

    assert "s3cret" not in target.location + capsys.readouterr().err
    assert b"s3cret" not in cache.items()[0].path.read_bytes()


def test_a_url_that_is_no_wheel_of_the_package_is_refused(index, url):
    with pytest.raises(CannotRun, match="HTTP 404"):
        open_target(f"{index.origin}/absent.whl", VLLM)
    with pytest.raises(CannotRun, match="not a wheel of SGLang"):
        open_target(url, TargetOptions("sglang"))
    with pytest.raises(CannotRun, match=r"is not a target.*git\+URL@REF"):
        open_target(f"{index.origin}/lab/vllm", VLLM)
    assert cache.items() == []
