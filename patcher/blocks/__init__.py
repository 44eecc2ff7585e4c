"""Blocks as they are stored: markers in a file, or undo data beside it."""
