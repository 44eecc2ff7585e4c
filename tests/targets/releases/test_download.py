import pytest

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.releases.fetch import fetch_release
from tests.targets.releases.wheels import TEMPLATE, wheel_name


@pytest.mark.parametrize("ranges", ["ignored", "refused"])
def test_a_server_without_ranges_sends_the_wheel_once(index, ranges):
    index.publish("1.0")
    index.ranges = ranges

    release = fetch_release("vllm==1.0")

    assert index.bytes_sent == len(index.files[wheel_name("1.0")])
    assert release.read("vllm/engine.py") == b"BLOCK = 16\n"
    assert release.read(TEMPLATE) == b"{{ text }}"


@pytest.mark.parametrize("fault", ["cut", "cut quietly", "garbled", "busy"])
@pytest.mark.parametrize(
    ("ranges", "good_answers"),
    [("ignored", 0), ("served", 0), ("served", 2), ("served", 3)],
    ids=["whole", "tail", "directory", "sources"],
)
def test_a_bad_download_is_fetched_again(index, fault, ranges, good_answers):
    index.publish("1.0")
    index.ranges, index.faults = ranges, [None] * good_answers + [fault]

    assert fetch_release("vllm==1.0").read("vllm/engine.py") == b"BLOCK = 16\n"
    assert index.faults == []


@pytest.mark.parametrize(
    ("ranges", "fault", "message"),
    [
        ("served", "cut", "Cannot get"),
        ("served", "cut quietly", "cut short"),
        ("served", "garbled", "damaged"),
        ("served", "busy", "HTTP 503"),
        ("ignored", "garbled", "SHA-256"),
    ],
)
def test_a_download_that_stays_bad_is_an_error_and_is_not_cached(index, ranges, fault, message):
    index.publish("1.0")
    index.ranges, index.faults = ranges, [fault] * 100

    with pytest.raises(CannotRun, match=message):
        fetch_release("vllm==1.0")
    assert cache.items() == []


def test_neighbouring_sources_come_in_one_request(index):
    index.publish("1.0", sources={f"vllm/module_{n}.py": b"pass\n" for n in range(200)})

    assert len(fetch_release("vllm==1.0").files("vllm")) == 204
    assert len(index.requests) < 10
