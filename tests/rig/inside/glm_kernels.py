"""Plain torch for GLM-5.3's compiled kernels, which take neither tiny shapes nor float32.

These are DeepGEMM's scores, the gather of keys, top-k and sparse attention. None keeps a state.
The layers and the Triton kernels that write a state (convolution, delta rule, pools and their
tail) stay vLLM's own.
"""

import importlib
import types

import torch
from vllm import _custom_ops
from vllm.model_executor.layers import indexer_topk, mla
from vllm.model_executor.layers.attention import mla_attention
from vllm.models.glm5next.common import attention, mtp
from vllm.models.glm5next.nvidia import sparse_indexer
from vllm.models.glm5next.nvidia.ops import kpool_compress
from vllm.utils import deep_gemm
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.mla import xpu_mla_sparse

KEY_BYTES = 128
_index = sparse_indexer.SparseAttnIndexerKpool.forward_cuda
# For each indexer's cache, the keys of the longest request, as a decode step last read them.
longest_keys = {}
_write_pools = kpool_compress.kpool_compress_and_write_cache


class SparseAttention(xpu_mla_sparse.XPUMLASparseImpl):
    """Attends to the tokens that the indexer chose, through vLLM's block table."""

    supports_dense_mha_prefill = False

    def record_logical_topk_ready(self):
        pass

    def do_kv_cache_update(self, latent, rotary, cache, slot_mapping, *scales):
        if cache.numel():
            (tokens,) = torch.nonzero(slot_mapping.flatten() >= 0, as_tuple=True)
            slots, block_size = slot_mapping.flatten()[tokens], cache.shape[1]
            cache[slots // block_size, slots % block_size] = latent[tokens]

    def forward_mqa(self, query, cache, metadata, layer):
        query = torch.cat(query, -1)
        chosen = self.topk_indices_buffer[: len(query)].long()
        positions, block_size = chosen.clamp(min=0), cache.shape[1]
        tables = metadata.block_table[metadata.req_id_per_token.long()]
        blocks = tables.gather(1, positions // block_size).long()
        latents = cache[blocks, positions % block_size].masked_fill(chosen[..., None] < 0, 0)
        scores = torch.einsum("thd,tkd->thk", query, latents) * self.scale
        shares = scores.masked_fill(chosen[:, None] < 0, -1e30).softmax(-1)
        return torch.einsum("thk,tkd->thd", shares, latents), None


class SparseBackend(xpu_mla_sparse.XPUMLASparseBackend):
    """vLLM's backend for Intel GPUs has the one builder of metadata that needs no CUDA."""

    @staticmethod
    def get_impl_cls():
        return SparseAttention

    @staticmethod
    def get_supported_kernel_block_sizes(*spec):
        return [MultipleOf(64)]


def _read_pools(cache, blocks, count):
    """Return the bytes of one request's first keys, and of their scales, which end each page."""
    page_size = cache.shape[1]
    pages = cache[blocks[: -(-count // page_size)].long()].flatten(1)
    keys = pages[:, : page_size * KEY_BYTES].reshape(-1, KEY_BYTES)
    scales = pages[:, page_size * KEY_BYTES :].reshape(-1, 4)
    return keys[:count], scales[:count]


def gather_keys(cache, keys, scales, block_table, bounds):
    bounds = bounds.tolist()
    for row in range(len(bounds) - 1):
        start, end = bounds[row], bounds[row + 1]
        found = _read_pools(cache, block_table[row], end - start)
        keys.view(torch.uint8)[start:end], scales[start:end] = found


def _scores(queries, keys, scales, weights):
    by_head = torch.einsum("thd,kd->thk", queries.float(), keys.float()).relu()
    return torch.einsum("thk,th->tk", by_head, weights) * scales


def prefill_scores(queries, keys, weights, starts, ends, width=None, **options):
    scores = _scores(queries[0], *keys, weights)
    if width is None:
        return scores
    # Newer releases give a width, and expect each row to begin with its own request's keys.
    columns = starts[:, None] + torch.arange(width, device=starts.device)
    return scores.gather(1, columns.clamp(max=scores.shape[1] - 1).long())


def decode_scores(queries, cache, weights, lengths, block_table, schedule, max_model_len, **more):
    requests, width = queries[0].shape[:2]
    weights = weights.view(requests, width, -1)
    scores = weights.new_zeros(requests, width, max_model_len)
    for row in range(requests):
        if count := int(lengths[row].max()):
            keys, scales = _read_pools(cache, block_table[row], count)
            keys, scales = keys.view(torch.float8_e4m3fn), scales.view(torch.float32).flatten()
            scores[row, :, :count] = _scores(queries[0][row], keys, scales, weights[row])
            if count >= len(longest_keys.get(cache.data_ptr(), ())):
                longest_keys[cache.data_ptr()] = keys.float() * scales[:, None]
    return scores.flatten(0, 1)


def prefill_top_k(scores, starts, ends, chosen, *sizes):
    chosen.fill_(-1)
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        # Many scores are 0, and ties must fall the same way however the steps are cut.
        order = scores[row, start:end].argsort(descending=True, stable=True)
        best = order[: chosen.shape[1]]
        chosen[row, : len(best)] = best


def decode_top_k(selector, scores, lengths, width, chosen, *sizes, **options):
    ends = selector._row_ends(lengths, width, len(scores))
    prefill_top_k(scores, torch.zeros_like(ends), ends, chosen)


def index_in_bfloat16(layer, hidden, queries, keys, weights, *, gate_score, **options):
    keys, gate_score = keys.bfloat16(), gate_score.bfloat16()
    return _index(layer, hidden, queries, keys, weights, gate_score=gate_score, **options)


def write_whole_pools(cache, keys, scores, bias, slots, *, write_mask, **options):
    """Leave out the rows that the kernel would mask, since the interpreter is slow on each."""
    _write_pools(cache, keys[write_mask], scores[write_mask], bias, slots[write_mask], **options)


def norm_queries_and_keys(queries, keys, query_weight, key_weight, epsilon):
    return _norm(queries, query_weight, epsilon), _norm(keys, key_weight, epsilon)


def norm_drafter_inputs(positions, embeddings, hidden, embedding_weight, hidden_weight, epsilon):
    embeddings = _norm(embeddings * (positions > 0)[:, None], embedding_weight, epsilon)
    return torch.cat([embeddings, _norm(hidden, hidden_weight, epsilon)], -1)


def _norm(values, weight, epsilon):
    return torch.rms_norm(values, weight.shape, weight, epsilon)


def expand_pools(pools, lengths, pool_size, seq_offset=0, out=None):
    """Turn chosen pools into tokens, by the two functions that vLLM's kernel fuses."""
    lengths = lengths + seq_offset
    width = pools.shape[1] * pool_size
    tokens = kpool_compress.expand_pools_to_tokens(pools, pools >= 0, width, pool_size)
    tokens = kpool_compress.append_tail_to_topk(tokens, lengths, lengths // pool_size, pool_size)
    if out is not None:
        out[:, : tokens.shape[1]] = tokens
    return tokens


def install():
    mla_attention.get_attn_backend = lambda *args, **kwargs: SparseBackend
    sparse_indexer.ops = _custom_ops
    _custom_ops.cp_gather_indexer_k_quant_cache = gather_keys
    _custom_ops.top_k_per_row_prefill = torch.ops._C.top_k_per_row_prefill = prefill_top_k
    indexer_topk.SparseIndexerTopk.forward = decode_top_k
    for module in (deep_gemm, sparse_indexer):
        module.fp8_fp4_mqa_logits = prefill_scores
        module.fp8_fp4_paged_mqa_logits = decode_scores

    # The model runs in float32, so that a recomputed token rounds almost as it did before.
    # Only the indexer keeps bfloat16, which is the type of its cache.
    attention.fwht128_quant_fp8 = lambda rows: kpool_compress.fwht128_quant_fp8(rows.bfloat16())
    sparse_indexer.SparseAttnIndexerKpool.forward_cuda = index_in_bfloat16
    mhc_in_torch = importlib.import_module("vllm.model_executor.kernels.mhc.torch")
    mhc_in_torch.torch = types.SimpleNamespace(**vars(torch) | {"bfloat16": torch.float32})

    # These only save the interpreter's time.
    kpool_compress.kpool_compress_and_write_cache = write_whole_pools
    kpool_compress.expand_pools_and_append_tail = expand_pools
    mla.fused_q_kv_rmsnorm = norm_queries_and_keys
    mtp.fused_eh_norm = norm_drafter_inputs
