"""mamba-seed-fix and mamba-chunk-align in a running engine."""

import pytest

from tests.rig.cases import drafting
from tests.rig.engine import Rig

MAMBA_BLOCK = 64


def hit_and_miss(rig):
    if "get_kv_cache_layer_configs" in (rig.tree / "vllm/v1/worker/gpu_worker.py").read_text():
        pytest.skip("from 0.35 this scenario's second prompt gets no prefix-cache hit")
    # A step is as wide as a mamba block, as on one DGX Spark.
    options = drafting(rig, "mtp") | {
        "block_size": MAMBA_BLOCK,
        "max_num_batched_tokens": MAMBA_BLOCK,
        "async_scheduling": False,
    }
    variables = {"RIG_SETUP": "prefix_hits:set_up"}
    run = rig.run("prefix_hits:hit_and_miss", "hybrid", options, variables, length=150, shared=130)
    assert run.result["miss"]["cached"] == 0
    assert run.result["hit"]["cached"] >= MAMBA_BLOCK
    return run.result["hit"]["tokens"], run.result["miss"]["tokens"]


@pytest.mark.sample
def test_with_both_patches_a_hit_gives_the_tokens_of_a_miss(built, tmp_path):
    rig = Rig.create(built, tmp_path).patch("mamba-seed-fix", "mamba-chunk-align")
    hit, miss = hit_and_miss(rig)
    assert hit == miss


@pytest.mark.usefixtures("first_release_only")
def test_with_the_seed_fix_alone_it_does_not(patched):
    hit, miss = hit_and_miss(patched)
    assert hit != miss
