"""Plain torch for the compiled kernels that vLLM calls with no fallback."""

import torch
from vllm import _custom_ops
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod


def rms_norm(out, values, weight, epsilon):
    # One weight for each layer, where the values are stacked by layer.
    weight = weight.view(*weight.shape[:-1], *[1] * (values.dim() - weight.dim()), -1)
    out.copy_(torch.rms_norm(values, values.shape[-1:], eps=epsilon) * weight)


def rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox):
    assert is_neox and key is None
    cos, sin = cos_sin_cache[positions].unsqueeze(1).chunk(2, -1)
    heads = query.view(len(positions), -1, head_size)
    left, right = heads.chunk(2, -1)
    heads.copy_(torch.cat((left * cos - right * sin, right * cos + left * sin), -1))


def topk_softmax(weights, chosen, places, scores, renormalize=False, *more, **options):
    best = scores.softmax(-1).topk(weights.shape[1])
    weights.copy_(best.values / (best.values.sum(-1, keepdim=True) if renormalize else 1))
    chosen.copy_(best.indices)


def routed_experts(method, layer, x, topk_weights, topk_ids, **shared):
    chosen = topk_ids.long()
    gate, up = torch.einsum("tkih,th->tki", layer.w13_weight[chosen], x).chunk(2, -1)
    inner = torch.nn.functional.silu(gate) * up
    return torch.einsum("tkhi,tki,tk->th", layer.w2_weight[chosen], inner, topk_weights)


def install():
    _custom_ops.rms_norm, _custom_ops.rotary_embedding = rms_norm, rotary_embedding
    _custom_ops.topk_softmax = topk_softmax
    UnquantizedFusedMoEMethod.apply = routed_experts
    UnquantizedFusedMoEMethod.is_monolithic = False
