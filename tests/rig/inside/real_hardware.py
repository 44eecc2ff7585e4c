"""Ways in which real hardware differs from the fake device. RIG_SETUP names one for a worker."""

import time

import torch
from vllm.forward_context import get_forward_context


def _allocate(worker, share):
    total = torch.cuda.mem_get_info(worker.device)[1]
    return torch.empty(int(share * total), dtype=torch.uint8, device=worker.device)


def _allocate_in_profile_runs(worker, shares):
    """Make each profile run take the next of these shares of the device for a moment."""
    profile_run = worker.model_runner.profile_run
    shares = iter(shares)

    def run(*args, **kwargs):
        _allocate(worker, next(shares))
        profile_run(*args, **kwargs)

    worker.model_runner.profile_run = run


def cold_compile(worker):
    """Only the first run compiles the model, which takes 70% of the device."""
    _allocate_in_profile_runs(worker, [0.7, 0])


def overshooting_estimates(worker):
    """The profile's made-up worst case, torch's idle memory and the graph estimate are all huge."""
    _allocate_in_profile_runs(worker, [0.7, 0.7])
    total = torch.cuda.mem_get_info(worker.device)[1]
    worker.model_runner.profile_cudagraph_memory = lambda: total
    memory_stats = torch.accelerator.memory_stats

    def with_idle_memory(device=None):
        return {**memory_stats(device), "reserved_bytes.all.peak": total}

    torch.accelerator.memory_stats = with_idle_memory


def heavy_last_stage(worker):
    """The second pipeline stage holds 60% of the device, as a large head or drafter would."""
    if worker.rank == 1:
        worker.ballast = _allocate(worker, 0.6)


def second_rank_has_no_pin(worker):
    """The second rank was started without the flag, as another node can be."""
    from vllm._patcher import pinned_kv_ranks

    pinned_kv_ranks.ROLL_CALL_SECONDS = 2
    if worker.rank == 1:
        worker.cache_config.kv_cache_memory_bytes = None


def second_stage_compiles_for_long(worker):
    """The second pipeline stage's first step with attention outlasts the grace after a failure."""
    from vllm._patcher import pinned_kv_ranks

    pinned_kv_ranks.GRACE_SECONDS = 1
    visit = worker.visit

    def visit_slowly(site):
        if worker.rank == 1 and site == "attention":
            worker.visit = visit
            time.sleep(6)
        visit(site)

    worker.visit = visit_slowly


def experts_skip_padding(worker):
    """Experts take 30% of the device for a full step of real tokens, and nothing for padding."""

    def allocate(*_):
        real_tokens = int((~get_forward_context().is_padding).sum())
        _allocate(worker, 0.3 * real_tokens / worker.scheduler_config.max_num_batched_tokens)

    # The experts run inside a custom operator, where the fake device counts nothing.
    worker.model_runner.get_model().register_forward_pre_hook(allocate)
