"""mamba-seed-fix and mamba-chunk-align in a running engine."""

import pytest

from tests.rig.cases import drafting
from tests.rig.engine import Rig

MAMBA_BLOCK = 64

USERS_PATCH = """
format = 1

[[edit]]
file = "vllm/version.py"
append = "MINE = True"
"""


def hit_and_miss(rig, step=MAMBA_BLOCK, set_up="set_up"):
    """Return the answer to a prompt whose start another has left in the cache, and without that.

    By default a step is as wide as a mamba block, as on one DGX Spark.
    """
    options = drafting(rig, "mtp") | {
        "block_size": MAMBA_BLOCK,
        "max_num_batched_tokens": step,
        "async_scheduling": False,
    }
    if '"all"' in (rig.tree / "vllm/config/cache.py").read_text():
        # This model would take the mode "all", in which every state is saved. Most cannot.
        options["mamba_cache_mode"] = "align"
    variables = {"RIG_SETUP": f"prefix_hits:{set_up}"}
    run = rig.run("prefix_hits:hit_and_miss", "hybrid", options, variables, length=150, shared=150)
    assert run.result["miss"]["cached"] == 0
    return run.result["hit"], run.result["miss"]


def is_mended_upstream(rig):
    manager = rig.tree / "vllm/v1/core/single_type_kv_cache_manager.py"
    return "_mid_block_states" in manager.read_text()


def assert_a_right_hit(rig, **scenario):
    hit, miss = hit_and_miss(rig, **scenario)
    assert hit["tokens"] == miss["tokens"]
    assert hit["cached"] >= MAMBA_BLOCK or is_mended_upstream(rig)


@pytest.mark.sample
def test_by_default_a_hit_gives_the_tokens_of_a_miss(patched_by_default):
    assert_a_right_hit(patched_by_default)


def test_the_same_under_a_select_that_names_only_a_users_patch(built, tmp_path):
    (tmp_path / "patches/mine").mkdir(parents=True)
    (tmp_path / "patches/mine/patch.toml").write_text(USERS_PATCH)
    (tmp_path / "patcher.toml").write_text('format = 1\nselect = ["mine"]\n')
    assert_a_right_hit(Rig.create(built, tmp_path).patch())


def test_without_chunk_align_it_does_not_until_upstream_mends_that(built, tmp_path):
    rig = Rig.create(built, tmp_path).patch("--skip", "mamba-chunk-align")
    hit, miss = hit_and_miss(rig)
    assert (hit["tokens"] == miss["tokens"]) == is_mended_upstream(rig)


def test_on_an_older_release_even_equal_blocks_need_the_patch(built_older, tmp_path):
    rig = Rig.create(built_older, tmp_path)
    # With no smaller block, this is a launch that needs no overlay.
    wrong_hit, unpatched_miss = hit_and_miss(rig, set_up="lengthen_the_memory")
    assert wrong_hit["tokens"] != unpatched_miss["tokens"]
    hit, miss = hit_and_miss(rig.patch(), set_up="lengthen_the_memory")
    assert hit["cached"] >= MAMBA_BLOCK
    assert hit["tokens"] == miss["tokens"] == unpatched_miss["tokens"]


def test_an_older_release_serves_steps_that_are_narrower_than_a_mamba_block(built_older, tmp_path):
    assert_a_right_hit(Rig.create(built_older, tmp_path).patch(), step=48)
