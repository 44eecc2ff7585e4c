"""Choosing patches keeps the default ones wherever they fit, and reports say what is left out."""

import pytest

from tests.files import edit, write, write_patch

MINE = {"file": "vllm/m.py", "find": "X = 1", "replace": "X = 2"}
SEED_FILE = "vllm/v1/worker/gpu/model_states/mamba_hybrid.py"
SEED = """\
class MambaHybridModelState:
    def add_request(self, req):
        return (req.num_computed_tokens - 1) // self.cache_config.block_size
"""
CONFIG = """\
__version__ = "1"


class VllmConfig:
    def compute_hash(self):
        vllm_factors = []
        vllm_factors.append(__version__)
"""
MODELS = """\
class _LazyRegisteredModel:
    def _get_cache_filename(self):
        cls_name = "name"
        return cls_name
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A fork on which only `mamba-seed-fix` and `cache-key` fit, and the user's patch `mine`."""
    write_patch(tmp_path / "patches", "mine", MINE)
    files = {
        "vllm/__init__.py": "",
        "vllm/m.py": "X = 1\n",
        SEED_FILE: SEED,
        "vllm/config/cache.py": "class CacheConfig:\n    mamba_block_size: int\n",
        "vllm/config/vllm.py": CONFIG,
        "vllm/model_executor/models/registry.py": MODELS,
    }
    return write(tmp_path / "site", files)


@pytest.fixture
def run(cli, site, tmp_path):
    def run(*arguments, config=""):
        (tmp_path / "patcher.toml").write_text(f"format = 1\n{config}\n")
        return cli(*arguments, "--target", site, "--no-type-check", "--json")

    return run


def left_out(ran):
    return {entry["id"]: entry["why"] for entry in ran.json["left_out"]}


SELECT = 'select = ["mi*"]'


def test_a_select_keeps_the_default_patches_that_fit(run):
    ran = run("apply", "--strict", config=SELECT)
    assert ran.code == 0
    applied = dict.fromkeys(["cache-key", "mamba-seed-fix", "mine"], "applied")
    assert ran.states == applied | {"indexer-pool-align": "unaffected"}
    assert left_out(ran)["memory-cap"].startswith("it does not fit: ")
    assert run("check", "--applied", config=SELECT).code == 0


def test_a_default_patch_that_select_matches_must_fit(run):
    assert run("apply", config='select = ["mine", "memory-*"]').states["memory-cap"] == "drifted"


def test_only_a_switch_or_skip_keeps_a_default_patch_out(run, site):
    run("apply", config=SELECT)
    ran = run("apply", config=SELECT + "\npatch.mamba-seed-fix.enabled = false")
    assert left_out(ran)["mamba-seed-fix"] == "enabled = false"
    assert (site / SEED_FILE).read_text() == SEED
    ran = run("apply", "--skip", "mamba-seed-fix", config=SELECT)
    assert left_out(ran)["mamba-seed-fix"] == "--skip"
    assert (site / SEED_FILE).read_text() == SEED


def test_a_skipped_patch_that_is_in_place_is_not_left_out(run):
    run("apply", config=SELECT)
    assert "cache-key" not in left_out(run("apply", "--skip", "cache-key", config=SELECT))


@pytest.mark.parametrize("keys", [{}, {"conflicts": ["mamba-seed-fix"]}])
def test_a_default_patch_gives_way_to_the_users_own_fix(run, site, tmp_path, keys):
    run("apply", config=SELECT)
    own = {"file": SEED_FILE, "find": "self.cache_config.block_size", "replace": "1024"}
    write_patch(tmp_path / "patches", "mine", MINE if keys else own, **keys)
    ran = run("apply", config=SELECT)
    assert (ran.code, ran.states["mine"], ran.states["cache-key"]) == (0, "applied", "applied")
    assert "mamba-seed-fix" in left_out(ran)
    assert "mamba_block_size" not in (site / SEED_FILE).read_text()


def test_a_drifted_patch_of_the_users_does_not_put_a_default_one_out(run, tmp_path):
    write_patch(tmp_path / "patches", "mine", MINE | {"file": SEED_FILE})
    ran = run("check", config=SELECT)
    assert (ran.code, ran.states["mine"], ran.states["mamba-seed-fix"]) == (1, "drifted", "pending")


def test_someones_edit_of_a_default_patch_is_not_thrown_away(run, site):
    run("apply", config=SELECT)
    edit(site / SEED_FILE, "mamba_block_size", "my_block_size")
    ran = run("apply", config=SELECT)
    assert (ran.code, ran.states["mamba-seed-fix"]) == (1, "damaged")


@pytest.mark.parametrize("config", ["", SELECT])
def test_naming_a_users_patch_brings_the_cache_key(run, config):
    ran = run("apply", "mine", config=config)
    assert ran.states == {"cache-key": "applied", "mine": "applied"}
    assert left_out(ran)["mamba-seed-fix"] == "not named"


def test_naming_a_built_in_patch_brings_nothing(run):
    assert run("apply", "mamba-seed-fix").states == {"mamba-seed-fix": "applied"}


def test_naming_a_patch_under_a_select_takes_no_default_one_out(run):
    run("apply", config=SELECT)
    assert run("apply", "mine", config=SELECT).states["mamba-seed-fix"] == "applied"


def test_a_cache_key_with_no_site_is_left_out_without_a_warning(run, site):
    write(site, {"vllm/config/vllm.py": "", "vllm/model_executor/models/registry.py": ""})
    ran = run("apply", "mine", "--strict")
    assert (ran.code, ran.states) == (0, {"mine": "applied"})
    assert left_out(ran)["cache-key"].startswith("it does not fit")


@pytest.mark.parametrize(("models", "warnings"), [("", 0), ("FOLDER = 'modelinfos'\n", 1)])
def test_a_cache_that_the_key_misses_is_one_warning_if_it_exists(run, site, models, warnings):
    write(site, {"vllm/model_executor/models/registry.py": models})
    assert len(run("check", "mine").json["warnings"]) == warnings


def test_the_report_names_what_is_left_out(cli, site):
    out = cli("check", "mine", "--skip", "cache-key", "--target", site, "--no-type-check").out
    assert "Left out: cache-key (--skip)" in out
    assert "mamba-seed-fix, memory-cap, pinned-kv-profiling (not named)" in out


def test_a_default_patch_that_is_in_doubt_stops_no_select(run, site):
    write(site, {SEED_FILE: SEED + "\n\nMambaHybridModelState.add_request = print\n"})
    ran = run("apply", config=SELECT)
    assert ran.code == 0
    assert left_out(ran)["mamba-seed-fix"].startswith("it may not fit: ")
