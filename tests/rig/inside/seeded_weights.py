"""The load format "seeded": random weights for a model that has only a config.json.

vLLM's own dummy weights are so small that a wrong state would not change the answer.
"""

import zlib

import torch
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader


@register_model_loader("seeded")
class SeededLoader(DummyModelLoader):
    def load_weights(self, model, model_config):
        for name, parameter in model.named_parameters():
            parameter.data = _draw(name, parameter.shape).to(parameter.device)
        for name, head in model.named_parameters():
            if name.endswith("lm_head.weight"):
                # Only tokens 0 and 1 ever win, so that a random drafter is right half of the time.
                head.data[1] = -head.data[0]
                head.data[2:] = 0


def prepare(model_config):
    """Stand in for those kernels of the model that cannot run at its tiny size."""
    if model_config.hf_config.model_type == "glm5_next":
        import glm_kernels

        glm_kernels.install()
    if model_config.hf_config.model_type == "kimi_linear":
        import kimi_attention

        kimi_attention.install()


def _draw(name, shape):
    torch.manual_seed(zlib.crc32(name.encode()))
    noise = torch.randn(shape, dtype=torch.float32, device="cpu")
    if name.endswith("norm.weight"):
        return 1 + noise / 10
    if name.endswith("dt_bias"):
        return noise - 4  # A linear layer then forgets slowly, so that its state matters.
    if name.endswith("A_log"):
        return noise / 10
    return noise / shape[-1] ** 0.5
