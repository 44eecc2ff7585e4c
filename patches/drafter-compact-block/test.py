"""The overlay must give the drafter blocks of the chosen size, and recognise its own layout."""

import os
from unittest import mock

import torch
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import kv_cache_utils

SIZE = int(os.environ["PATCHER_PARAM_SIZE"])

if not hasattr(kv_cache_utils, "_get_kv_cache_groups_glm5_next"):
    print("this vLLM has no grouping of GLM-5.3's layers for an overlay to change")
    raise SystemExit(77)

head = {"num_kv_heads": 1, "dtype": torch.float16}
layers = {
    "layers.0.attention": specs.MLAAttentionSpec(block_size=2 * SIZE, head_size=576, **head),
    "layers.0.indexer": specs.MLAAttentionSpec(
        block_size=2 * SIZE, head_size=128, tokens_per_state=4, **head
    ),
    "layers.1.state": specs.MambaSpec(block_size=2 * SIZE, shapes=((8,),), dtypes=(torch.float16,)),
    # With a prime width, no number of the drafter's tokens fills an MLA page exactly.
    "drafter": specs.SlidingWindowSpec(block_size=64, head_size=257, sliding_window=2048, **head),
}
config = mock.MagicMock()
config.parallel_config.pipeline_parallel_size = 1
groups = kv_cache_utils._get_kv_cache_groups_glm5_next(config, layers)
if groups is None:
    print("this vLLM has no drafter overlay")
    raise SystemExit(77)

(block,) = [group.kv_cache_spec.block_size for group in groups if "drafter" in group.layer_names]
assert block == SIZE, f"the drafter's block has {block} tokens, not {SIZE}"
assert kv_cache_utils._glm5_next_tensor_layout(groups), "the engine rejects its own layout"
