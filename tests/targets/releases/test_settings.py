import pytest

from patcher.errors import CannotRun
from patcher.targets.network import redact
from patcher.targets.releases.settings import PYPI, read_settings


@pytest.fixture
def write(home, monkeypatch):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(home / "system"))

    def write(path, text):
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)

    return write


def test_the_default_is_pypi(home):
    assert read_settings("vllm").indexes == (PYPI,)


def test_each_source_of_the_main_index_outranks_the_one_before(write, monkeypatch):
    def main_index():
        return read_settings("vllm").indexes[-1].removeprefix("https://").removesuffix(".test")

    write(".config/uv/uv.toml", 'index-url = "https://uv-user.test"')
    write("pyproject.toml", '[[tool.uv.index]]\nurl = "https://project.test"\ndefault = true')
    write("system/pip/pip.conf", "[global]\nindex-url = https://system.test")
    for name, path in [("user", ".config/pip/pip.conf"), ("venv", "venv/pip.conf")]:
        write(path, f"[global]\nindex_url = https://{name}.test")
        assert main_index() == name
    write("chosen.conf", "[install]\nindex-url = https://chosen.test")
    monkeypatch.setenv("PIP_CONFIG_FILE", "chosen.conf")
    assert main_index() == "chosen"
    for name in "UV_INDEX_URL", "UV_DEFAULT_INDEX", "PIP_INDEX_URL":
        monkeypatch.setenv(name, f"https://{name}.test")
        assert main_index() == name


def test_uvs_files(write, home, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("UV_INDEX_MY_LAB_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_LAB_PASSWORD", "p@ss")
    write(
        ".config/uv/uv.toml",
        '[pip]\nindex-url = "https://user.test"\nextra-index-url = ["https://extra.test"]',
    )
    write(
        "pyproject.toml",
        """
        [tool.uv]
        allow-insecure-host = ["lab.test"]
        sources = { vllm = { index = "nightly" } }
        index = [
            { name = "my-lab", url = "https://lab.test" },
            { name = "torch", url = "https://torch.test", explicit = true },
            { name = "nightly", url = "https://nightly.test", explicit = true },
            { url = "my wheels", format = "flat" },
            { url = "https://project.test", default = true },
        ]
        """,
    )
    write("deeper/pyproject.toml", "[project]\nname = 'says-nothing-of-uv'")
    monkeypatch.chdir(home / "deeper")

    settings = read_settings("vllm")

    assert settings.indexes == (
        "https://me:p%40ss@lab.test",
        "https://nightly.test",
        "https://extra.test",
        "https://project.test",
    )
    assert settings.find_links == ((home / "my wheels").as_uri(),)
    assert settings.network.trusted_hosts == ("lab.test",)
    assert "p%40ss" not in repr(settings)


def test_the_two_tools_lists_are_joined(home, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://a.test\nhttps://b.test")
    monkeypatch.setenv("UV_INDEX", "named=https://c.test https://a.test")
    monkeypatch.setenv("PIP_INDEX_URL", "")
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "2.5")

    settings = read_settings("vllm")

    assert settings.indexes == ("https://a.test", "https://b.test", "https://c.test", PYPI)
    assert settings.network.timeout == 2.5


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("venv/pip.conf", "index-url = https://me:s3cret@a.test", r"pip\.conf does not parse"),
        ("venv/pip.conf", "[global]\nindex-url = https://me:s3cret/@a.test", "percent-encoded"),
        ("venv/pip.conf", "[global]\nindex-url = me:s3cret@a.test", "not a valid"),
        ("venv/pip.conf", "[global]\nretries = many", "retries setting is 'many'"),
        ("uv.toml", 'index-url = "https://me:s3cret@a.test', r"uv\.toml does not parse"),
        ("uv.toml", 'index = "https://me:s3cret@a.test"', "malformed index"),
    ],
)
def test_bad_settings_are_named_and_not_quoted(write, path, text, message):
    write(path, text)

    with pytest.raises(CannotRun, match=message) as error:
        read_settings("vllm")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://a.test/simple", "https://a.test/simple"),
        ("https://me:s3cret@a.test:8443/simple", "https://***@a.test:8443/simple"),
        ("https://s3cret@a.test", "https://***@a.test"),
        ("https://me:s3/c@ret@a.test", "https://***@a.test"),
        ("https://a.test/v.whl?signature=s3cret", "https://a.test/v.whl"),
        ("https://a.test/?key=s3@cret", "https://***"),
        ("me:s3cret@proxy.test:3128", "***@proxy.test:3128"),
    ],
)
def test_redact(url, shown):
    assert redact(url) == shown
