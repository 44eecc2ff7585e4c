"""`patcher test` on real releases, in the rig's Python, which has torch but no vLLM and no GPU."""

import re
import shutil

import pytest

from tests.files import ROOT, contents, edit, write, write_patch
from tests.rig.conftest import PINNED_RELEASE, build, releases

pytestmark = pytest.mark.rig

DRAFTER = "drafter-compact-block"
BUILT_IN = sorted({path.parent.name for path in ROOT.glob("patches/*/patch.toml")} - {DRAFTER})
SEED_FILE = "vllm/v1/worker/gpu/model_states/mamba_hybrid.py"
SEED_EDIT = {
    "file": SEED_FILE,
    "find": "($R.num_computed_tokens - 1) // self.cache_config.block_size",
    "replace": "($R.num_computed_tokens - 1) // self.cache_config.mamba_block_size",
}
SEED_TEST = (ROOT / "patches/mamba-seed-fix/test.py").read_text()

# Each of these slips leaves a patch that still goes in: a file, a text in it, and the slip.
SLIPS = {
    "cache-key": ("cache_key.py", "hashlib.sha256(content)", "hashlib.sha256(content[:1])"),
    "indexer-pool-align": ("indexer_pools.py", "end % pool_size", "end % 2"),
    "mamba-chunk-align": ("mamba_chunks.py", "int(manager.block_size)", "16"),
    "mamba-seed-fix": ("patch.toml", '.mamba_block_size"\nfixed', '.mamba_block_size + 1"\nfixed'),
    "memory-cap": ("memory_cap.py", "fraction(cap, ", "fraction(1.0, "),
    "oom-isolation": ("oom_isolation.py", "return max(chunks", "return min(chunks"),
    "pinned-kv-profiling": ("pinned_kv.py", "if pin <= bound(", "if pin <= 2 * bound("),
    "profile-free-memory": ("profile_free_memory.py", "memory += hidden", "memory -= hidden"),
    "queue-spin-wait": ("patch.toml", "$milliseconds / 1000, ", "$milliseconds / 10, "),
}


@pytest.fixture
def run(cli, monkeypatch):
    """`run(ID…)` returns the exit code and each patch's JSON, by default for the pinned wheel."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(*arguments, version=PINNED_RELEASE, target=None):
        built = build(version, "rig")
        options = ["--target", target or built.release, "--python", built.python]
        ran = cli("test", *arguments, *options, "--timeout", "900", "--json")
        assert ran.code in (0, 1), ran.err
        patches = {patch["id"]: patch for patch in ran.json["patches"]}
        for name, patch in patches.items():  # pytest shows this if the test fails.
            print(name, patch["test"], patch["test_detail"], patch["test_output"])
        return ran.code, patches

    return run


def verdicts(patches):
    return {name: patch["test"] for name, patch in patches.items()}


def users_patch(folder, name, change, test):
    write(write_patch(folder / "patches", name, change), {"test.py": test} if test else {})


@pytest.mark.parametrize("version", releases())
def test_every_built_in_patch_is_proved(run, version):
    code, patches = run(*BUILT_IN, version=version)
    assert (code, verdicts(patches)) == (0, dict.fromkeys(BUILT_IN, "proved"))


@pytest.mark.sample
def test_one_built_in_patch_is_proved(run):
    code, patches = run("mamba-seed-fix")
    assert (code, verdicts(patches)) == (0, {"mamba-seed-fix": "proved"})


def test_a_broken_copy_of_each_fails(run, tmp_path):
    for name in BUILT_IN:
        copy = shutil.copytree(ROOT / "patches" / name, tmp_path / "patches" / name)
        file, right, wrong = SLIPS[name]
        edit(copy / file, right, wrong)
    code, patches = run(*BUILT_IN)
    assert (code, verdicts(patches)) == (1, dict.fromkeys(BUILT_IN, "failed"))
    for patch in patches.values():
        assert "the test fails with the patch: AssertionError" in patch["test_detail"]


def test_each_verdict_on_a_release_that_is_not_installed(run, tmp_path):
    version_file = {"file": "vllm/version.py", "append": "MINE = True"}
    users_patch(tmp_path, "works", SEED_EDIT, SEED_TEST)
    users_patch(tmp_path, "no-effect", {"file": SEED_FILE, "append": "MINE = True"}, SEED_TEST)
    users_patch(tmp_path, "shows-nothing", version_file, "import vllm")
    users_patch(tmp_path, "no-test", {"file": "vllm/envs.py", "append": "MINE = True"}, None)
    needs_gpu = "import torch\nraise SystemExit(1 if torch.cuda.is_available() else 77)"
    users_patch(tmp_path, "gpu", {"file": "vllm/logger.py", "append": "MINE = True"}, needs_gpu)
    expected = {
        "works": "proved",
        "no-effect": "failed",
        "shows-nothing": "unneeded",
        "no-test": "untested",
        "gpu": "skipped",
    }
    code, patches = run(*expected, target=f"vllm=={PINNED_RELEASE}")
    assert (code, verdicts(patches)) == (1, expected)


def test_a_patch_that_upstream_has_made_unneeded(run, tmp_path):
    users_patch(tmp_path, "mine", SEED_EDIT, SEED_TEST)
    code, patches = run("mine", "mamba-seed-fix", target="vllm==0.32.0")
    assert (code, verdicts(patches)) == (1, {"mine": "unneeded", "mamba-seed-fix": "proved"})
    assert patches["mamba-seed-fix"]["state"] == "upstream"
    assert "--upstream" in " ".join(patches["mine"]["next"])


def test_a_patch_that_is_wrongly_said_to_be_merged(run, tmp_path):
    folder = write_patch(tmp_path / "patches", "mine", SEED_EDIT, merged=PINNED_RELEASE)
    write(folder, {"test.py": SEED_TEST})
    code, patches = run("mine")
    assert (code, patches["mine"]["test"]) == (1, "failed")
    assert "starts from block 15" in patches["mine"]["test_detail"]


def test_a_dataclass_that_no_longer_builds(run, tmp_path):
    field = {"file": "vllm/utils/mem_utils.py", "find": "timestamp: float = 0.0", "after": "x: int"}
    users_patch(tmp_path, "mine", field, None)
    code, patches = run("mine")
    assert (code, patches["mine"]["test"]) == (1, "failed")
    assert "non-default argument" in patches["mine"]["test_detail"]


def test_a_patch_that_is_in_place_but_has_no_effect(run, cli, release):
    """Someone has put the old method back, in words that no check of the text would know."""
    site = release(PINNED_RELEASE)
    assert cli("apply", "mamba-seed-fix", "--target", site).code == 0
    override = """
def _seed(self, index, request):
    self._mamba_state_idx_gpu[index] = (request.num_computed_tokens - 1) >> 6

type.__setattr__(globals()["Mamba" "HybridModelState"], "add_" "request", _seed)
"""
    with open(site / SEED_FILE, "a") as file:
        file.write(override)
    before = contents(site)
    code, patches = run("mamba-seed-fix", target=site)
    assert (code, patches["mamba-seed-fix"]["test"]) == (1, "failed")
    assert "fails with the patch" in patches["mamba-seed-fix"]["test_detail"]
    assert contents(site) == before


@pytest.mark.parametrize(("guard", "expected"), [("$size", "proved"), ("$size + 64", "failed")])
def test_the_drafters_block_on_an_overlay(run, tmp_path, guard, expected):
    shutil.copytree(ROOT / "fixtures/drafter-overlay/on-0.31", tmp_path / "patches/overlay")
    copy = shutil.copytree(ROOT / "patches" / DRAFTER, tmp_path / "patches" / DRAFTER)
    edit(copy / "patch.toml", "block_size != $size", f"block_size != {guard}")
    _, patches = run(DRAFTER, "overlay", "--set", f"{DRAFTER}.size=1024")
    assert verdicts(patches) == {DRAFTER: expected, "overlay": "untested"}


def test_the_manuals_example(run, tmp_path):
    page = (ROOT / "docs/testing.md").read_text()
    toml, test = re.findall(r"^```(?:toml|python)\n(.*?)^```", page, re.M | re.S)
    write(tmp_path / "patches/my-fix", {"patch.toml": toml, "test.py": test})
    code, patches = run("my-fix", target=f"vllm=={PINNED_RELEASE}")
    assert (code, verdicts(patches)) == (0, {"my-fix": "proved"})
