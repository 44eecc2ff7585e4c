"""A project that patches real releases of SGLang, and has no vLLM."""

from pathlib import Path

import pytest

from patcher.targets.releases.fetch import fetch_release
from tests.targets.image.images import SITE, Blobs
from tests.targets.trees import snapshot

pytestmark = pytest.mark.releases

# 0.5.4 corrects the spelling of the method that has this line.
METRICS = "sglang/srt/managers/scheduler_metrics_mixin.py"
OLD, NEW = "forward_ct += bs", "forward_ct += max(bs, 1)"


@pytest.fixture
def project(cli):
    Path("patcher.toml").write_text('format = 1\npackage = "sglang"\n')
    for version in "0.5.3", "0.5.4":
        fetch_release(f"sglang=={version}").unpack(Path(version))


@pytest.mark.sample
def test_a_patch_is_made_applied_carried_over_a_bump_and_reverted(project, cli):
    def run(*arguments, code=0):
        ran = cli(*arguments, "--json")
        assert ran.code == code, ran.out + ran.err
        return ran

    def cells(*specs, code=0):
        targets = run("matrix", *specs, code=code).json["targets"]
        return [patch["state"] for target in targets for patch in target["patches"]]

    before = {version: snapshot(version) for version in ("0.5.3", "0.5.4")}
    file = Path("0.5.3", METRICS)
    source = file.read_text()
    file.write_text(source.replace(OLD, NEW))
    run("new", "count", "--target", "0.5.3")
    file.write_text(source)

    assert run("apply", "--target", "0.5.3").states == {"count": "applied"}
    assert NEW in file.read_text()
    assert cells("sglang==0.5.3", "sglang==0.5.4", code=1) == ["pending", "drifted"]

    run("rebase", "count", "--target", "0.5.4", "--base", "sglang==0.5.3", "--write")
    assert cells("sglang==0.5.3", "sglang==0.5.4") == ["pending", "pending"]
    assert run("apply", "--target", "0.5.4").states == {"count": "applied"}
    assert NEW in Path("0.5.4", METRICS).read_text()

    for version, files in before.items():
        run("revert", "--target", version)
        assert snapshot(version) == files


def test_an_image_of_it_takes_a_diff_of_its_repository(project, cli, tmp_path, monkeypatch):
    sources = fetch_release("sglang==0.5.3").contents.held
    monkeypatch.setenv("PATCHER_CACHE_DIR", str(tmp_path / "cache"))
    blobs = Blobs()
    blobs.tags["1"] = blobs.image({f"{SITE}/{path}": data for path, data in sources.items()})
    path = "python/sglang/srt/sampling/sampling_params.py"
    hunk = "@@ -20 +20 @@\n-_SAMPLING_EPS = 1e-6\n+_SAMPLING_EPS = 1e-7\n"
    Path("patches").mkdir()
    Path("patches/eps.diff").write_text(f"--- a/{path}\n+++ b/{path}\n{hunk}")

    ran = cli("check", "--target", blobs.save(tmp_path / "layout"), "--json")

    assert (ran.json["target"]["version"], ran.states) == ("0.5.3", {"eps": "pending"})
