"""pinned-kv-profiling's arithmetic and its tidying up, over a stand-in for a worker."""

import itertools
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.patches.stand_ins import OutOfMemoryError, Store, fake_torch, helpers_of

# What torch holds, in bytes: at rest, in vLLM's own profile, and in a step with attention.
WEIGHTS, PLAIN_PEAK, ATTENTION_PEAK = 100, 150, 300
MINIMAL_CACHE, BLOCK, ROOM = 10, 2, 800


@dataclass
class Snapshot:
    """A device of 1000 bytes, of which 200 are held outside torch."""

    total_memory: int = 1000
    torch_memory: int = WEIGHTS
    free_memory: int = ROOM - WEIGHTS


class StoreWithVotes(Store):
    def compare_set(self, key, expected, value):
        self.setdefault(key, value)
        return self.get(key)


class Runner:
    """A V1 model runner that, like the real one, leaves things behind."""

    def __init__(self, config):
        self.config, self.scheduler_config = config, config.scheduler_config
        self.peak, self.idle, self.failed_allocations = WEIGHTS, 0, 0
        self.steps, self.error, self.kv_caches = [], None, []
        self.profile_peaks = []

    def profile_run(self):
        self.peak = PLAIN_PEAK
        if self.profile_peaks:
            self.peak = self.profile_peaks.pop(0)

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
            self.failed_allocations += "API call failed" in str(self.error)
            raise self.error

    def memory_stats(self, device):
        return {
            "allocated_bytes.all.peak": self.peak,
            "reserved_bytes.all.peak": self.peak + self.idle,
            "num_ooms": self.failed_allocations,
        }


class Platform:
    is_unified = False

    @classmethod
    def is_integrated_gpu(cls, index):
        return cls.is_unified


@pytest.fixture
def worker():
    layer = SimpleNamespace(impl=SimpleNamespace(_k_scale_cache=None))
    config = SimpleNamespace(
        cache_config=SimpleNamespace(num_gpu_blocks_override=None),
        model_config=SimpleNamespace(max_model_len=64),
        scheduler_config=SimpleNamespace(
            max_num_batched_tokens=8, max_num_seqs=4, long_prefill_token_threshold=0
        ),
        compilation_config=SimpleNamespace(static_forward_context={"a": layer}),
    )
    return SimpleNamespace(
        device=SimpleNamespace(type="xpu", index=0),
        vllm_config=config,
        cache_config=config.cache_config,
        model_runner=Runner(config),
        init_snapshot=Snapshot(),
        get_kv_cache_spec=lambda: {"a": SimpleNamespace(page_size_bytes=BLOCK, block_size=16)},
    )


@pytest.fixture
def store():
    return StoreWithVotes()


@pytest.fixture
def psutil():
    return SimpleNamespace(virtual_memory=lambda: SimpleNamespace(available=0))


@pytest.fixture
def torch(worker, store, psutil, monkeypatch):
    monkeypatch.delenv("PINNED_KV_WARN_ONLY", raising=False)
    monkeypatch.delenv("PINNED_KV_SKIP", raising=False)
    torch, runner = fake_torch(), worker.model_runner
    torch.distributed.distributed_c10d._get_default_store.return_value = store
    torch.accelerator.memory_stats = runner.memory_stats
    torch.accelerator.reset_peak_memory_stats = lambda device: setattr(runner, "peak", WEIGHTS)
    vllm = mock.MagicMock(current_platform=Platform())
    vllm.get_pp_group().rank_in_group = 0
    modules = dict.fromkeys(["vllm.config", "vllm.distributed", "vllm.platforms"], vllm)
    modules |= {"torch": torch, "psutil": psutil}
    with helpers_of("pinned-kv-profiling", modules), mock.patch("gc.collect"):
        yield torch


def helper(name=""):
    return import_module(f"vllm._patcher.pinned_kv{name}")


@pytest.fixture
def check(worker, torch, caplog):
    """`check(pin)` runs the check, and returns what it has logged."""

    def run(pin):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            helper().check(worker, pin, worker.model_runner.profile_run)
        return caplog.text

    return run


def assert_refused_above(bound, check, block=BLOCK):
    check(bound + block)
    pin = bound + block + 1
    with pytest.raises(ValueError, match=f"is {pin} bytes .* admits is {bound} bytes"):
        check(pin)


def assert_warned_above(bound, check):
    assert "is within the upper bound" in check(bound)
    assert "may not fit" in check(bound + 1)


def test_a_size_is_refused_if_the_longest_request_cannot_run_beside_it(check, torch):
    assert_refused_above(ROOM - ATTENTION_PEAK, check)
    assert torch.cuda.mock_calls == []


def test_the_layers_are_also_read_as_0_35_describes_them(worker, check):
    layer = SimpleNamespace(spec=worker.get_kv_cache_spec()["a"], manager_config="full attention")
    del worker.get_kv_cache_spec
    worker.get_kv_cache_layer_configs = lambda: {"a": layer}
    assert_refused_above(ROOM - ATTENTION_PEAK, check)


def test_a_cap_lowers_the_bound(worker, check):
    worker.memory_cap = 0.5
    assert_refused_above(500 - ATTENTION_PEAK, check)


def test_the_run_that_compiles_is_not_measured(worker, check):
    worker.model_runner.profile_peaks = [ROOM]
    assert "is within the upper bound" in check(ROOM - ATTENTION_PEAK)


def test_torchs_idle_memory_only_warns(worker, check):
    worker.model_runner.idle = 200
    assert_warned_above(ROOM - ATTENTION_PEAK - 200, check)
    assert_refused_above(ROOM - ATTENTION_PEAK, check)


def test_the_worst_case_of_vllms_own_profile_only_warns(worker, check):
    worker.model_runner.profile_peaks = [600] * 8
    assert_warned_above(ROOM - 600, check)
    assert_refused_above(ROOM - ATTENTION_PEAK, check)


def test_graphs_are_judged_by_what_their_capture_took(worker, check, caplog):
    helper().check_graphs(worker, 1000)
    assert caplog.text == ""
    check(ROOM - ATTENTION_PEAK - 40)
    helper().check_graphs(worker, 40)
    assert "may not fit" not in caplog.text
    helper().check_graphs(worker, 41)
    assert "may not fit: CUDA graphs took 41 bytes" in caplog.text


def test_on_unified_memory_the_host_has_a_reserve(check, monkeypatch):
    monkeypatch.setattr(Platform, "is_unified", True)
    assert_warned_above(ROOM - 50 - ATTENTION_PEAK, check)
    assert "less 5% for the host" in check(ROOM - ATTENTION_PEAK)
    assert_refused_above(ROOM - ATTENTION_PEAK, check)


def test_on_unified_memory_the_page_cache_counts_as_free(check, psutil, monkeypatch):
    monkeypatch.setattr(Platform, "is_unified", True)
    psutil.virtual_memory = lambda: SimpleNamespace(available=Snapshot.free_memory + 70)
    assert_refused_above(ROOM + 70 - ATTENTION_PEAK, check)


def test_the_profile_itself_leaves_the_host_its_reserve(worker, check, torch, monkeypatch):
    monkeypatch.setattr(Platform, "is_unified", True)
    worker.device.type = "cuda"
    torch.cuda.get_per_process_memory_fraction.return_value = 0.9
    check(1)
    limits = [call.args[0] for call in torch.cuda.set_per_process_memory_fraction.mock_calls]
    assert limits == [0.75, 0.9]
    # Running out under that limit proves nothing about a size that the reserve would make up for.
    worker.model_runner.error = OutOfMemoryError("2 GiB")
    assert_refused_above(50 + MINIMAL_CACHE, check)


def test_the_steps_are_the_longest_request_twice_and_then_narrower_batches(worker, check):
    check(1)
    batches = [(8, 4, 2), (4, 4, 1), (2, 2, 1), (1, 1, 1)]
    assert worker.model_runner.steps == [(8, 1, 64), (8, 1, 64), *batches]


@pytest.mark.parametrize("width", [65, 127, 255, 256, 8192])
def test_no_request_is_longer_than_the_context_however_wide_the_batch(worker, check, width):
    worker.vllm_config.scheduler_config.max_num_batched_tokens = width
    check(1)
    assert worker.model_runner.steps
    for tokens, requests, length in worker.model_runner.steps:
        assert tokens % requests == 0
        assert tokens // requests <= length <= 64


def test_the_chunk_is_cut_to_the_threshold_where_that_binds_a_lone_request(worker, check):
    scheduling, steps = worker.vllm_config.scheduler_config, worker.model_runner.steps
    scheduling.long_prefill_token_threshold = 3
    check(1)
    scheduling.long_prefill_token_threshold_adaptive = False
    check(1)
    assert [tokens for tokens, _, length in steps if length == 64] == [3, 3, 8, 8]


def test_a_context_that_is_yet_to_be_fitted_is_not_profiled(worker, check):
    worker.vllm_config.model_config.original_max_model_len = -1
    assert_refused_above(ROOM - WEIGHTS, check)
    assert max(length for _, _, length in worker.model_runner.steps) == 2


def test_without_a_pin_of_the_users_only_vllms_own_run_is_made(worker, check, torch):
    check(None)
    assert (worker.model_runner.peak, torch.mock_calls) == (PLAIN_PEAK, [])


def test_the_variable_skips_the_check(worker, check, torch, monkeypatch):
    monkeypatch.setenv("PINNED_KV_SKIP", "1")
    check(10_000)
    assert (worker.model_runner.peak, torch.mock_calls) == (PLAIN_PEAK, [])


def test_a_release_with_no_minimal_cache_refuses_by_the_weights_alone(check, monkeypatch):
    monkeypatch.delattr(Runner, "_cleanup_profiling_kv_cache")
    assert "cannot build a minimal KV cache" in check(1)
    assert_warned_above(ROOM - PLAIN_PEAK, check)
    assert_refused_above(ROOM - WEIGHTS, check)


@pytest.mark.parametrize("error", [KeyError("no such kernel"), RuntimeError("no such kernel")])
def test_a_failed_attention_pass_leaves_nothing_behind(worker, check, error):
    worker.model_runner.error = error
    assert_refused_above(ROOM - WEIGHTS, check)
    config = worker.vllm_config
    assert f"or with part of it: {type(error).__name__} on rank 0" in check(1)
    assert config.cache_config.num_gpu_blocks_override is None
    assert config.scheduler_config.max_num_seqs == 4
    assert config.compilation_config.static_forward_context["a"].impl._k_scale_cache is None
    assert worker.model_runner.kv_caches == []


@pytest.mark.parametrize("error", [OutOfMemoryError("2 GiB"), RuntimeError("API call failed")])
def test_running_out_on_the_longest_request_admits_only_the_minimal_cache(worker, check, error):
    worker.model_runner.error = error
    assert_refused_above(MINIMAL_CACHE, check)


def test_running_out_in_a_made_up_batch_only_warns(worker, check):
    worker.vllm_config.model_config.original_max_model_len = -1
    worker.model_runner.error = OutOfMemoryError("2 GiB")
    assert "may not fit" in check(ROOM - WEIGHTS)


def test_a_cache_that_cannot_be_removed_stops_the_start(check, monkeypatch):
    monkeypatch.setattr(Runner, "_cleanup_profiling_kv_cache", mock.Mock(side_effect=KeyError))
    with pytest.raises(RuntimeError, match=r"Could not remove .* Set PINNED_KV_SKIP=1"):
        check(1)


def test_the_variable_makes_the_refusal_a_warning(check, monkeypatch):
    monkeypatch.setenv("PINNED_KV_WARN_ONLY", "1")
    assert "an upper bound, not a safe setting" in check(900)
    monkeypatch.setenv("PINNED_KV_WARN_ONLY", "yes")
    with pytest.raises(ValueError, match="PINNED_KV_WARN_ONLY='yes'"):
        check(1)


def with_a_tight_rank(**changes):
    """Add a second rank that has room for a cache of 100 bytes, and differs by these changes."""

    def gather(ranks, mine):
        if not isinstance(mine, helper("_profile").Profile):
            return [mine]
        room = replace(mine.room, total=ATTENTION_PEAK + 100)
        return [mine, replace(mine, room=room, cautious_room=room, **changes)]

    return mock.patch.object(helper("_ranks").Ranks, "gather", gather)


def test_the_rank_with_the_least_room_decides(check):
    with with_a_tight_rank():
        assert_refused_above(100, check)


def test_a_pipeline_stage_is_charged_for_its_own_layers(check):
    with with_a_tight_rank(stage=1, block_bytes=BLOCK // 2):
        assert_refused_above(200, check)


def test_a_stage_whose_share_is_not_known_only_warns(check):
    with with_a_tight_rank(stage=1, layer_kinds=frozenset({"mamba"})):
        assert_warned_above(100, check)
        assert_refused_above(ROOM - ATTENTION_PEAK, check)


def test_without_every_rank_the_check_is_left_out(worker, check, torch):
    torch.distributed.get_world_size.return_value = 2
    helper("_ranks").ROLL_CALL_SECONDS = 0
    assert "not every rank came" in check(10_000)
    assert (worker.model_runner.peak, worker.model_runner.steps) == (PLAIN_PEAK, [])


def test_a_rank_that_comes_too_late_leaves_the_check_out_too(check, torch, store):
    torch.distributed.get_world_size.return_value = 2
    store.update({"pinned-kv/0/1": "here", "pinned-kv/0/answer": "no"})
    assert "not every rank came" in check(10_000)


def test_a_rank_does_not_wait_for_ever_for_one_that_hangs(check, torch, store):
    torch.distributed.get_world_size.return_value = 2
    store.set("pinned-kv/0/1", "here")
    helper("_ranks").STAGE_SECONDS = 0
    with pytest.raises(RuntimeError, match=r"waited 0 seconds .* Set PINNED_KV_SKIP=1"):
        check(1)


def test_a_kernels_error_stops_the_start_and_names_the_way_round_the_check(check, torch):
    torch.accelerator.synchronize.side_effect = RuntimeError("an illegal memory access")
    with pytest.raises(RuntimeError, match=r"an illegal memory access.* Set PINNED_KV_SKIP=1"):
        check(1)


@pytest.fixture
def exited(torch):
    """An event that is set in the place of the process's end, which comes after a short grace."""
    event = threading.Event()
    helper("_ranks").GRACE_SECONDS = 0.05
    helper("_ranks").os = mock.Mock(_exit=lambda code: event.set())
    return event


def run_on_two_ranks(torch, stages, pipeline_ranks):
    """Run one stage on each of two ranks, in threads. Return what each has raised, or None."""
    ranks = helper("_ranks")
    ranks._new_key = mock.Mock(side_effect=lambda: f"{next(keys.numbers)}")
    keys = threading.local()
    torch.distributed.get_world_size.return_value = 2
    torch.distributed.get_rank.side_effect = [0, 1]

    def run(rank, stage):
        keys.numbers = itertools.count()
        rank.run(stage, failed_allocations=lambda: 0)

    with ThreadPoolExecutor() as threads:
        both = zip(map(ranks.Ranks, pipeline_ranks), stages, strict=True)
        futures = [threads.submit(run, rank, stage) for rank, stage in both]
        return [future.exception(60) for future in futures]


def fail():
    raise KeyError("no such kernel")


def test_a_rank_that_waits_for_one_that_failed_ends_its_process(torch, exited):
    run_on_two_ranks(torch, [fail, lambda: exited.wait(60)], pipeline_ranks=[0, 0])
    assert exited.is_set()


def test_another_stage_of_the_pipeline_may_go_on_compiling_after_a_failure(torch, exited):
    errors = run_on_two_ranks(torch, [fail, lambda: exited.wait(0.6)], pipeline_ranks=[0, 1])
    assert not exited.is_set()
    assert [type(error).__name__ for error in errors] == ["StageFailed"] * 2


def test_when_one_device_breaks_no_rank_goes_on_or_waits(torch):
    torch.accelerator.synchronize.side_effect = [RuntimeError("an illegal memory access"), None]
    errors = run_on_two_ranks(torch, [int, int], pipeline_ranks=[0, 1])
    assert [type(error) for error in errors] == [RuntimeError] * 2
    assert all("an illegal memory access" in str(error) for error in errors)
