"""Container images as targets, read from a registry or an archive with no Docker."""
