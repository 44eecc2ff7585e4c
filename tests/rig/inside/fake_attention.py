"""Paged attention in plain torch, over vLLM's own block tables and slot mappings.

vLLM's Triton kernel for it also runs in the interpreter, but far too slowly.
"""

import os
import sys

import torch
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend, TritonAttentionImpl


def _check_bounds(metadata, cache_blocks, block_size):
    """End the process where a GPU kernel would leave the block table or the cache.

    Slicing in torch stops at the end of a tensor, and a kernel does not. FlashInfer's buffer of
    page indices has one entry for each entry of the table, so a step that passes here fits it too.
    """
    table = metadata.block_table
    for row, length in enumerate(metadata.seq_lens.tolist()):
        count = -(-length // block_size)
        if not count:
            continue
        if row >= table.shape[0] or count > table.shape[1]:
            _crash(f"request {row} reads {count} blocks from a table of {tuple(table.shape)}")
        blocks = table[row, :count]
        if blocks.min() < 0 or blocks.max() >= cache_blocks:
            _crash(f"request {row} reads pages {blocks.tolist()} of a cache of {cache_blocks}")


def _crash(reason):
    # An exception could be caught. An illegal access on a GPU cannot be recovered from.
    print(f"Illegal memory access on the fake device: {reason}", file=sys.stderr, flush=True)
    os._exit(139)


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
        _check_bounds(attn_metadata, *pages.shape[:2])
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
