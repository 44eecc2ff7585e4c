"""pinned-kv-profiling's bound, against what the allocator then really grants."""

import re
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.device

# In MiB, under the worker's cap of 256.
WEIGHTS, MINIMAL_CACHE, SCRATCH_AT_FULL_CONTEXT = 32, 16, 64
CONTEXT = 512


class Runner:
    """A model runner whose weights, cache and scratch memory are real tensors."""

    def __init__(self, allocate, scheduler_config):
        self._allocate = allocate
        self.scheduler_config = scheduler_config
        self.weights = allocate(WEIGHTS)
        self.kv_caches = []

    def profile_run(self):
        self._allocate(12)

    def _init_minimal_kv_cache_for_profiling(self):
        self.kv_caches = [self._allocate(MINIMAL_CACHE)]

    def _cleanup_profiling_kv_cache(self):
        self.kv_caches = []

    def _dummy_run(self, tokens, profile_seq_lens, **options):
        self._allocate(SCRATCH_AT_FULL_CONTEXT * profile_seq_lens // CONTEXT)


@pytest.fixture
def runner(torch, worker, allocate):
    class Snapshot:
        def __init__(self):
            self.free_memory, self.total_memory = torch.cuda.mem_get_info(worker.device)
            self.torch_memory = torch.cuda.memory_reserved(worker.device)

    scheduling = SimpleNamespace(
        max_num_batched_tokens=64, max_num_seqs=4, long_prefill_token_threshold=0
    )
    worker.vllm_config = SimpleNamespace(
        cache_config=worker.cache_config,
        model_config=SimpleNamespace(max_model_len=CONTEXT),
        scheduler_config=scheduling,
        compilation_config=SimpleNamespace(static_forward_context={}),
    )
    worker.init_snapshot = Snapshot()
    worker.get_kv_cache_spec = lambda: {"a": SimpleNamespace(page_size_bytes=1024, block_size=16)}
    worker.model_runner = Runner(allocate, scheduling)
    return worker.model_runner


def test_a_size_under_the_bound_serves_and_one_over_it_runs_out(
    torch, worker, runner, helper, allocate
):
    with pytest.raises(ValueError, match="does not fit: the cap of") as refusal:
        helper("pinned_kv").check(worker, 200 << 20, runner.profile_run)
    bound = round(int(re.search(r"admits is (\d+) bytes", str(refusal.value))[1]) / 2**20)
    assert bound == 256 - WEIGHTS - SCRATCH_AT_FULL_CONTEXT

    def serve_the_longest_request(cache_size):
        torch.cuda.empty_cache()
        _cache = allocate(cache_size)
        runner._dummy_run(64, CONTEXT)

    serve_the_longest_request(bound - 4)
    with pytest.raises(torch.OutOfMemoryError):
        serve_the_longest_request(bound + 4)
