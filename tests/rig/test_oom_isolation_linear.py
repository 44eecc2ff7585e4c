"""oom-isolation on tiny models with the layers of GLM-5.3 and of Kimi."""

import pytest

from tests.rig.cases import (
    STEPS,
    TINY_GLM,
    TWO_RANKS,
    drafting,
    glm,
    kimi,
    on_runner,
    ran_as,
    require_thorough_unless_on,
    thorough,
)

# A small pool, so that blocks are reused all the time.
SMALL = {"num_gpu_blocks_override": 64, "max_model_len": 256, "max_num_batched_tokens": 48}
# These layers are slow in Triton's interpreter, so most tests fail only every third step.
SPARSE_SWEEP = {"sweeps": 1, "stride": 3, "spot_checks": 1}


def assert_recovers(run, errors):
    report = run.result
    print(f"{report['errors']} errors failed {report['failed']} requests")
    assert report["wrong"] == []
    assert report["errors"] >= errors
    assert report["failed"] > report["errors"] / 2
    assert "API call failed" in run.log


@pytest.mark.parametrize(
    ("changes", "steps", "effort"),
    [
        pytest.param({}, "eager", SPARSE_SWEEP, id="async"),
        pytest.param({}, "eager", {"sweeps": 2, "spot_checks": 2}, id="every-step", marks=thorough),
        pytest.param({"async_scheduling": False}, "eager", SPARSE_SWEEP, id="sync", marks=thorough),
        pytest.param(TWO_RANKS, "eager", SPARSE_SWEEP, id="2-rank", marks=thorough),
        pytest.param({}, "breakable", SPARSE_SWEEP, id="breakable", marks=thorough),
    ],
)
def test_glm_with_a_drafter_gives_no_wrong_token(patched, changes, steps, effort):
    require_thorough_unless_on(patched, "0.31.0")
    model, options = glm(patched, drafter=True)
    step_options, variables = STEPS[steps]
    options |= SMALL | step_options | {"async_scheduling": True} | changes
    variables = variables | on_runner(patched, "V2")
    run = patched.run("faults:inject", model, options, variables, seeded=False, **effort)
    assert_recovers(run, errors=8)
    assert patched.environment.gpu or ran_as(run.log) == steps


@pytest.mark.sample
@pytest.mark.usefixtures("faked_device_only")
def test_glm_is_recomputed_in_steps_of_less_than_a_block(patched):
    model, options = glm(patched, drafter=True)
    # The whole budget is little more than a block.
    options |= SMALL | {"max_num_batched_tokens": 160}
    scenario, variables = "halving:recompute_in_halved_steps", on_runner(patched, "V2")
    length = 150
    report = patched.run(scenario, model, options, variables, length=length).result
    print(report)
    assert (report["wrong"], report["newcomer"], report["leftovers"]) == ([], "error", {})
    full, halved, halved_again, restored = report["budgets"]
    assert halved_again < halved < 128 < full == restored, report

    of_the_model, of_the_drafter = report["wrong pools"]
    assert of_the_model == []
    # vLLM gives the drafter's rejected tokens the positions that an earlier step has left, and they
    # overwrite the keys of others. So its pools past the prompt are wrong with no error too.
    assert all(pool >= length // TINY_GLM["index_kpool"] for pool in of_the_drafter)


@thorough
@pytest.mark.parametrize("layer", ["linear", "k3"])
def test_kimi_with_a_drafter_gives_no_wrong_token(patched, layer):
    model, options = kimi(patched, layer)
    options |= SMALL | drafting(patched, "eagle3") | {"async_scheduling": True}
    variables = on_runner(patched, "V2") | {"VLLM_MLA_DISABLE": 1}
    run = patched.run("faults:inject", model, options, variables, seeded=False, **SPARSE_SWEEP)
    assert_recovers(run, errors=8)
