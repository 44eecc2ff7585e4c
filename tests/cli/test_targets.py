"""Every command that only reads, on every form of target."""

import pytest

from tests.targets.image.conftest import registry
from tests.targets.image.images import installed
from tests.targets.releases.fixtures import home, index
from tests.targets.releases.wheels import wheel_name
from tests.targets.test_git import Repository
from tests.targets.trees import distribution, lay_out

__all__ = ["home", "index", "registry"]

NIGHTLY = "0.1.dev20051"
OLD = "def size(config):\n    blocks = config.tokens // config.block\n    return blocks\n"


@pytest.fixture
def forms(home, index, registry, tmp_path):
    """One nightly, by each of its names."""
    sources = {"vllm/__init__.py": "", "vllm/core.py": OLD, "vllm/engine.py": "BLOCK = 16\n"}
    index.publish(NIGHTLY, sources={"vllm/core.py": OLD.encode()})
    index.login = "me:s3cret"
    repository = Repository(home / "fork")
    repository.commit(sources)
    image = registry.push("nightly", installed(NIGHTLY, sources))
    (tmp_path / "Dockerfile").write_text(f"FROM {image.removeprefix('docker://')}\n")
    lay_out(tmp_path / "site", distribution(sources, version=NIGHTLY))
    return {
        "image": image,
        "Dockerfile": str(tmp_path / "Dockerfile"),
        "commit": f"{repository.url}@main",
        "wheel": f"http://me:s3cret@{index.host}/files/{wheel_name(NIGHTLY)}?key=s3cret",
    }


@pytest.mark.parametrize("form", ["image", "Dockerfile", "commit", "wheel"])
def test_a_nightly_is_a_base_and_a_target(forms, cli, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    spec, core = forms[form], tmp_path / "site/vllm/core.py"
    core.write_text(OLD.replace("config.block\n", "config.block + 1\n"))

    def run(*arguments, code=0):
        ran = cli(*arguments)
        assert ran.code == code, ran.out + ran.err
        assert "s3cret" not in ran.out + ran.err
        return ran.out

    run("new", "spare", "--target", "site", code=2)
    run("new", "spare", "--target", "site", "--base", spec)
    assert "pending  spare" in run("check", "spare", "--target", spec)
    assert "config.block + 1" in run("apply", "spare", "--dry-run", "--target", spec)
    assert "Nothing is in place" in run("diff", "--target", spec)
    run("matrix", spec, "--patch", "spare")
    run("check", "--target", spec, code=1)
    run("apply", "spare", "--target", spec, code=2)

    core.write_text(OLD.replace("def size", "def count_blocks"))
    run("rebase", "spare", "--target", "site", "--base", spec, "--write")
    run("matrix", spec, "site", "--patch", "spare")


def test_a_suggested_command_repeats_the_images_options_but_no_secret(forms, cli, tmp_path):
    edit = """[[edit]]
file = "vllm/core.py"
scope = "size"
find = "blocks = config.tokens // config.block_size"
replace = "blocks = 1"
"""
    lay_out(tmp_path, {"patches/p/patch.toml": f'format = 1\nsummary = "P"\n{edit}'})
    options = ["--platform", "linux/amd64", "--build-arg", "A=1", "--build-arg", "HF_TOKEN=s3cret"]

    out = cli("check", "p", "--target", forms["Dockerfile"], *options).out

    assert "--platform linux/amd64 --build-arg A=1 --build-arg HF_TOKEN" in out
    out += cli("check", "p", "--target", forms["wheel"]).out
    assert "--target http://127.0.0.1" in out
    assert "s3cret" not in out


def test_the_cache_lists_and_clears_every_form(forms, cli, home):
    for spec in forms.values():
        cli("diff", "--target", spec)

    def counts(*arguments):
        report = cli("cache", *arguments, "--json").json
        return [len(report[key]) for key in ("layers", "commits", "wheels")]

    listed = cli("cache", "list").out
    assert listed.startswith(forms["image"])
    assert "0 releases, 1 layer, 2 manifests, 1 commit, 1 wheel, 0.0 MB" in listed
    assert counts("clear", "vllm") == [0, 0, 0]
    assert counts("clear", "docker://") == [1, 0, 0]
    assert counts("list") == counts("clear") == [0, 1, 1]
    assert list((home / "cache").rglob("*.*")) == []
