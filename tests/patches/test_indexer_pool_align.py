"""indexer-pool-align on the real scheduler's method."""

import ast
import random
import runpy
from types import SimpleNamespace

import pytest

from patcher.registry.discovery import BUILT_IN
from tests.patches.stand_ins import built_in, in_memory

ID = "indexer-pool-align"
FILE = "vllm/v1/core/sched/scheduler.py"
METHODS = "_reserve_prefill_lookahead", "_clip_prefill_chunk_end"
POOL = 16


def method_of(target):
    source = ast.parse(target.read(FILE))
    (method,) = [node for node in ast.walk(source) if getattr(node, "name", "") in METHODS]
    helper = SimpleNamespace(**runpy.run_path(str(BUILT_IN / ID / "indexer_pools.py")))
    scope = {"Request": object, "indexer_pools": helper}
    exec(compile(ast.Module([method], []), FILE, "exec"), scope)
    return scope[method.name]


@pytest.fixture(scope="module", params=["0.31.0", "0.36.0"])
def stock_and_patched(request):
    target = in_memory(request.param)
    stock = method_of(target)
    target.apply(built_in(ID))
    return stock, method_of(target)


def scheduler(step, pool=POOL, lookahead=1, threshold=0):
    model = SimpleNamespace(hf_text_config=SimpleNamespace(index_kpool=pool))
    return SimpleNamespace(
        vllm_config=SimpleNamespace(model_config=model),
        scheduler_config=SimpleNamespace(
            max_num_batched_tokens=step,
            long_prefill_token_threshold=threshold,
            disable_chunked_mm_input=False,
        ),
        num_prefill_lookahead=lookahead,
        prefill_chunk_alignment=1,
    )


def chunk_starts(method, scheduler, length, spare):
    """Return where a prompt's chunks start when `spare()` gives the tokens that a step has."""
    request, starts, start = SimpleNamespace(num_tokens=length), [], 0
    for _ in range(100_000):
        wanted = min(spare(), length - start)
        chunk = method(scheduler, request, start, wanted)
        assert 0 <= chunk <= wanted
        if chunk:
            starts.append(start)
            start += chunk
        if start == length:
            return starts
    raise AssertionError("the prompt waits for ever")


def test_beside_a_decoding_request_every_chunk_starts_on_a_pool(stock_and_patched):
    stock, patched = (
        chunk_starts(method, scheduler(2048), 5000, lambda: 2047) for method in stock_and_patched
    )
    assert stock == [0, 2047, 4094]
    assert patched == [0, 2032, 4064]


def test_another_model_is_cut_as_before(stock_and_patched):
    stock, patched = (
        chunk_starts(method, scheduler(2048, pool=None, lookahead=3), 4095, lambda: 2047)
        for method in stock_and_patched
    )
    assert patched == stock


def test_no_prompt_waits_for_ever_and_a_wide_step_splits_no_pool(stock_and_patched):
    _, patched = stock_and_patched
    chance = random.Random(0)
    for _ in range(1000):
        lookahead = chance.randint(1, 4)
        widest = chance.randint(lookahead, 4 * POOL)
        settings = chance.choice([{"step": widest}, {"step": 2048, "threshold": widest}])
        starts = chunk_starts(
            patched,
            scheduler(lookahead=lookahead, **settings),
            chance.randint(1, 20 * POOL),
            lambda most=widest: chance.randint(1, most),
        )
        if widest >= 2 * POOL:
            assert not any(start % POOL for start in starts), (lookahead, widest, starts)
