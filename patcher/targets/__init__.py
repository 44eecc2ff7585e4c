"""Find an install or fetch a release, and write a plan to disk."""
