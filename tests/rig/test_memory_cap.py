"""memory-cap in a running engine."""

import json

import pytest

from tests.rig.cases import require, thorough

CAPPED = {"RIG_COUNT_MEMORY": 1, "TORCH_MEM_FRACTION": 0.5}


@pytest.mark.sample
def test_the_cap_holds_and_the_first_error_is_traced(patched, tmp_path):
    folders = {"TORCH_MEM_TRACE_DIR": tmp_path / "trace", "TORCH_MEM_STATS_DIR": tmp_path / "stats"}
    run = patched.run("memory:press_on_the_cap", variables=CAPPED | folders)

    assert run.result["fits"] == [0.3]
    pid = run.result["pid"]
    assert run.log.count("Out of memory on device 0") == 2
    assert run.log.count("Wrote the allocator's history") == 1
    assert (tmp_path / "trace" / f"mem-snapshot-pid{pid}.pickle").stat().st_size
    stats = json.loads((tmp_path / "stats" / f"mem-stats-pid{pid}.json").read_text())
    assert stats["device_total"] == patched.device_bytes


@thorough
def test_unpatched_the_variable_caps_nothing(unpatched):
    run = unpatched.run("memory:press_on_the_cap", variables=CAPPED)
    assert run.result["fits"] == [0.3, 0.6, 0.7]


def test_a_cap_under_the_budget_stops_the_worker(patched):
    run = patched.run("memory:generate", options={"gpu_memory_utilization": 0.6}, variables=CAPPED)
    assert run.code != 0
    assert "TORCH_MEM_FRACTION=0.5 is not above gpu_memory_utilization=0.6" in run.log


def test_the_extensible_cache_and_its_limit_stay_under_the_cap(patched):
    require(patched, "v1/worker/extensible_kv_cache.py")
    run = patched.run(
        "memory:move_vllms_own_limit",
        options={"gpu_memory_utilization": None},
        variables=CAPPED | {"RIG_OFFER_EXTENSIBLE_CACHE": 1},
    )

    assert run.result["limits"] == [0.25, 0.5, 0.5]
    assert "gpu_memory_utilization is unset: budgeting 0.46" in run.log
    assert "Disabling the extensible KV cache: the driver maps its pages" in run.log
    assert not run.result["is_extensible"]
    assert run.result["objection_without_cap"] is None
    assert 0.4 < run.result["peak_share"] <= 0.5


def test_a_startup_plan_is_reused_only_under_its_own_cap(patched, tmp_path):
    require(patched, "v1/worker/startup_plan.py")
    run = patched.run(
        "memory:caps_that_reuse_the_plan",
        options={"gpu_memory_utilization": 0.4},
        variables=CAPPED | {"VLLM_ENABLE_STARTUP_PLAN": 1, "VLLM_CACHE_ROOT": tmp_path},
        caps=["0.5", "0.50", "0.45", ""],
    )
    assert run.result == ["0.5", "0.50"]
