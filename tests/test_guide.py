"""The guide shows the example recipe, and the recipe does what the guide says, on real packages."""

import re
import subprocess
import sys

import pytest

from tests.conftest import fetched
from tests.files import ROOT, contents, write

RECIPE = ROOT / "examples" / "recipe"
GUIDE = (ROOT / "docs" / "guide.md").read_text()
TEMPLATES = "vllm/transformers_utils/chat_templates/"


def test_the_guide_shows_every_file_of_the_recipe():
    shown = dict(re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)^```", GUIDE, re.M | re.S))
    files = [RECIPE / "patcher.toml", *(p for p in (RECIPE / "patches").rglob("*") if p.is_file())]
    assert shown == {str(path.relative_to(RECIPE)): path.read_text() for path in files}


@pytest.fixture
def site(release):
    vllm = fetched("0.31.0")
    templates = {path: vllm.read(path) for path in vllm.files("vllm") if path.startswith(TEMPLATES)}
    folder = write(release("0.31.0"), templates)
    install = ["pip", "install", "-q", "--no-deps", "--target", folder, "transformers==5.16.1"]
    subprocess.run([sys.executable, "-m", "uv", *install, "--python", sys.executable], check=True)
    return folder


def test_the_recipe_applies_gives_the_results_shown_and_reverts(site, cli, monkeypatch):
    def run(*command):
        ran = cli(*command, "--target", site, "--config", RECIPE / "patcher.toml", "--json")
        assert ran.code == 0, ran.out
        return ran

    before = contents(site)
    monkeypatch.setenv("HOST_RESERVE_GIB", "8")
    states = run("apply").states
    assert states.keys() >= {path.stem for path in (RECIPE / "patches").iterdir()}
    assert set(run("check", "--applied").states.values()) == {"applied"}

    changed = run("diff").json["diff"].splitlines()
    results = re.findall(r"^Result:\n\n```diff\n(.*?)\n```", GUIDE, re.M | re.S)
    assert len(results) == GUIDE.count("\n### ")
    assert [line for result in results for line in result.split("\n") if line not in changed] == []

    monkeypatch.delenv("HOST_RESERVE_GIB")
    assert run("apply").states["host-reserve"] == "pending"
    assert "host_reserve" not in (site / "vllm/utils/mem_utils.py").read_text()
    run("revert")
    assert contents(site) == before
