"""Patches and configuration: their formats, where they are found, which are selected."""
