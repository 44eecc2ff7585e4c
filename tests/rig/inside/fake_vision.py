"""Let vLLM import models that also take images, without torchvision. The rig sends only text.

PyPI's torchvision does not load beside a build of torch for the CPU.
"""

import sys
import types

MODULES_THAT_NEED_TORCHVISION = (
    "transformers.models.glm4v.image_processing_glm4v",
    "transformers.models.glm4v.video_processing_glm4v",
    "transformers.models.qwen2_vl.image_processing_qwen2_vl",
)


def _empty_class(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (), {})


def install():
    for name in MODULES_THAT_NEED_TORCHVISION:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__getattr__ = _empty_class
