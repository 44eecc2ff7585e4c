import base64
import json
import os
import platform
import ssl

import pytest
import trustme

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.client import Client
from patcher.targets.image.login import logins_for
from patcher.targets.image.registry import parse_reference
from tests.targets.image.images import SITE, Registry, digest_of, installed, opened, tar
from tests.targets.releases.servers import basic
from tests.targets.trees import lay_out

VLLM = installed("1.0")
DIGEST = "sha256:" + "0" * 64


@pytest.fixture
def docker_config(home):
    def write(config):
        (home / ".docker").mkdir(exist_ok=True)
        (home / ".docker/config.json").write_text(json.dumps(config))

    return write


@pytest.fixture
def log_in(docker_config, registry):
    def write(login):
        docker_config({"auths": {registry.host: {"auth": base64.b64encode(login).decode()}}})

    return write


@pytest.fixture
def refusal(capsys):
    """All that a user would see of a failure, which never shows a secret."""

    def attempt(spec, **options):
        with pytest.raises(CannotRun) as error:
            opened(spec, **options)
        shown = "".join([*capsys.readouterr(), str(error.value)])
        assert "s3cret" not in shown
        assert "t0ken" not in shown
        return shown

    return attempt


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ubuntu", ("registry-1.docker.io", "library/ubuntu", "latest", None)),
        ("ubuntu:24.04", ("registry-1.docker.io", "library/ubuntu", "24.04", None)),
        ("vllm/vllm-openai:v1", ("registry-1.docker.io", "vllm/vllm-openai", "v1", None)),
        ("index.docker.io/python", ("registry-1.docker.io", "library/python", "latest", None)),
        (f"a.test/b/c@{DIGEST}", ("a.test", "b/c", None, DIGEST)),
        (f"localhost/b:1-X@{DIGEST}", ("localhost", "b", "1-X", DIGEST)),
        ("[::1]:5000/b", ("[::1]:5000", "b", "latest", None)),
        ("lab:5000/b", ("lab:5000", "b", "latest", None)),
    ],
)
def test_names_mean_what_they_do_to_docker(text, parts):
    found = parse_reference(text)

    assert (found.server, found.repository, found.tag, found.digest) == parts


@pytest.mark.parametrize(
    "text", ["", "a/Upper", "a:", "a@sha256:12", "a/../b", "a:99999/b", "me:s3cret@a.test/b"]
)
def test_a_bad_name_is_refused(text):
    with pytest.raises(CannotRun, match="is not an image's name") as error:
        parse_reference(text)
    assert "s3cret" not in str(error.value)


def test_docker_hubs_login_is_found_under_its_old_address(docker_config):
    docker_config({"auths": {"https://index.docker.io/v1/": {"auth": "bWU6cHc="}}})

    [login] = logins_for(parse_reference("vllm/vllm-openai").host, "vllm/vllm-openai")
    assert login.secret == "pw"
    assert list(logins_for("a.test", "b")) == []


@pytest.mark.parametrize(
    "place",
    ["DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE", "CI_REGISTRY", "run", ".config"],
)
def test_the_logins_of_other_tools_are_found(registry, log_in, home, monkeypatch, place):
    registry.login = "me:s3cret"
    log_in(b"me:stale")
    saved = {"username": "me", "password": "s3cret"}
    config = json.dumps({"auths": {f"{registry.host}/lab": saved}})
    lay_out(home, {f"{place}/containers/auth.json": config})
    variables = {
        "DOCKER_AUTH_CONFIG": config,
        "REGISTRY_AUTH_FILE": str(home / place / "containers/auth.json"),
        "CI_REGISTRY": registry.host,
    }
    monkeypatch.setenv(place, variables.get(place, ""))
    monkeypatch.setenv("CI_REGISTRY_USER", "me")
    monkeypatch.setenv("CI_REGISTRY_PASSWORD", "s3cret")

    assert opened(registry.push("1", VLLM)).version("vllm") == "1.0"


def test_a_login_is_only_for_its_own_registry_and_namespace(docker_config, monkeypatch):
    docker_config({"auths": {"a.test/lab": {"auth": "bWU6cHc="}}})
    monkeypatch.setenv("GITHUB_TOKEN", "t0ken")

    assert list(logins_for("a.test", "laboratory/vllm")) == []
    assert [login.source for login in logins_for("ghcr.io", "a/b")] == ["GITHUB_TOKEN"]


def test_a_pinned_image_that_is_cached_needs_no_registry(registry):
    registry.tags["1"] = registry.index(registry.image(VLLM))
    opened(registry.name("1"))
    registry.stop()

    assert opened(f"{registry.name('1')}@{registry.tags['1']['digest']}").version("vllm") == "1.0"


def test_the_advice_for_an_image_that_was_never_pushed_works(registry, refusal, home):
    (home / "Dockerfile").write_text(f"ARG BASE={registry.host}/lab/vllm:local\nFROM $BASE\n")
    assert f"`docker save -o image.tar {registry.host}/lab/vllm:local`" in refusal("Dockerfile")

    layer = tar(VLLM)
    config = json.dumps({"os": "linux", "rootfs": {"diff_ids": [digest_of(layer)]}})
    name = digest_of(config.encode()).removeprefix("sha256:") + ".json"
    manifest = json.dumps([{"Config": name, "Layers": ["layer.tar"]}])
    saved = {"manifest.json": manifest, name: config, "layer.tar": layer}
    (home / "image.tar").write_bytes(tar(saved))
    target = opened("Dockerfile", build_args=("BASE=docker-archive:image.tar",))
    assert target.version("vllm") == "1.0"


def test_no_layer_is_fetched_twice_and_a_tag_is_looked_up_again(registry):
    name = registry.push("nightly", VLLM, {"extra": "1"})
    first = registry.tags["nightly"]["digest"]
    assert opened(name).location == f"{name}@{first} (linux/amd64)"
    assert registry.layers_sent() == 2

    opened(name)
    assert registry.layers_sent() == 0

    registry.push("nightly", VLLM, {f"{SITE}/vllm/core.py": "new"})
    assert opened(name).read("vllm/core.py") == b"new"
    assert registry.layers_sent() == 1
    assert opened(f"{name}@{first}").read("vllm/core.py") != b"new"


def test_the_platform_is_the_chosen_one_else_the_only_one_else_this_machines(
    registry, refusal, monkeypatch
):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    amd = registry.image(VLLM)
    arm = registry.image(installed("2.0"), architecture="arm64")
    arm["platform"]["variant"] = "v8"
    proof = registry.image({}) | {"platform": {"os": "unknown", "architecture": "unknown"}}
    registry.tags |= {"both": registry.index(proof, arm, amd), "arm": registry.index(arm, proof)}
    registry.tags["plain"] = arm

    def version(tag, wanted=None):
        return opened(registry.name(tag), platform=wanted).version("vllm")

    assert version("both") == "1.0"
    assert version("both", "linux/arm64") == version("both", "aarch64") == "2.0"
    assert version("arm") == version("plain") == "2.0"
    shown = refusal(registry.name("both"), platform="linux/s390x")
    assert "It has linux/arm64/v8, linux/amd64; choose with --platform" in shown
    for tag in "arm", "plain":
        assert "is for linux/arm64, not" in refusal(registry.name(tag), platform="linux/amd64")


def test_a_missing_tag_or_registry_is_named(registry, refusal):
    assert "has no tag gone of lab/vllm" in refusal(registry.name("gone"))
    registry.stop()
    assert f"Cannot get {registry.origin}/v2/lab/vllm/" in refusal(registry.name("gone"))


@pytest.mark.parametrize("with_tokens", [False, True])
def test_a_login_comes_from_dockers_config(registry, log_in, refusal, home, with_tokens):
    name = registry.push("1", VLLM)
    registry.login = "me:s3cret:é"
    registry.realm = f"{registry.origin}/token" if with_tokens else None
    assert "needs a login, or does not exist (HTTP 401). Check the name" in refusal(name)

    log_in(b"me:s3cret of old")
    shown = refusal(name)
    assert "refused the login" in shown
    assert f"run `docker login {registry.host}`" in shown

    log_in(registry.login.encode())
    assert opened(name).version("vllm") == "1.0"
    assert not any(b"s3cret" in item.path.read_bytes() for item in cache.items())


def test_a_public_image_needs_only_a_token_which_is_renewed(registry):
    registry.realm, registry.faults = f"{registry.origin}/token", ["token expires"]

    assert opened(registry.push("1", VLLM, {"extra": ""})).version("vllm") == "1.0"
    assert [path for path, _ in registry.requests].count("/token") == 2


@pytest.mark.parametrize("user", ["me", "<token>"])
def test_a_credential_helper_is_asked(registry, docker_config, home, monkeypatch, user):
    answer = json.dumps({"Username": user, "Secret": "s3cret"})
    helper = home / "docker-credential-lab"
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {registry.host}' ] && echo '{answer}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(home), prepend=os.pathsep)
    registry.realm = f"{registry.origin}/token"
    registry.login = "me:s3cret" if user == "me" else "s3cret"
    name = registry.push("1", VLLM)

    for config in {"credsStore": "lab"}, {"credsStore": "x", "credHelpers": {registry.host: "lab"}}:
        docker_config(config)
        assert opened(name).version("vllm") == "1.0"


def test_a_missing_helper_does_not_stop_a_public_image(registry, docker_config, capsys):
    docker_config({"credsStore": "absent-here"})
    registry.realm = f"{registry.origin}/token"

    assert opened(registry.push("1", VLLM)).version("vllm") == "1.0"
    assert "docker-credential-absent-here" in capsys.readouterr().err


def test_a_broken_config_is_named_and_not_quoted(registry, docker_config, refusal):
    registry.login = "me:s3cret"
    docker_config({"auths": {registry.host: "s3cret"}})

    assert "config.json does not parse" in refusal(registry.push("1", VLLM))


def test_a_login_is_not_sent_to_a_token_service_that_is_not_https(registry, log_in, refusal):
    log_in(b"me:s3cret")
    registry.realm = "file:///token"

    assert "which is not HTTPS" in refusal(registry.push("1", VLLM))


def test_credentials_do_not_follow_a_redirect_to_another_server(registry, log_in, refusal):
    registry.login = "me:s3cret"
    log_in(b"me:s3cret")
    name = registry.push("1", VLLM)
    with Registry().running() as storage:
        storage.blobs, registry.blobs_at = registry.blobs, storage.origin
        storage.realm = f"{storage.origin}/token"
        assert "sent the download" in refusal(name)

        storage.realm = None
        assert opened(name).version("vllm") == "1.0"
    assert {login for _, login in storage.requests} == {None}
    assert registry.requests[-1][1] == basic("me:s3cret")


def test_a_registry_on_loopback_may_have_tls_and_is_not_proxied(home, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with Registry(context).running() as registry, Registry().running() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.origin)

        assert opened(registry.push("1", VLLM)).version("vllm") == "1.0"


def test_retry_after_is_waited_out_unless_it_is_too_long(registry, refusal, monkeypatch):
    pauses = []
    monkeypatch.setattr(Client, "_pause", lambda _, seconds: pauses.append(seconds))
    name = registry.push("1", VLLM)

    registry.faults = [21600]
    assert "HTTP 429, and asked to wait 21600 s" in refusal(name)

    registry.faults = [7, 9]
    assert opened(name).version("vllm") == "1.0"
    assert pauses == [7, 9]


def test_a_rate_limit_with_no_retry_after_is_waited_out(registry, refusal, monkeypatch):
    pauses = []
    monkeypatch.setattr("patcher.targets.client._FIRST_PAUSE", 0.25)
    monkeypatch.setattr(Client, "_pause", lambda _, seconds: pauses.append(seconds))
    name = registry.push("1", VLLM)

    registry.faults = ["limit"] * 10
    assert "HTTP 429" in refusal(name)
    assert 120 < sum(pauses) < 130

    registry.faults = ["limit"] * 9
    assert opened(name).version("vllm") == "1.0"


@pytest.mark.parametrize("fault", ["cut", "cut quietly", "cut as the token expires"])
def test_a_cut_layer_is_resumed_however_often(registry, fault):
    name = registry.push("1", {"large.so": os.urandom(100_000)} | VLLM)
    registry.realm, registry.faults = f"{registry.origin}/token", [fault] * 14

    assert opened(name).read("vllm/core.py") == b"VERSION = '1.0'\n"
    assert registry.faults == []
    assert registry.bytes_sent == max(map(len, registry.blobs.values()))


def test_with_no_ranges_a_cut_layer_starts_again_and_is_never_cached_in_part(registry, refusal):
    name = registry.push("1", VLLM)
    registry.serves_ranges, registry.faults = False, ["cut"] * 11
    assert "Cannot get past byte" in refusal(name)
    assert list(cache.root().glob("layers*/*")) == []

    registry.faults = ["cut"]
    assert opened(name).read("vllm/core.py") == b"VERSION = '1.0'\n"


@pytest.mark.parametrize("part", ["index", "manifest", "config", "layer"])
def test_every_digest_is_verified(registry, refusal, part):
    def digests(version):
        manifest = registry.image(installed(version), Cmd=[version])
        document = json.loads(registry.blobs[manifest["digest"]])
        parts = {"index": registry.index(manifest), "manifest": manifest}
        return parts | {"config": document["config"], "layer": document["layers"][0]}

    good, other = digests("1.0"), digests("2.0")
    registry.tags["1"] = good["index"]
    registry.blobs[good[part]["digest"]] = registry.blobs[other[part]["digest"]]

    assert "does not have its digest" in refusal(registry.name("1"))
    assert cache.items("layer") == []


def test_a_layer_that_is_said_to_be_too_large_is_refused_before_it_is_asked_for(registry, refusal):
    name = registry.push("1", registry.add(b"layer") | {"size": 2**40})

    assert "over the limit of 137,438,953,472 bytes" in refusal(name)
    assert registry.layers_sent() == 0


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"schemaVersion": 1, "fsLayers": []}, "not an OCI or a Docker image"),
        ({"config": {"digest": "sha256:../../name"}}, "not a valid image (manifest.config.digest"),
    ],
)
def test_what_is_no_image_is_refused(registry, refusal, document, message):
    registry.tags["1"] = registry.add(document)

    assert message in refusal(registry.name("1"))
