"""pinned-kv-profiling in a running engine."""

import json
import re

import pytest

from tests.rig.cases import STEPS, TWO_RANKS, drafting, on_runner, ran_as, scratch, thorough
from tests.rig.engine import Rig

RUNNERS = pytest.mark.parametrize("runner", ["V1", "V2"])
STARTED = "The engine has started."


def pinned(rig, share):
    return {"kv_cache_memory_bytes": int(share * rig.device_bytes)}


def fault(site, **more):
    return {"RIG_FAULT": json.dumps({"site": site, "at": [1], "error": "RuntimeError", **more})}


def bytes_after(words, log):
    return int(re.search(rf"{words} (\d+) bytes", log)[1])


def hardware(condition):
    return {"RIG_SETUP": f"real_hardware:{condition}", "RIG_COUNT_MEMORY": 1}


# vLLM's own default on a large GPU is a batch of 8192 tokens, whatever the model's length.
WIDER_THAN_THE_CONTEXT = {"max_model_len": 64, "max_num_batched_tokens": 255}


@pytest.mark.parametrize(
    "runner", [pytest.param("V1", marks=pytest.mark.sample), pytest.param("V2", marks=thorough)]
)
@pytest.mark.usefixtures("first_release_only")
def test_a_batch_wider_than_the_context_stays_inside_the_block_table(patched, runner):
    options = pinned(patched, 0.05) | WIDER_THAN_THE_CONTEXT
    run = patched.run("memory:generate", options=options, variables=on_runner(patched, runner))
    assert len(run.result["tokens"]) == 8
    assert "is within the upper bound" in run.log and "size without attention" not in run.log


def test_the_same_on_a_release_whose_default_runner_is_v1(built_v1, tmp_path):
    rig = Rig.create(built_v1, tmp_path).patch()
    options = pinned(rig, 0.05) | WIDER_THAN_THE_CONTEXT
    run = rig.run("memory:generate", options=options, variables=on_runner(rig, "V1"))
    assert len(run.result["tokens"]) == 8
    assert "is within the upper bound" in run.log and "size without attention" not in run.log


@pytest.mark.parametrize("runner", ["V1", pytest.param("V2", marks=pytest.mark.sample)])
def test_a_pin_that_dies_on_a_long_prompt_is_refused_and_one_under_the_bound_serves_it(
    unpatched, patched, runner
):
    variables = on_runner(patched, runner) | scratch(patched, 0.3, chunk=64, context=512)

    def serve_long_prompt(rig, options):
        return rig.run("memory:generate", options=options, variables=variables, length=511)

    dies = serve_long_prompt(unpatched, pinned(patched, 0.8))
    assert dies.code != 0
    assert "OutOfMemoryError" in dies.log.split(STARTED)[1]

    refused = serve_long_prompt(patched, pinned(patched, 0.8))
    assert refused.code != 0
    assert STARTED not in refused.log
    assert bytes_after("--kv-cache-memory-bytes is", refused.log) == int(0.8 * patched.device_bytes)
    assert "an upper bound, not a safe setting" in refused.log

    pin = int(0.95 * bytes_after("the profile admits is", refused.log))
    serves = serve_long_prompt(patched, {"kv_cache_memory_bytes": pin})
    assert len(serves.result["tokens"]) == 1
    profiled, served = bytes_after("a step take", serves.log), serves.result["peak"] - pin
    print(f"profiled {profiled} bytes, served {served}")
    assert profiled == pytest.approx(served, rel=0.05)


@RUNNERS
def test_what_experts_take_for_real_tokens_is_a_certain_need(patched, runner):
    variables = on_runner(patched, runner) | hardware("experts_skip_padding")
    run = patched.run("memory:generate", "experts", pinned(patched, 0.8), variables, length=64)
    assert STARTED not in run.log
    assert bytes_after("take at least", run.log) > 0.29 * patched.device_bytes


def test_the_cap_counts_and_the_refusal_can_be_made_a_warning(patched):
    variables = {"TORCH_MEM_FRACTION": 0.5, "PINNED_KV_WARN_ONLY": 1}
    variables |= scratch(patched, 0.3, chunk=64, context=512)
    run = patched.run("memory:generate", options=pinned(patched, 0.3), variables=variables)
    assert len(run.result["tokens"]) == 8
    assert "does not fit: the cap of 0.5 allows" in run.log


@pytest.mark.usefixtures("first_release_only")
def test_a_cold_compile_is_not_taken_for_a_step(patched):
    options, variables = pinned(patched, 0.5), hardware("cold_compile")
    run = patched.run("memory:generate", options=options, variables=variables)
    assert len(run.result["tokens"]) == 8
    assert "is within the upper bound" in run.log


def test_estimates_that_overshoot_only_warn(patched):
    options, variables = STEPS["breakable"]
    variables = variables | hardware("overshooting_estimates")
    run = patched.run("memory:generate", "dense", options | pinned(patched, 0.5), variables)
    assert len(run.result["tokens"]) == 8
    assert "may not fit: free memory allows" in run.log


@pytest.mark.usefixtures("first_release_only")
def test_a_pipeline_stage_with_fewer_layers_is_charged_less(patched):
    options = pinned(patched, 0.6) | {
        "pipeline_parallel_size": 2,
        "hf_overrides": {"num_hidden_layers": 4},
        "load_format": "dummy",
    }
    variables = hardware("heavy_last_stage") | {"VLLM_PP_LAYER_PARTITION": "3,1"}
    run = patched.run("memory:generate", options=options, variables=variables)
    assert len(run.result["tokens"]) == 8
    assert run.log.count("is within the upper bound") == 2


@pytest.mark.usefixtures("first_release_only")
def test_a_rank_that_never_comes_does_not_hold_up_the_start(patched):
    options, variables = pinned(patched, 0.05) | TWO_RANKS, hardware("second_rank_has_no_pin")
    run = patched.run("memory:generate", options=options, variables=variables)
    assert len(run.result["tokens"]) == 8
    assert "not every rank came to the check" in run.log


@pytest.mark.parametrize("error", [pytest.param("OutOfMemoryError", marks=thorough), "stable ABI"])
@pytest.mark.usefixtures("first_release_only")
def test_running_out_on_the_longest_request_is_a_refusal(patched, error):
    variables = fault("attention", error=error) | {"RIG_COUNT_MEMORY": 1}
    run = patched.run("memory:generate", options=pinned(patched, 0.1), variables=variables)
    assert STARTED not in run.log
    assert "one request of --max-model-len, which ran out of memory" in run.log


@RUNNERS
@pytest.mark.parametrize(
    ("model", "site"),
    [
        ("hybrid-target", None),
        pytest.param("dense", "cache", marks=thorough),
        pytest.param("dense", "attention", marks=thorough),
    ],
)
def test_the_profile_leaves_the_engine_as_it_would_be(unpatched, patched, runner, model, site):
    options, variables = pinned(patched, 0.05), on_runner(patched, runner)
    if model == "hybrid-target":
        options |= drafting(patched, "mtp")
    before = unpatched.run("memory:generate", model, options, variables).result
    run = patched.run("memory:generate", model, options, variables | fault(site))
    for part in ("tokens", "blocks", "override"):
        assert run.result[part] == before[part]
    assert ("size without attention" in run.log) == bool(site)


@pytest.mark.parametrize(
    ("steps", "runner"),
    [
        ("compiled", "V2"),
        ("breakable", "V2"),
        pytest.param("compiled", "V1", marks=thorough),
    ],
)
def test_the_profile_leaves_graphs_and_compiled_code_right(unpatched, patched, steps, runner):
    options, variables = STEPS[steps]
    pin, variables = pinned(patched, 0.05), variables | on_runner(patched, runner)
    before = unpatched.run("memory:generate", options=pin).result
    run = patched.run("memory:generate", options=pin | options, variables=variables)
    assert (run.result["tokens"], run.result["blocks"]) == (before["tokens"], before["blocks"])
    assert ran_as(run.log) == steps
    assert "is within the upper bound" in run.log and "size without attention" not in run.log


def test_when_one_rank_cannot_build_the_cache_both_skip_the_pass(patched):
    options = pinned(patched, 0.05) | TWO_RANKS
    run = patched.run("memory:generate", options=options, variables=fault("cache", ranks=[1]))
    assert len(run.result["tokens"]) == 8
    assert run.log.count("or with part of it: RuntimeError on rank 1") == 2


@pytest.mark.usefixtures("first_release_only")
def test_when_one_pipeline_stage_fails_a_slow_one_is_waited_for(patched):
    options = pinned(patched, 0.05) | {"pipeline_parallel_size": 2}
    variables = fault("attention", ranks=[0]) | hardware("second_stage_compiles_for_long")
    run = patched.run("memory:generate", options=options, variables=variables)
    assert len(run.result["tokens"]) == 8
    assert run.log.count("or with part of it: RuntimeError on rank 0") == 2


def test_when_one_rank_fails_in_a_step_the_other_is_not_left_in_its_collective(patched):
    options = pinned(patched, 0.05) | TWO_RANKS
    run = patched.run("memory:generate", options=options, variables=fault("attention", ranks=[1]))
    assert run.code != 0
    assert "Stopping: the profile of the pinned KV cache size failed" in run.log
