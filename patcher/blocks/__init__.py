"""Blocks, and how they are stored: as markers in a file, or in an undo file beside it."""
