"""Paged attention in plain torch, over vLLM's own block tables and slot mappings.

vLLM's Triton kernel for it also runs in the interpreter, but far too slowly.
"""

import torch
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend, TritonAttentionImpl


class Attention(TritonAttentionImpl):
    def _pages(self, cache):
        """The cache as [block, slot, key or value, head, dimension]."""
        if cache.dim() == 5:
            return cache.movedim(1, 2)
        return cache.unflatten(-1, (2, self.head_size)).permute(0, 2, 3, 1, 4)

    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        pages = self._pages(kv_cache)
        (tokens,) = torch.nonzero(slot_mapping >= 0, as_tuple=True)
        slots, block_size = slot_mapping[tokens], pages.shape[1]
        pages[slots // block_size, slots % block_size] = torch.stack((key, value), 1)[tokens]

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **kwargs):
        output.zero_()
        if attn_metadata is None:
            return output
        pages = self._pages(kv_cache)
        starts = attn_metadata.query_start_loc.tolist()
        for row, length in enumerate(attn_metadata.seq_lens.tolist()):
            chunk = slice(starts[row], starts[row + 1])
            width = chunk.stop - chunk.start
            if not 0 < width <= length:  # padding
                continue
            blocks = attn_metadata.block_table[row, : -(-length // pages.shape[1])]
            keys, values = pages[blocks.long()].flatten(0, 1)[:length].permute(1, 2, 0, 3)
            visible = torch.ones(width, length, dtype=torch.bool)
            if getattr(attn_metadata, "causal", True):
                visible = visible.tril(length - width)
            output[chunk] = torch.nn.functional.scaled_dot_product_attention(
                query[chunk].transpose(0, 1), keys, values, visible, scale=self.scale
            ).transpose(0, 1)
        return output


class Backend(TritonAttentionBackend):
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_impl_cls():
        return Attention
