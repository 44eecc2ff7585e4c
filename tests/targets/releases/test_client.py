import gzip
import ssl

import pytest
import trustme

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.releases.fetch import fetch_release
from tests.targets.releases.servers import Index, Proxy, basic

AUTHORITY = trustme.CA()


def fetches():
    cache.clear()
    return fetch_release("vllm==1.0").version("vllm") == "1.0"


def refusal(capsys):
    """All that a user would see of a failed fetch."""
    with pytest.raises(CannotRun) as error:
        fetches()
    return "".join([*capsys.readouterr(), str(error.value)])


@pytest.fixture
def tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def secure(home, tls, monkeypatch):
    AUTHORITY.cert_pem.write_to_path(home / "authority.pem")
    with Index(tls).running() as index:
        index.publish("1.0")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


def test_credentials_in_the_url_are_used_and_never_shown_or_stored(index, monkeypatch, capsys):
    index.publish("1.0")
    index.login = "me:s3cret/@"
    monkeypatch.setenv("PIP_INDEX_URL", index.url_with("me:s3cret%2F%40"))

    assert fetches()
    assert b"s3cret" not in gzip.decompress(cache.read(cache.items()[0].path))

    index.login = "me:changed"
    shown = refusal(capsys)
    assert "HTTP 401. Check the credentials" in shown
    assert "s3cret" not in shown


@pytest.mark.parametrize("fault", ["no such release", "down", "cut"])
def test_no_failure_shows_a_secret(index, monkeypatch, capsys, fault):
    monkeypatch.setenv("PIP_INDEX_URL", index.url_with("me:s3cret") + "?token=s3cret")
    index.publish("2.0" if fault == "no such release" else "1.0")
    index.faults = ["cut"] * 100
    if fault == "down":
        index.stop()

    shown = refusal(capsys)

    assert index.host in shown
    assert "s3cret" not in shown


def test_credentials_in_a_netrc_that_others_may_read(index, home, monkeypatch):
    index.publish("1.0")
    index.login = "me:s3cret"
    (home / ".netrc").write_text("machine 127.0.0.1 login me password s3cret\n")
    (home / ".netrc").chmod(0o644)
    monkeypatch.delenv("NETRC")

    assert fetches()


def test_credentials_of_a_named_uv_index(index, monkeypatch):
    index.publish("1.0")
    index.login = "me:s3cret"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"lab={index.url}")
    monkeypatch.setenv("UV_INDEX_LAB_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_LAB_PASSWORD", "s3cret")
    monkeypatch.delenv("PIP_INDEX_URL")

    assert fetches()


def test_credentials_do_not_follow_a_redirect_to_another_server(index, monkeypatch):
    index.publish("1.0")
    monkeypatch.setenv("PIP_INDEX_URL", index.url_with("me:s3cret"))
    with Index().running() as storage:
        storage.files, index.files_at = index.files, storage.origin

        assert fetches()
    assert {login for _, login in index.requests} == {basic("me:s3cret")}
    assert {login for _, login in storage.requests} == {None}


@pytest.mark.parametrize("variable", ["PIP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_with_credentials(index, monkeypatch, capsys, variable):
    index.publish("1.0")
    with Proxy(index).running() as proxy:
        proxy.login = "me:s3cret"
        monkeypatch.setenv(variable, f"http://me:s3cret@{proxy.host}")

        assert fetches()
        assert len(proxy.requests) == len(index.requests)

        proxy.login = "me:changed"
        shown = refusal(capsys)
    assert "HTTP 407. Check the credentials in the proxy's URL" in shown
    assert "s3cret" not in shown


def test_no_proxy(index, monkeypatch):
    index.publish("1.0")
    with Proxy(index).running() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")

        assert fetches()
    assert proxy.requests == []


def test_an_unusable_proxy(index, monkeypatch, capsys):
    monkeypatch.setenv("PIP_PROXY", f"ftp://me:s3cret@{index.host}")

    assert refusal(capsys).startswith(f"Cannot use the proxy ftp://***@{index.host}.")


def test_https_through_a_proxy(secure, monkeypatch):
    monkeypatch.setenv("PIP_CERT", "authority.pem")
    with Proxy(secure).running() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.host)

        assert fetches()
    assert set(proxy.requests) == {("CONNECT", secure.host)}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PIP_CERT", "authority.pem"),
        ("SSL_CERT_FILE", "authority.pem"),
        ("REQUESTS_CA_BUNDLE", "authority.pem"),
        ("PIP_TRUSTED_HOST", "127.0.0.1"),
        ("UV_INSECURE_HOST", "https://{host}"),
    ],
)
def test_a_private_authority_must_be_named(secure, monkeypatch, capsys, variable, value):
    assert "is not trusted" in refusal(capsys)

    monkeypatch.setenv(variable, value.format(host=secure.host))
    assert fetches()


def test_trusting_one_host_trusts_no_other(secure, monkeypatch, capsys):
    monkeypatch.setenv("PIP_TRUSTED_HOST", f"localhost 127.0.0.1:{secure.server_port + 1}")

    assert "is not trusted" in refusal(capsys)


def test_a_client_certificate(secure, tls, home, monkeypatch, capsys):
    AUTHORITY.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    AUTHORITY.issue_cert("me.test").private_key_and_cert_chain_pem.write_to_path(home / "me.pem")
    monkeypatch.setenv("PIP_CERT", "authority.pem")
    assert "Cannot get" in refusal(capsys)

    monkeypatch.setenv("PIP_CLIENT_CERT", "absent.pem")
    assert "Cannot load the certificate absent.pem" in refusal(capsys)

    monkeypatch.setenv("PIP_CLIENT_CERT", "me.pem")
    assert fetches()
