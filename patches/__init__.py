"""The built-in patches, a folder each. Shipped as `patcher._patches`."""
