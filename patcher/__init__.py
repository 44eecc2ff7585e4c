"""Anchor-checked, all-or-nothing patches for an installed vLLM."""

__version__ = "0.1.0"

MAIN_PACKAGE = "vllm"
