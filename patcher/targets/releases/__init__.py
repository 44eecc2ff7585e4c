"""Releases of vLLM as targets: a wheel file, or one that an index serves."""
