"""pinned-kv-profiling's arithmetic and its tidying up, over a stand-in for a worker."""

import sys
import threading
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.patches.stand_ins import OutOfMemoryError, fake_torch, helpers_of

WEIGHTS, PLAIN_PEAK, ATTENTION_PEAK, MINIMAL_CACHE, GRAPHS = 100, 150, 300, 10, 40


@dataclass
class Snapshot:
    """1000 bytes, of which 200 are held outside torch."""

    total_memory: int = 1000
    torch_memory: int = WEIGHTS
    free_memory: int = 800 - WEIGHTS


class Runner:
    """A V1 model runner that, like the real one, leaves things behind."""

    def __init__(self, config):
        self.config, self.scheduler_config = config, config.scheduler_config
        self.peak, self.steps, self.error, self.kv_caches = WEIGHTS, [], None, []

    def profile_run(self):
        self.peak = PLAIN_PEAK

    def _init_minimal_kv_cache_for_profiling(self):
        self.config.cache_config.num_gpu_blocks_override = 1
        self.config.compilation_config.static_forward_context["a"].impl._k_scale_cache = "a view"
        storage = mock.Mock(data_ptr=lambda: 1, nbytes=lambda: MINIMAL_CACHE)
        shared = mock.NonCallableMock(untyped_storage=lambda: storage)
        self.kv_caches = [shared, [shared, shared]]

    def _cleanup_profiling_kv_cache(self):
        self.kv_caches = []

    def _dummy_run(self, tokens, profile_seq_lens=None, **options):
        self.steps.append((tokens, self.scheduler_config.max_num_seqs, profile_seq_lens))
        self.peak = ATTENTION_PEAK + MINIMAL_CACHE
        if self.error:
            raise self.error

    def profile_cudagraph_memory(self):
        return GRAPHS


@pytest.fixture
def worker():
    layer = SimpleNamespace(impl=SimpleNamespace(_k_scale_cache=None))
    config = SimpleNamespace(
        cache_config=SimpleNamespace(num_gpu_blocks_override=None),
        model_config=SimpleNamespace(max_model_len=64),
        scheduler_config=SimpleNamespace(
            max_num_batched_tokens=8, max_num_seqs=4, long_prefill_token_threshold=0
        ),
        compilation_config=SimpleNamespace(
            static_forward_context={"a": layer}, cudagraph_mode=SimpleNamespace(name="FULL")
        ),
    )
    return SimpleNamespace(
        device="xpu:0",
        vllm_config=config,
        cache_config=config.cache_config,
        model_runner=Runner(config),
        init_snapshot=Snapshot(),
    )


@pytest.fixture
def torch(worker, monkeypatch):
    monkeypatch.delenv("PINNED_KV_WARN_ONLY", raising=False)
    torch, runner, vllm = fake_torch(), worker.model_runner, mock.MagicMock()
    torch.accelerator.memory_stats = lambda device: {"reserved_bytes.all.peak": runner.peak}
    torch.accelerator.reset_peak_memory_stats = lambda device: setattr(runner, "peak", WEIGHTS)
    vllm.current_platform.is_rocm.return_value = False
    modules = {"torch": torch, "vllm.config": vllm, "vllm.platforms": vllm}
    with helpers_of("pinned-kv-profiling", modules), mock.patch("gc.collect"):
        yield torch


@pytest.fixture
def check(worker, torch):
    helper = import_module("vllm._patcher.pinned_kv")
    return lambda pin: helper.check(worker, pin, worker.model_runner.profile_run)


def assert_bound_is(bound, check):
    check(bound)
    with pytest.raises(ValueError, match=f"is {bound + 1} bytes .* admits is {bound} bytes"):
        check(bound + 1)


def test_the_bound_is_free_memory_less_the_peak_and_the_graphs(check, torch):
    assert_bound_is(800 - ATTENTION_PEAK - GRAPHS, check)
    assert torch.cuda.mock_calls == []


def test_a_cap_lowers_the_bound(worker, check):
    worker.memory_cap = 0.5
    assert_bound_is(500 - ATTENTION_PEAK - GRAPHS, check)


def test_the_steps_are_one_request_at_full_context_and_a_ladder_of_widths(worker, check):
    check(1)
    assert worker.model_runner.steps == [(8, 1, 64), *((n, 4, None) for n in (8, 4, 2, 1))]


def test_the_chunk_is_cut_to_the_threshold_where_that_binds_a_lone_request(worker, check):
    scheduling, steps = worker.vllm_config.scheduler_config, worker.model_runner.steps
    scheduling.long_prefill_token_threshold = 3
    check(1)
    scheduling.long_prefill_token_threshold_adaptive = False
    check(1)
    assert [tokens for tokens, _, length in steps if length] == [3, 8]


def test_a_context_that_is_yet_to_be_fitted_is_not_profiled(worker, check):
    worker.vllm_config.model_config.original_max_model_len = -1
    check(1)
    assert {length for _, _, length in worker.model_runner.steps} == {None}


def test_without_a_pin_of_the_users_only_vllms_own_run_is_made(worker, check, torch):
    check(None)
    assert (worker.model_runner.peak, torch.mock_calls) == (PLAIN_PEAK, [])


def test_a_release_with_no_minimal_cache_is_judged_by_the_plain_profile(check, monkeypatch, caplog):
    monkeypatch.delattr(Runner, "_cleanup_profiling_kv_cache")
    assert_bound_is(800 - PLAIN_PEAK, check)
    assert "cannot build a minimal KV cache" in caplog.text


def test_a_failed_attention_pass_leaves_nothing_behind(worker, check, caplog):
    worker.model_runner.error = KeyError("no such kernel")
    assert_bound_is(800 - PLAIN_PEAK, check)
    config = worker.vllm_config
    assert "without attention or CUDA graphs: KeyError on rank 0" in caplog.text
    assert config.cache_config.num_gpu_blocks_override is None
    assert config.scheduler_config.max_num_seqs == 4
    assert config.compilation_config.static_forward_context["a"].impl._k_scale_cache is None
    assert worker.model_runner.kv_caches == []


def test_running_out_in_the_attention_pass_admits_no_size(worker, check):
    worker.model_runner.error = OutOfMemoryError("2 GiB")
    with pytest.raises(ValueError, match=r"runs out of memory .* admits is 0 bytes"):
        check(1)


def test_a_cache_that_cannot_be_removed_stops_the_start(check, monkeypatch):
    monkeypatch.setattr(Runner, "_cleanup_profiling_kv_cache", mock.Mock(side_effect=KeyError))
    with pytest.raises(RuntimeError, match="Could not remove the profile's KV cache"):
        check(1)


def test_the_variable_makes_the_refusal_a_warning(check, monkeypatch, caplog):
    monkeypatch.setenv("PINNED_KV_WARN_ONLY", "1")
    check(900)
    assert "an upper bound, not a safe setting" in caplog.text
    monkeypatch.setenv("PINNED_KV_WARN_ONLY", "yes")
    with pytest.raises(ValueError, match="PINNED_KV_WARN_ONLY='yes'"):
        check(1)


def test_the_rank_with_the_least_room_decides(check):
    tight = sys.modules["vllm._patcher.pinned_kv"].Profile(400, "free memory", 300, 0)
    ranks = sys.modules["vllm._patcher.pinned_kv_ranks"].Ranks
    with mock.patch.object(ranks, "gather", lambda _, mine: [mine, mine and tight]):
        assert_bound_is(100, check)


def test_a_rank_that_waits_for_one_that_failed_ends_its_process(torch):
    helper, stopped = import_module("vllm._patcher.pinned_kv_ranks"), threading.Event()
    helper.GRACE_SECONDS, helper.os = 0, mock.Mock(_exit=lambda code: stopped.set())
    torch.distributed.distributed_c10d._get_default_store().set("pinned-kv/0/failed", "on rank 1")
    assert helper.Ranks().run(lambda: stopped.wait(60))
