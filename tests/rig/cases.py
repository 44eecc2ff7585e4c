"""What the rig's tests choose their engines by."""

import os

import pytest

thorough = pytest.mark.skipif(not os.environ.get("RIG_THOROUGH"), reason="set RIG_THOROUGH=1")

TWO_RANKS = {"tensor_parallel_size": 2}

# The options and variables for a way to run a step. The rig's own is eager.
STEPS = {
    "eager": ({}, {}),
    # vLLM's default: Inductor, with full graphs for decoding and piecewise ones for the rest.
    "compiled": (
        {"enforce_eager": None},
        {
            "TORCHDYNAMO_DISABLE": 0,
            "VLLM_DISABLE_COMPILE_CACHE": 1,
            "VLLM_USE_BREAKABLE_CUDAGRAPH": 0,
        },
    ),
    # Its default for GLM-5.3 and DeepSeek: the same graphs, with nothing compiled.
    "breakable": ({"enforce_eager": None}, {"VLLM_USE_BREAKABLE_CUDAGRAPH": 1}),
}


def ran_as(log):
    """Which of `STEPS` an engine's log shows, if any."""
    if "Graph capturing finished" not in log:
        return "eager"
    marks = {"Compiling a graph": "compiled", "Breakable CUDA graph enabled": "breakable"}
    return next((steps for mark, steps in marks.items() if mark in log), None)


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
