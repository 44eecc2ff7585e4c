"""Open the code that patches are tried on or written to. `kinds.py` is the way in."""
