"""Ordinary attention in the place of Kimi's latent attention, which is all compiled kernels.

Kimi's linear layers, whose state recovery has to rebuild, stay vLLM's own.
"""

from unittest import mock

import torch
from vllm.model_executor.models.llama import LlamaAttention
from vllm.models.kimi_k3.nvidia import model
from vllm.v1.worker import mamba_utils


def _attention(config, hidden_size, num_heads, cache_config, prefix, **latent_options):
    return LlamaAttention(
        config, hidden_size, num_heads, num_heads, cache_config=cache_config, prefix=prefix
    )


def install():
    model.MultiHeadLatentAttention = _attention
    model.maybe_init_gemm_rs_ar = lambda *args: False  # It imports CUTLASS.
    # This asserts that its tensors are on CUDA, though its kernel also runs in the interpreter.
    context = mamba_utils.MambaSpecDecodeGPUContext
    as_if_on_cuda = mock.patch.object(torch.Tensor, "is_cuda", True)
    context.compute_aligned_state_indices = as_if_on_cuda(context.compute_aligned_state_indices)
