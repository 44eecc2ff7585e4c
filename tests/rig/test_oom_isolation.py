"""oom-isolation in a running engine and a running server."""

import json
import random

import httpx
import pytest

from tests.rig.cases import STEPS, TWO_RANKS, drafting, on_runner, ran_as, scratch, thorough
from tests.rig.engine import free_port

# A small pool, so that blocks are reused all the time.
SMALL = {"num_gpu_blocks_override": 64, "max_model_len": 128, "max_num_batched_tokens": 48}


def case(
    model, method, runner, mode, ranks=1, *, steps="eager", effort=(1, 1), errors=10, marks=()
):
    name = "-".join([model, method or "no-drafter", runner, mode, f"{ranks}-rank", steps])
    values = model, method, runner, mode, ranks, steps, effort, errors
    return pytest.param(*values, id=name, marks=marks)


# Over the two releases that CI runs, the least counts of errors add up to more than 250.
@pytest.mark.parametrize(
    ("model", "method", "runner", "mode", "ranks", "steps", "effort", "errors"),
    [
        case("dense", None, "V2", "async", effort=(3, 3), errors=28),
        case("dense", None, "V2", "sync", effort=(1, 2), errors=15),
        case("dense", None, "V2", "async", 2),
        case("hybrid", None, "V2", "async"),
        case("hybrid", None, "V2", "sync"),
        case("dense", "eagle", "V2", "async", effort=(2, 2), errors=18),
        case("dense", "eagle", "V2", "sync"),
        case("hybrid", "mtp", "V2", "async"),
        case("experts", None, "V2", "async", effort=(2, 0)),
        case("dense", None, "V2", "async", steps="compiled"),
        case("delta", None, "V2", "async", steps="breakable"),
        case("dense", None, "V1", "async", effort=(3, 6), errors=35),
        case("dense", "ngram", "V1", "sync", effort=(2, 4), errors=22),
        case("dense", None, "V1", "sync", effort=(2, 2), marks=thorough),
        case("dense", None, "V1", "async", 2, effort=(2, 2), marks=thorough),
        case("hybrid", None, "V1", "async", marks=thorough),
        case("hybrid", "mtp", "V1", "async", marks=thorough),
        case("hybrid", "mtp", "V2", "sync", marks=thorough),
        case("hybrid", "mtp", "V2", "async", 2, marks=thorough),
        case("dense", "eagle", "V1", "async", marks=thorough),
        case("delta", None, "V2", "sync", marks=thorough),
        case("delta", None, "V1", "async", marks=thorough),
        case("delta", "mtp", "V2", "async", marks=thorough),
        case("delta", None, "V2", "async", steps="compiled", marks=thorough),
        case("hybrid", "mtp", "V2", "async", steps="compiled", marks=thorough),
        case("dense", None, "V1", "async", steps="compiled", marks=thorough),
        case("dense", None, "V2", "async", 2, steps="compiled", marks=thorough),
        *(
            case("dense", method, runner, "async", marks=thorough)
            for method in ("eagle3", "dflash", "draft_model")
            for runner in ("V1", "V2")
        ),
    ],
)
def test_injected_errors_give_no_wrong_token_and_leak_nothing(
    patched, model, method, runner, mode, ranks, steps, effort, errors
):
    options, variables = STEPS[steps]
    options = SMALL | options | {"async_scheduling": mode == "async", "tensor_parallel_size": ranks}
    if method:
        model, options = f"{model}-target", options | drafting(patched, method)
    sweeps, spot_checks = effort
    run = patched.run(
        "faults:inject",
        model,
        options,
        variables | on_runner(patched, runner),
        sweeps=sweeps,
        spot_checks=spot_checks,
        # With a drafter, a seeded request's tokens depend on where its steps fall.
        seeded=not method,
    )
    report = run.result

    print(f"{report['errors']} errors failed {report['failed']} requests")
    assert report["wrong"] == []
    assert report["errors"] >= errors
    assert report["failed"] > report["errors"] / 2
    assert patched.environment.gpu or ran_as(run.log) == steps


def test_errors_between_replays_of_cuda_graphs_give_no_wrong_token(patched):
    graphs = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    pinned = {"kv_cache_memory_bytes": 2 << 20, "num_gpu_blocks_override": None}
    options = SMALL | pinned | {"enforce_eager": None, "compilation_config": graphs}
    run = patched.run("faults:inject", options=options, sweeps=1, spot_checks=1, seeded=True)
    assert run.result["wrong"] == []
    assert run.result["errors"] >= 10
    # The check of the pinned size captures no graphs of its own.
    assert run.log.count("Graph capturing finished") == 1


def test_a_long_request_outlasts_a_recomputation_that_does_not_fit(patched):
    variables = {"TORCH_MEM_FRACTION": 0.5} | scratch(patched, 0.45, chunk=64, context=90)
    run = patched.run("faults:outlast", variables=variables)
    assert run.result == {"long_is_right": True, "big": "error", "budget": 64, "leftovers": {}}
    assert "Out of memory recomputing request" in run.log


@pytest.mark.parametrize(
    ("site", "rank"), [("attention", 1), pytest.param("sampler", 0, marks=thorough)]
)
def test_an_error_on_one_rank_stops_both(patched, site, rank):
    run = patched.run("faults:fail_once", options=TWO_RANKS, site=site, at=[3], ranks=[rank])
    assert run.code != 0
    assert f"Stopping all ranks: rank {rank} ran out of memory, and other ranks" in run.log


@thorough
def test_a_stable_abi_error_with_another_cause_stays_fatal(patched):
    run = patched.run("faults:fail_once", site="attention", at=[3], error="stable ABI bug")
    assert run.code != 0
    assert "API call failed" in run.log
    assert "A step ran out of memory" not in run.log


@thorough
def test_an_error_in_bookkeeping_stays_fatal(patched):
    run = patched.run("faults:fail_once", site="bookkeeping", at=[1])
    assert run.code != 0
    assert "OutOfMemoryError: injected at bookkeeping" in run.log


@thorough
def test_an_unproved_configuration_says_so_and_stops_all_ranks(patched):
    options = {"pipeline_parallel_size": 2}
    run = patched.run("faults:fail_once", options=options, site="attention", at=[2], ranks=[0])
    assert "stays fatal: recovery is not proved with pipeline parallelism" in run.log
    assert "Stopping all ranks: rank 0 ran out of memory" in run.log
    assert run.code != 0


def test_a_server_fails_the_big_prompt_alone(patched):
    big = random.Random(0).choices(range(256), k=500)
    small = {"prompt": "A small prompt", "max_tokens": 60, "temperature": 0, "stream": True}
    # The last ends inside the chunk that fails, which a careless recovery leaves in the cache.
    prefixes = [big[:100], big[:290]]
    variables = {"TORCH_MEM_FRACTION": 0.5} | scratch(patched, 0.45, chunk=64, context=290)

    def text(prompt, **more):
        return server.complete(prompt, **more).json()["choices"][0]["text"]

    with patched.serve(variables=variables) as server:
        small_alone = text(small["prompt"], max_tokens=small["max_tokens"])
        prefixes_alone = [text(prefix, cache_salt="apart") for prefix in prefixes]

        url = f"{server.url}/v1/completions"
        with httpx.stream("POST", url, json=small, timeout=600, trust_env=False) as stream:
            refused = server.complete(big)
            events = [line[6:] for line in stream.iter_lines() if line.startswith("data: {")]

        assert refused.status_code == 500
        assert "".join(json.loads(each)["choices"][0]["text"] for each in events) == small_alone
        assert server.is_healthy()
        assert [text(prefix) for prefix in prefixes] == prefixes_alone
        assert server.log.count("Out of memory: failing request") == 1
        assert "recomputing the other 1." in server.log


@thorough
def test_two_nodes_recover_together_and_stop_together(patched):
    nodes = TWO_RANKS | {"nnodes": 2, "master_addr": "127.0.0.1", "master_port": free_port()}
    variables = {"TORCH_MEM_FRACTION": 0.5} | scratch(patched, 0.45, chunk=64, context=90)
    variables["RIG_FAULT"] = json.dumps({"site": "attention", "at": [80], "ranks": [1]})
    with (
        patched.follow(options=nodes | {"node_rank": 1}, variables=variables) as follower,
        patched.serve(options=nodes, variables=variables) as server,
    ):
        before = server.complete("A small prompt").json()["choices"]
        assert server.complete([7] * 400).status_code == 500
        assert server.complete("A small prompt").json()["choices"] == before

        assert server.complete("Until one node fails alone", max_tokens=60).status_code == 500
        server.process.wait(120)
        follower.wait(120)
        assert "Stopping all ranks: rank 1 ran out of memory" in server.log
