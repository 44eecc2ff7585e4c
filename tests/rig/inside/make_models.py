"""Write tiny models with seeded weights: make_models.py FOLDER."""

import sys
from pathlib import Path

import tokenizers
import torch
import transformers

SHAPE = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 512,
    # Wide enough that the next token depends on the whole context.
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def byte_tokenizer():
    level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {letter: index for index, letter in enumerate(sorted(level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def save(folder, config, two_tokens=False):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if two_tokens:
        # Only tokens 0 and 1 ever win, so that even a random drafter is right half of the time.
        head = model.lm_head.weight.data
        head[1], head[2:] = -head[0], 0
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)


def main(root):
    dense = transformers.LlamaConfig(num_hidden_layers=2, **SHAPE)
    hybrid = transformers.NemotronHConfig(
        hybrid_override_pattern="M*",
        mamba_num_heads=2,
        mamba_head_dim=16,
        ssm_state_size=16,
        n_groups=1,
        chunk_size=16,
        num_nextn_predict_layers=1,
        mtp_hybrid_override_pattern="*",
        **SHAPE,
    )
    delta = transformers.Qwen3NextConfig(
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        shared_expert_intermediate_size=32,
        num_nextn_predict_layers=1,
        **SHAPE,
    )
    for name, config in {"dense": dense, "hybrid": hybrid, "delta": delta}.items():
        save(root / name, config)
        save(root / f"{name}-target", config, two_tokens=True)
    experts = transformers.Glm4MoeConfig(
        num_hidden_layers=2,
        first_k_dense_replace=0,
        n_routed_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        n_shared_experts=1,
        **SHAPE,
    )
    save(root / "experts", experts)

    # Drafters need no weights: vLLM makes some up.
    drafter = {"num_hidden_layers": 1, "draft_vocab_size": SHAPE["vocab_size"], **SHAPE}
    drafters = {
        "eagle": transformers.LlamaConfig(architectures=["LlamaForCausalLM"], **drafter),
        "eagle3": transformers.LlamaConfig(
            architectures=["LlamaForCausalLM"],
            eagle_aux_hidden_state_layer_ids=[0, 1, 2],
            **drafter,
        ),
        "dflash": transformers.Qwen3Config(
            architectures=["DFlashDraftModel"],
            dflash_config={"mask_token_id": 255, "target_layer_ids": [0]},
            **drafter,
        ),
    }
    for name, config in drafters.items():
        config.save_pretrained(root / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
