"""Releases from a package index, and their cache."""
