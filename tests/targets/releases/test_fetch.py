import platform
import subprocess
import sys

import pytest

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.releases.fetch import Fetcher, fetch_release, fetch_releases
from tests.targets.releases.servers import Index
from tests.targets.releases.wheels import BINARY, TEMPLATE, wheel, wheel_name

ENGINE = "vllm/engine.py"


def versions(requirement, **options):
    return [str(entry.version) for entry in Fetcher().resolve(requirement, **options)]


@pytest.mark.parametrize("speaks_json", [True, False])
def test_fetches_the_sources_of_a_wheel_for_any_platform(index, capsys, speaks_json):
    index.speaks_json = speaks_json
    index.publish("1.0", "1.1+cu129")

    release = fetch_release("vLLM == 1.1")

    assert (release.location, release.version("vllm")) == ("vllm==1.1+cu129", "1.1+cu129")
    assert release.read(ENGINE) == b"BLOCK = 16\n"
    assert "vllm/_C.abi3.so" in release.files("vllm")
    assert index.bytes_sent < len(BINARY) / 100
    assert capsys.readouterr() == (
        "",
        "Fetching vllm==1.1+cu129\nFetched vllm==1.1+cu129: 0.0 MB of 0.4 MB\n",
    )


def test_a_cached_release_needs_no_network_and_no_http_client(index):
    index.publish("1.0")
    fetch_release("vllm==1.0")
    index.stop()
    script = (
        "import sys; from patcher.targets.releases.fetch import fetch_release\n"
        f"print(fetch_release('vllm==1.0.0').read({ENGINE!r}), 'httpx' in sys.modules)"
    )

    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (run.stdout, run.stderr) == ("b'BLOCK = 16\\n' False\n", "")


def test_another_file_is_fetched_when_read_and_then_cached(index):
    index.publish("1.0")
    fetch_release("vllm==1.0")
    assert fetch_release("vllm==1.0").read(TEMPLATE) == b"{{ text }}"
    index.stop()

    release = fetch_release("vllm==1.0")

    assert release.read(TEMPLATE) == b"{{ text }}"
    assert release.read("vllm/absent.cu") is None
    with pytest.raises(CannotRun, match=r"_C\.abi3\.so of vllm==1\.0 is not in the cache"):
        release.read("vllm/_C.abi3.so")


def test_files_of_two_builds_are_never_mixed(index):
    index.publish("1.0")
    release = fetch_release("vllm==1.0")
    index.publish("1.0", sources={ENGINE: b"BLOCK = 32\n"})

    with pytest.raises(CannotRun, match=r"patcher cache clear vllm==1\.0"):
        release.read(TEMPLATE)


def test_a_range_notices_that_a_cached_release_was_rebuilt(index):
    index.publish("1.0")
    fetch_release("vllm>=1")
    index.publish("1.0", sources={ENGINE: b"BLOCK = 32\n"})

    assert fetch_release("vllm>=1").read(ENGINE) == b"BLOCK = 32\n"


def test_prefers_this_machines_wheel_and_the_latest_build(index):
    for tag in (
        f"1-py3-none-{platform.machine()}",
        f"2-py3-none-{platform.machine()}",
        "3-py3-none-z",
    ):
        index.files[wheel_name("1.0", tag)] = wheel("1.0", {ENGINE: tag[0].encode()})

    assert fetch_release("vllm==1.0").read(ENGINE) == b"2"


@pytest.mark.parametrize("speaks_json", [True, False])
def test_a_range_skips_yanked_releases_pre_releases_and_source_archives(index, speaks_json):
    index.speaks_json = speaks_json
    index.publish("0.9", "1.10", "1.2", "2.0rc1")
    index.publish("1.3", yanked=True)
    index.files["vllm-1.4.tar.gz"] = b""

    assert versions("vllm>=1") == versions("vllm==1.*") == ["1.2", "1.10"]
    assert versions("vllm>=1.10rc1") == ["1.10", "2.0rc1"]
    assert versions("vllm", newest=2) == ["1.2", "1.10"]
    assert fetch_release("vllm<1.4").version("vllm") == "1.2"


def test_a_yanked_release_comes_when_named_with_a_warning(index, capsys):
    index.publish("1.0", yanked=True)

    assert fetch_release("vllm==1.0").version("vllm") == "1.0"
    assert "vllm==1.0 has been yanked" in capsys.readouterr().err


def test_offline_a_range_goes_by_the_last_listing_and_says_so(index, capsys):
    index.publish("1.0", "1.1")
    versions("vllm>=1")
    index.stop()

    assert versions("vllm>=1") == ["1.0", "1.1"]
    assert "any vllm after 1.1 is left out" in capsys.readouterr().err
    with pytest.raises(CannotRun, match="Cannot get"):
        versions("vllm>=1", newest=1)


def test_a_refusal_is_not_taken_for_being_offline(index):
    index.publish("1.0")
    versions("vllm>=1")
    index.login = "new:password"

    with pytest.raises(CannotRun, match="HTTP 401"):
        versions("vllm>=1")


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("vllm==7", r"No wheel of vllm==7 is at http://127.*The newest there: 1\.0, 1\.1\."),
        ("vllm=1.0", "is not a release"),
        ("vllm==", "is not a release"),
        ("vllm @ file:///vllm.whl", "is not a release"),
        ("vlm==1.0", "Check the name"),
    ],
)
def test_a_requirement_that_nothing_meets(index, requirement, message):
    index.publish("1.0", "1.1")

    with pytest.raises(CannotRun, match=message):
        fetch_release(requirement)


def test_an_unreachable_index_is_one_message(index, capsys):
    index.stop()

    with pytest.raises(CannotRun, match=f"Cannot get {index.url}/vllm/: .*refused"):
        fetch_release("vllm==1.0")
    assert capsys.readouterr() == ("", "")
    assert not cache.root().exists()


def test_every_place_is_searched_and_empty_or_dead_extras_do_no_harm(
    index, home, monkeypatch, capsys
):
    index.publish("1.0", "1.1")
    (home / "wheels").mkdir()
    (home / "wheels" / wheel_name("1.3")).write_bytes(wheel("1.3"))
    (home / "simple/vllm").mkdir(parents=True)
    (home / "simple/vllm/index.html").write_text(f'<a href="../../{wheel_name("1.4")}">')
    (home / wheel_name("1.4")).write_bytes(wheel("1.4"))
    with Index().running() as private, Index().running() as empty, Index().running() as dead:
        dead.stop()
        private.publish("1.1", "1.2", sources={ENGINE: b"private"})
        extras = [private.url, empty.url, dead.url, (home / "simple").as_uri(), home.as_uri()]
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", " ".join(extras))
        monkeypatch.setenv("PIP_FIND_LINKS", f"wheels {home}/absent")

        assert versions("vllm") == ["1.0", "1.1", "1.2", "1.3", "1.4"]
        assert capsys.readouterr().err.startswith(f"Cannot get {dead.url}")
        assert fetch_release("vllm==1.1").read(ENGINE) == b"private"
        assert fetch_release("vllm==1.3").read(TEMPLATE) == b"{{ text }}"
        assert fetch_release("vllm==1.4").version("vllm") == "1.4"


def test_a_range_is_not_cut_down_to_what_is_left_without_the_main_index(index, home, monkeypatch):
    (home / wheel_name("1.0")).write_bytes(wheel("1.0"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(home))
    index.stop()

    with pytest.raises(CannotRun, match="Cannot get"):
        versions("vllm>=1")
    assert versions("vllm==1.0") == ["1.0"]
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert versions("vllm>=1") == ["1.0"]


def test_what_was_cached_while_an_extra_index_failed_does_not_stand_in(index, monkeypatch):
    index.publish("1.0")
    with Index().running() as fork:
        fork.publish("1.0+corp1")
        fork.login = "some:one"
        monkeypatch.setenv("UV_INDEX", fork.url)
        assert fetch_release("vllm==1.0").version("vllm") == "1.0"

        fork.login = None
        assert fetch_release("vllm==1.0").version("vllm") == "1.0+corp1"

    monkeypatch.delenv("UV_INDEX")
    assert fetch_release("vllm==1.0").version("vllm") == "1.0"


@pytest.mark.parametrize("has_hashes", [True, False])
def test_another_indexs_build_of_the_same_name_does_not_stand_in(index, monkeypatch, has_hashes):
    def engine_at(server):
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        return fetch_release("vllm==1.0").read(ENGINE)

    index.publish("1.0")
    with Index().running() as fork:
        fork.publish("1.0", sources={ENGINE: b"fork"})
        index.has_hashes = fork.has_hashes = has_hashes
        assert [engine_at(each) for each in (fork, index, fork, index)] == [
            b"fork",
            b"BLOCK = 16\n",
        ] * 2

    with pytest.raises(CannotRun, match="Cannot get"):
        engine_at(fork)


def test_a_local_wheel_that_is_built_again_is_read_again(index, home, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(home))
    for source in b"first", b"second build":
        (home / wheel_name("1.0")).write_bytes(wheel("1.0", {ENGINE: source}))
        assert fetch_release("vllm==1.0").read(ENGINE) == source


@pytest.mark.parametrize("requirement", ["vllm==1.0", "vllm>=1"])
@pytest.mark.parametrize("fault", ["down", "refuses"])
def test_an_extra_index_that_gives_no_answer_is_a_doubt(index, monkeypatch, requirement, fault):
    index.publish("1.0")
    with Index().running() as fork:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", fork.url.replace("//", "//me:s3cret@"))
        fork.login = "some:one"
        if fault == "down":
            fork.stop()

        for _ in "fetched", "cached":
            [doubt] = fetch_release(requirement).doubts()
            assert "may have another build of vllm==1.0" in doubt.message
            assert "s3cret" not in repr(doubt)
        with pytest.raises(CannotRun, match=r"No wheel of vllm==1\.9 .* The newest there: 1\.0"):
            fetch_release("vllm==1.9")


def test_the_last_answer_of_every_index_is_no_doubt_offline(index):
    index.publish("1.0")
    fetch_release("vllm==1.0")
    index.stop()

    assert [list(release.doubts()) for release in fetch_releases(["vllm>=1"], "vllm")] == [[]]


def test_a_nightly_that_uv_would_take_from_an_extra_index_is_named(index, monkeypatch, capsys):
    index.publish("1.0")
    with Index().running() as nightly:
        nightly.publish("1.0rc1.dev14+gaa384b3c0")
        monkeypatch.setenv("UV_EXTRA_INDEX_URL", nightly.url)

        assert fetch_release("vllm>=0.11.dev0").version("vllm") == "1.0"
        assert "name vllm==1.0rc1.dev14+gaa384b3c0." in capsys.readouterr().err


def test_a_cached_release_of_another_package_is_refused(index):
    index.publish("1.0")
    fetch_release("vllm==1.0")

    with pytest.raises(CannotRun, match=r"not a wheel of SGLang.*set `package`"):
        fetch_release("vllm==1.0", "sglang")
