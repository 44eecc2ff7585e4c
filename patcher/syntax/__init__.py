"""Read Python: its text, its trees, a pattern's sites in them, and the names that they bind."""
