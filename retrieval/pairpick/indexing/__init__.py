"""Filling an index from a folder of photos."""
