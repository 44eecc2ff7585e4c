"""Look for each part of a patch in a file: its sites, or the signs of upstream's fix."""
