"""What the rig's tests choose their engines by."""

import json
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


def require_thorough_unless_on(rig, version):
    """Skip a slow test on any other release, unless RIG_THOROUGH is set."""
    if not os.environ.get("RIG_THOROUGH") and not rig.environment.release.name.endswith(version):
        pytest.skip(f"set RIG_THOROUGH=1 to run this on other releases than {version}")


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


# One linear layer and one sparse one. A token attends to 16 others, so the indexer's choice counts.
TINY_GLM = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 64,
    "max_position_embeddings": 1024,
    "pad_token_id": None,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "deepseek_sparse_attention"],
    "mlp_layer_types": ["dense", "sparse"],
    "num_nextn_predict_layers": 1,
    "index_share_for_mtp_iteration": True,
    "linear_num_heads": 2,
    "linear_head_dim": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
    "index_topk": 16,
    "index_kpool": 4,
    "index_n_heads": 2,
    "index_head_dim": 128,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "mla_use_nope": True,
    "mhc": True,
    "indexer_rope_interleave": True,
    "hc_sinkhorn_iters": 2,
    "swiglu_limit": 10.0,
}
TINY_KIMI = {
    "model_type": "kimi_linear",
    "architectures": ["KimiLinearForCausalLM"],
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 64,
    "eos_token_id": None,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    # vLLM insists on these, though the rig replaces the layer that reads them.
    "mla_use_nope": True,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
}


def glm(rig, drafter=False):
    """Return the folder of a tiny GLM-5.3, and the options to run it, with `mtp` if asked."""
    require(rig, "models/glm5next")
    config = {
        "model_type": "glm5_next",
        "architectures": ["Glm5NextForConditionalGeneration"],
        "text_config": TINY_GLM,
        "vision_config": {"depth": 1},
    }
    options = _seeded_model(rig, "glm", config)
    # The smallest block that the indexer takes is 32 pools.
    options |= {"block_size": 128, "language_model_only": True}
    if drafter:
        options["speculative_config"] = {"method": "mtp", "num_speculative_tokens": 2}
    return rig.folder / "glm", options


def kimi(rig, layer):
    """Return the folder of a tiny Kimi whose linear layer is "linear" or "k3", and its options."""
    require(rig, "models/kimi_k3")
    linear_layer = {
        "kda_layers": [1],
        "full_attn_layers": [2],
        "num_heads": 2,
        "head_dim": 16,
        "short_conv_kernel_size": 4,
    }
    if layer == "k3":
        linear_layer |= {"use_full_rank_gate": True, "gate_lower_bound": -5.0}
    config = TINY_KIMI | {"linear_attn_config": linear_layer}
    return rig.folder / f"kimi-{layer}", _seeded_model(rig, f"kimi-{layer}", config)


def _seeded_model(rig, name, config):
    """Write a model that has no weights, and return the options by which the rig makes some."""
    (rig.folder / name).mkdir(exist_ok=True)
    (rig.folder / name / "config.json").write_text(json.dumps(config))
    return {
        "tokenizer": rig.model("dense"),
        "load_format": "seeded",
        "additional_config": {"kda_prefill_backend": "triton"},
        "kernel_config": {"enable_jit_warmup": False},
    }
