"""The guide shows the example recipe, and the recipe does what the guide says, on real packages."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.conftest import fetched
from tests.files import ROOT, contents, write
from tests.test_manual import blocks, shell

RECIPE = ROOT / "examples" / "recipe"
GUIDE = (ROOT / "docs" / "guide.md").read_text()
RESULTS_OF_LINKED_PATCHES = (ROOT / "tests" / "guide_results.txt").read_text().rstrip("\n")
TEMPLATES = "vllm/transformers_utils/chat_templates/"


def test_the_guide_shows_or_links_every_patch_of_the_recipe():
    shown = dict(re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)^```", GUIDE, re.M | re.S))
    files = [RECIPE / "patcher.toml", *(p for p in (RECIPE / "patches").rglob("*") if p.is_file())]
    linked = set(re.findall(r"\(\.\./examples/recipe/patches/(.+?)\)", GUIDE))
    files = [path for path in files if path.parent.name not in linked]
    assert shown == {str(path.relative_to(RECIPE)): path.read_text() for path in files}


@pytest.fixture
def site(release):
    vllm = fetched("0.31.0")
    templates = {path: vllm.read(path) for path in vllm.files("vllm") if path.startswith(TEMPLATES)}
    unpacked = write(release("0.31.0"), templates)
    folder = unpacked.rename(unpacked.with_name("site-packages"))  # Python reads a .pth only there.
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
    checked = run("check", "--applied")
    assert set(checked.states.values()) == {"applied"}
    warnings = {patch["id"]: patch["warnings"] for patch in checked.json["patches"]}
    assert "flashinfer is not in this target" in str(warnings["log-imports"])

    changed = run("diff").json["diff"].splitlines()
    results = re.findall(r"^Result:\n\n```diff\n(.*?)\n```", GUIDE, re.M | re.S)
    assert len(results) == GUIDE.count("\n### ")
    results.append(RESULTS_OF_LINKED_PATCHES)
    assert [line for result in results for line in result.split("\n") if line not in changed] == []

    monkeypatch.delenv("HOST_RESERVE_GIB")
    assert run("apply").states["host-reserve"] == "pending"
    assert "host_reserve" not in (site / "vllm/utils/mem_utils.py").read_text()
    run("revert")
    assert contents(site) == before


@pytest.mark.releases
def test_the_backport_is_upstream_from_the_release_that_it_names(cli):
    options = ("--config", RECIPE / "patcher.toml", "--target", "vllm==0.32.0", "--json")
    assert cli("check", "amax-backport", *options).states["amax-backport"] == "upstream"
    path = "vllm/model_executor/layers/quantization/input_quant_fp8.py"
    assert b"x_max = x.abs().amax(dim=-1)" in fetched("0.32.0").read(path)


@pytest.mark.releases
def test_two_models_go_from_sed_to_a_green_bump(release, tmp_path):
    page = "docs/recipe.md"
    recipe = shutil.copytree(ROOT / "examples" / "two-models", tmp_path / "recipe")
    assert blocks(page, "toml") == [(recipe / "qwen.toml").read_text()]
    site = release("0.30.0")
    script = re.sub("# exits 1", "&& exit 9 || [ $? = 1 ]", "".join(blocks(page)))
    # The variable stands in for an install, and would outrank the pins.
    script = script.replace("sed -i 's/0.30.0", "unset PATCHER_TARGET\nsed -i 's/0.30.0")
    out = shell(script, recipe, SITE=str(site), PATCHER_TARGET=str(site))

    printed = [line.split() for line in out.splitlines()]
    shown = "".join(blocks(page, "text")).splitlines()
    assert [row for row in shown if row.split() not in printed] == []
    assert "shared_expert_gate" in (recipe / "patches/accepted.toml").read_text()
    assert "num_images=min(" in (recipe / "patches/gemma-images.diff").read_text()
    assert "1e-6" in (site / "vllm/model_executor/models/qwen3.py").read_text()
    assert '"3600"' in (site / "vllm/envs.py").read_text()
    gemma = "vllm/model_executor/models/gemma3.py"
    assert (site / gemma).read_bytes() == fetched("0.30.0").read(gemma)
