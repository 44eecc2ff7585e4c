"""What the rig's tests choose their engines by."""

import os

import pytest

thorough = pytest.mark.skipif(not os.environ.get("RIG_THOROUGH"), reason="set RIG_THOROUGH=1")

TWO_RANKS = {"tensor_parallel_size": 2}


def require(rig, file):
    if not (rig.tree / "vllm" / file).exists():
        pytest.skip(f"this release has no {file}")


def on_runner(rig, runner):
    """The variables that select model runner "V1" or "V2"."""
    if runner == "V1":
        require(rig, "v1/worker/gpu_model_runner.py")
    return {"VLLM_USE_V2_MODEL_RUNNER": int(runner == "V2")}


def scratch(rig, share, chunk, context):
    """The variables by which attention takes that share of the device, at that shape of step."""
    per_pair = int(share * rig.device_bytes / (chunk * context))
    return {"RIG_COUNT_MEMORY": 1, "RIG_SCRATCH": per_pair}


def drafting(rig, method):
    """The options for speculative decoding by that method, beside a `-target` model."""
    config = {"method": method, "num_speculative_tokens": 2}
    if method == "ngram":
        config |= {"prompt_lookup_min": 1, "prompt_lookup_max": 2}
    else:
        config["draft_load_config"] = {"load_format": "dummy"}
    if method not in ("mtp", "ngram"):
        config["model"] = rig.model("dense" if method == "draft_model" else method)
    return {"speculative_config": config}
