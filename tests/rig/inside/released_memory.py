"""Start an engine while something else on the device releases memory."""

import os


def release(worker):
    """Make the worker's first snapshot what it would be had RIG_RELEASED more bytes been in use.

    RIG_SETUP calls this between that snapshot and the profile, which finds those bytes free.
    """
    released = int(os.environ["RIG_RELEASED"])
    worker.init_snapshot.free_memory -= released
    worker.init_snapshot.cuda_memory += released
    worker.init_snapshot.non_torch_memory += released


def budget(llm):
    """Return how vLLM divided the memory that it asked for, in bytes, and a prompt's tokens."""
    worker = llm.llm_engine.engine_core.engine_core.model_executor.driver_worker.worker
    (output,) = llm.generate("A small prompt", use_tqdm=False)
    return {
        "outside_cache": int(worker.requested_memory - worker.available_kv_cache_memory_bytes),
        "weights": int(worker.model_runner.model_memory_usage),
        "tokens": len(output.outputs[0].token_ids),
    }
