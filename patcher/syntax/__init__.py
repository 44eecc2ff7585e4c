"""Python as text and as a tree, the patterns that match it, and the names that it binds."""
