"""Pair lists as each SfM pipeline reads them."""
